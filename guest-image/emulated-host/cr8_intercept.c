// SPDX-License-Identifier: GPL-2.0
/*
 * For the emulated host only. QEMU's emulation of AMD-V aborts when a nested
 * guest writes CR8 while a virtual interrupt is pending, which OVMF does. This
 * makes KVM intercept every such write, so that QEMU never executes one.
 */
#include <linux/kprobes.h>
#include <linux/module.h>

/* KVM intercepts while the task priority is at least the pending one. */
static int always_intercept(struct kprobe *probe, struct pt_regs *regs)
{
	regs->si = 15;
	regs->dx = 0;
	return 0;
}

static struct kprobe probe = {
	.symbol_name = "svm_update_cr8_intercept",
	.pre_handler = always_intercept,
};

static int __init cr8_intercept_init(void)
{
	return register_kprobe(&probe);
}
module_init(cr8_intercept_init);

MODULE_DESCRIPTION("Keep CR8 writes away from QEMU's emulation of AMD-V");
MODULE_LICENSE("GPL");
