// SPDX-License-Identifier: GPL-2.0
/* For the emulated host only: steers KVM around two faults in QEMU's emulation of AMD-V. */
#include <linux/kprobes.h>
#include <linux/kvm_host.h>
#include <linux/module.h>

/*
 * QEMU aborts when a guest writes CR8 while a virtual interrupt is pending,
 * which OVMF does. KVM intercepts such writes while the task priority is at
 * least the pending one.
 */
static int always_intercept_cr8(struct kprobe *probe, struct pt_regs *regs)
{
	regs->si = 15;
	regs->dx = 0;
	return 0;
}

/*
 * QEMU remembers an injected interrupt until the guest's next exit. If another
 * of its threads wakes this processor before then, it delivers the interrupt
 * again, even with interrupts off, and the guest hangs. So the exit comes at once.
 */
static int exit_after_injection(struct kprobe *probe, struct pt_regs *regs)
{
	const unsigned long force_immediate_exit = 1;
	struct kvm_vcpu *vcpu = (struct kvm_vcpu *)regs->di;

	if (vcpu->arch.interrupt.injected)
		regs->si |= force_immediate_exit;
	return 0;
}

static struct kprobe cr8_probe = {
	.symbol_name = "svm_update_cr8_intercept",
	.pre_handler = always_intercept_cr8,
};

static struct kprobe injection_probe = {
	.symbol_name = "svm_vcpu_run",
	.pre_handler = exit_after_injection,
};

static struct kprobe *probes[] = { &cr8_probe, &injection_probe };

static int __init qemu_quirks_init(void)
{
	return register_kprobes(probes, ARRAY_SIZE(probes));
}
module_init(qemu_quirks_init);

MODULE_DESCRIPTION("Work around faults in QEMU's emulation of AMD-V");
MODULE_LICENSE("GPL");
