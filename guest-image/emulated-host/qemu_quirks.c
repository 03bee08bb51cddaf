// SPDX-License-Identifier: GPL-2.0
/* For the emulated host only: steers KVM around faults in QEMU's emulation of AMD-V. */
#include <linux/kprobes.h>
#include <linux/kvm_host.h>
#include <linux/module.h>
#include <linux/timer.h>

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

/*
 * QEMU changes a processor's pending events without a lock at each exit from a
 * guest, and can lose one. The interrupt then waits for the next, which may
 * never come. The first processor runs no guest, so it sends that next one.
 */
static void wake_others(struct timer_list *timer)
{
	unsigned int cpu;

	for_each_online_cpu(cpu)
		if (cpu != smp_processor_id())
			arch_smp_send_reschedule(cpu);
	mod_timer(timer, jiffies + HZ / 4);
}

static struct timer_list waker;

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
	int error = register_kprobes(probes, ARRAY_SIZE(probes));

	if (error)
		return error;
	timer_setup(&waker, wake_others, TIMER_PINNED);
	waker.expires = jiffies;
	add_timer_on(&waker, 0);
	return 0;
}
module_init(qemu_quirks_init);

MODULE_DESCRIPTION("Work around faults in QEMU's emulation of AMD-V");
MODULE_LICENSE("GPL");
