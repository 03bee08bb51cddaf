// SPDX-License-Identifier: GPL-2.0
/*
 * Erases the kernel stacks and saved registers of a session's threads. A thread
 * cannot clear the stack that it runs on, so a kprobe does it: the scheduler
 * calls put_task_stack just after it has left a dead thread for the last time.
 */
#include <linux/delay.h>
#include <linux/hashtable.h>
#include <linux/kprobes.h>
#include <linux/kthread.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>

#include "core.h"

struct member {
	struct task_struct *task;
	struct lacuna_session *session;
	struct list_head in_session;
	/* Until its stack is cleared. */
	struct hlist_node in_living;
};

static DEFINE_RAW_SPINLOCK(living_lock);
static DEFINE_HASHTABLE(living, 8);

static int before_put_task_stack(struct kprobe *probe, struct pt_regs *registers)
{
	struct task_struct *task = (struct task_struct *)regs_get_kernel_argument(registers, 0);
	struct hlist_node *next;
	struct member *member;
	unsigned long flags;

	/* Readers of /proc come here too. The acquire pairs with finish_task's release. */
	if (READ_ONCE(task->__state) != TASK_DEAD || smp_load_acquire(&task->on_cpu))
		return 0;

	flags = lacuna_lock_in_probe(&living_lock);
	hash_for_each_possible_safe(living, member, next, in_living, (unsigned long)task) {
		if (member->task != task)
			continue;
		lacuna_clear_pages(task_stack_page(task), THREAD_SIZE);
		hash_del(&member->in_living);
		if (atomic_dec_and_test(&member->session->living_members))
			lacuna_end(member->session, LACUNA_ENDED_BY_OWNER);
	}
	raw_spin_unlock_irqrestore(&living_lock, flags);
	return 0;
}

static struct fpu *fpu_of(struct task_struct *task)
{
#if LINUX_SINCE(6, 16)
	return (struct fpu *)(task + 1);
#else
	return &task->thread.fpu;
#endif
}

static void clear_saved_registers(struct task_struct *task)
{
	struct fpu *fpu = fpu_of(task);
	/* The two differ in a thread that has used AMX. */
	struct fpstate *states[] = { &fpu->__fpstate, fpu->fpstate };

	for (size_t i = 0; i < ARRAY_SIZE(states); i++)
		memzero_explicit((void *)states[i] + offsetof(struct fpstate, regs),
				 states[i]->size);
}

static void watch(struct member *member)
{
	atomic_inc(&member->session->living_members);
	raw_spin_lock_irq(&living_lock);
	hash_add(living, &member->in_living, (unsigned long)member->task);
	raw_spin_unlock_irq(&living_lock);
}

static bool is_dead(struct member *member)
{
	bool is_cleared;

	raw_spin_lock_irq(&living_lock);
	/* The stack is gone, and the probe did not run: root turned it off. */
	if (hash_hashed(&member->in_living) && !refcount_read(&member->task->stack_refcount)) {
		member->session->missed_something = true;
		hash_del(&member->in_living);
		atomic_dec(&member->session->living_members);
	}
	is_cleared = !hash_hashed(&member->in_living);
	raw_spin_unlock_irq(&living_lock);
	return is_cleared;
}

static void bury_the_dead(struct lacuna_session *session)
{
	struct member *member, *next;

	list_for_each_entry_safe(member, next, &session->members, in_session) {
		if (!is_dead(member))
			continue;
		clear_saved_registers(member->task);
		put_task_struct(member->task);
		list_del(&member->in_session);
		kfree(member);
	}
}

static bool has_current(struct lacuna_session *session)
{
	struct member *member;

	list_for_each_entry(member, &session->members, in_session) {
		if (member->task == current)
			return true;
	}
	return false;
}

bool lacuna_is_member(struct lacuna_session *session)
{
	guard(mutex)(&session->lock);
	return has_current(session);
}

int lacuna_join(struct lacuna_session *session)
{
	struct member *member;

	/* Otherwise the session's owner could kill a set-uid program. */
	if (!task_no_new_privs(current))
		return -EPERM;

	guard(mutex)(&session->lock);
	if (lacuna_has_ended(session))
		return -ESHUTDOWN;
	if (has_current(session))
		return 0;
	bury_the_dead(session);
	if (atomic_read(&session->living_members) >= LACUNA_MAX_THREADS)
		return -ENOSPC;
	member = kzalloc(sizeof(*member), GFP_KERNEL_ACCOUNT);
	if (!member)
		return -ENOMEM;
	member->task = get_task_struct(current);
	member->session = session;
	list_add(&member->in_session, &session->members);
	watch(member);
	return 0;
}

bool lacuna_erase_threads(struct lacuna_session *session)
{
	struct member *member;

	guard(mutex)(&session->lock);
	bury_the_dead(session);
	list_for_each_entry(member, &session->members, in_session)
		send_sig(SIGKILL, member->task, 1);
	return list_empty(&session->members);
}

/* noipa keeps the call, its argument and the function's name. */
static noinline __attribute__((__noipa__)) void lacuna_canary(bool *was_probed)
{
	barrier_data(was_probed);
}

static int before_canary(struct kprobe *probe, struct pt_regs *registers)
{
	*(bool *)regs_get_kernel_argument(registers, 0) = true;
	return 0;
}

/* With kernel.ftrace_enabled=0, say, a kprobe registers and then never runs. */
bool lacuna_probes_work(void)
{
	bool was_probed = false;

	lacuna_canary(&was_probed);
	return was_probed;
}

static struct kprobe stack_probe = {
	.symbol_name = "put_task_stack",
	.pre_handler = before_put_task_stack,
};

static struct kprobe canary_probe = {
	.addr = (kprobe_opcode_t *)lacuna_canary,
	.pre_handler = before_canary,
};

static struct kprobe *probes[] = { &stack_probe, &canary_probe };

static int do_nothing(void *unused)
{
	return 0;
}

/* A compiler that inlines put_task_stack, as LTO may, leaves a probe that never sees a death. */
static int check_stack_probe(void)
{
	struct lacuna_session *session __free(kfree) = kzalloc(sizeof(*session), GFP_KERNEL);
	struct member member = { .session = session };

	if (!session)
		return -ENOMEM;
	member.task = kthread_create(do_nothing, NULL, "lacuna-check");
	if (IS_ERR(member.task))
		return PTR_ERR(member.task);
	get_task_struct(member.task);
	/* With a second member, this one's death does not end the session. */
	atomic_set(&session->living_members, 1);
	watch(&member);
	kthread_stop(member.task);
	while (!is_dead(&member))
		fsleep(100);
	put_task_struct(member.task);
	if (session->missed_something)
		return lacuna_refuse_kernel("no kprobe runs as a thread's stack is freed");
	return 0;
}

int lacuna_threads_init(void)
{
	struct fpu *fpu = fpu_of(current);
	int error;

	/* The program that loads a module has not used AMX. */
	if (fpu->fpstate != &fpu->__fpstate)
		return lacuna_refuse_kernel("a thread's saved registers cannot be found");
	error = register_kprobes(probes, ARRAY_SIZE(probes));
	if (error)
		return error;
	error = check_stack_probe();
	if (error)
		lacuna_threads_exit();
	return error;
}

void lacuna_threads_exit(void)
{
	unregister_kprobes(probes, ARRAY_SIZE(probes));
}
