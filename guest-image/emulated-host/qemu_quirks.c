// SPDX-License-Identifier: GPL-2.0
/* For the emulated host only: steers the kernel around faults in QEMU's emulation. */
#include <linux/kdebug.h>
#include <linux/kprobes.h>
#include <linux/kvm_host.h>
#include <linux/module.h>
#include <linux/timer.h>

#include <asm/text-patching.h>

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

static unsigned int stale_breakpoints;
module_param(stale_breakpoints, uint, 0444);
MODULE_PARM_DESC(stale_breakpoints, "How often a breakpoint was hit that memory no longer had");

/*
 * The kernel patches its code behind a breakpoint, as for each tracepoint of a
 * wipe. QEMU drops its translation just before a write to code, so another
 * processor can translate the breakpoint again as it is removed, and the kernel
 * panics. A further write, which changes nothing, drops that translation too.
 */
static int retry_stale_breakpoint(struct notifier_block *block, unsigned long event, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;
	unsigned long cr0;
	u8 *opcode;

	if (event != DIE_INT3 || user_mode(regs))
		return NOTIFY_DONE;
	opcode = (u8 *)regs->ip - INT3_INSN_SIZE;
	if (READ_ONCE(*opcode) == INT3_INSN_OPCODE)
		return NOTIFY_DONE;

	/* Code is read-only, and write_cr0() refuses to clear this bit. Interrupts are off. */
	cr0 = read_cr0();
	asm volatile("mov %1, %%cr0; lock orb $0, %0; mov %2, %%cr0"
		     : "+m"(*opcode) : "r"(cr0 & ~X86_CR0_WP), "r"(cr0) : "cc", "memory");
	regs->ip = (unsigned long)opcode;
	stale_breakpoints++;
	return NOTIFY_STOP;
}

static struct notifier_block breakpoint_notifier = { .notifier_call = retry_stale_breakpoint };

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
	int error = register_die_notifier(&breakpoint_notifier);

	if (error)
		return error;
	error = register_kprobes(probes, ARRAY_SIZE(probes));
	if (error) {
		unregister_die_notifier(&breakpoint_notifier);
		return error;
	}
	timer_setup(&waker, wake_others, TIMER_PINNED);
	waker.expires = jiffies;
	add_timer_on(&waker, 0);
	return 0;
}
module_init(qemu_quirks_init);

MODULE_DESCRIPTION("Work around faults in QEMU's emulation");
MODULE_LICENSE("GPL");
