// SPDX-License-Identifier: GPL-2.0
/* A session's life: it is made, something ends it, and a worker erases it. */
#include <linux/anon_inodes.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/reboot.h>
#include <linux/slab.h>
#include <linux/suspend.h>
#include <linux/user_namespace.h>

#include "core.h"

#define PATIENCE (20 * HZ)

static struct workqueue_struct *erasers;
static DECLARE_WAIT_QUEUE_HEAD(progress);
/* Private sessions whose eraser has not begun its last round. */
static atomic_t unsettled;

/* Guards the three below. */
static DEFINE_MUTEX(sessions_lock);
/* Those that are not yet erased. */
static LIST_HEAD(sessions);
static bool host_is_leaving;
static const struct lacuna_swap_ops *swap_ops;

void lacuna_set_swap(const struct lacuna_swap_ops *ops)
{
	guard(mutex)(&sessions_lock);
	swap_ops = ops;
}
EXPORT_SYMBOL_GPL(lacuna_set_swap);

static void free_session(struct kref *users)
{
	struct lacuna_session *session = container_of(users, struct lacuna_session, users);

	lacuna_free_chunks(session);
	kfree_sensitive(session);
}

void lacuna_put(struct lacuna_session *session)
{
	kref_put(&session->users, free_session);
}
EXPORT_SYMBOL_GPL(lacuna_put);

void lacuna_end(struct lacuna_session *session, enum lacuna_ending why)
{
	if (atomic_cmpxchg(&session->ending, LACUNA_RUNNING, why) == LACUNA_RUNNING)
		queue_delayed_work(erasers, &session->eraser, 0);
}

void lacuna_settle(struct lacuna_session *session)
{
	if (!session->is_settled)
		atomic_dec(&unsettled);
	session->is_settled = true;
	wake_up_all(&progress);
}

static void erase(struct work_struct *work)
{
	struct lacuna_session *session = container_of(work, struct lacuna_session, eraser.work);
	bool members_are_dead = lacuna_erase_threads(session);
	bool done;

	lacuna_erase_contexts(session);
	done = lacuna_erase_memory(session);
	lacuna_erase_channels(session);
	done &= members_are_dead && lacuna_erase_vm(session, done);
	if (!done) {
		/* Soon at first. An owner who pins a page can make this last. */
		session->eraser_rounds = min(session->eraser_rounds + 1, 4U * HZ);
		queue_delayed_work(erasers, &session->eraser, 1 + session->eraser_rounds / 4);
		return;
	}
	lacuna_leave_base(session);
	lacuna_clear_cpu_stacks();
	iput(session->inode);

	scoped_guard(mutex, &sessions_lock)
		list_del(&session->link);
	lacuna_settle(session);
	/* Unloading waits for this worker. */
	module_put(THIS_MODULE);
	complete_all(&session->erased);
	lacuna_put(session);
}

/* The ids inside a user namespace all count as the user who made it. */
static kuid_t accountable_user(void)
{
	kuid_t user = current_euid();

	for (struct user_namespace *space = current_user_ns(); space->parent; space = space->parent)
		user = space->owner;
	return user;
}

static int admit(kuid_t user)
{
	struct lacuna_session *session;
	unsigned int count = 0;

	if (host_is_leaving)
		return -EBUSY;
	list_for_each_entry(session, &sessions, link)
		count += uid_eq(session->owner, user);
	return count < LACUNA_MAX_SESSIONS_PER_USER ? 0 : -EUSERS;
}

static int open_store(struct lacuna_session *session)
{
	if (!swap_ops || !try_module_get(swap_ops->owner))
		return 0;
	session->store = swap_ops->open();
	if (IS_ERR(session->store)) {
		module_put(swap_ops->owner);
		return PTR_ERR(session->store);
	}
	session->swap = swap_ops;
	return 0;
}

static int start(struct lacuna_session *session, struct inode *inode, unsigned long flags)
{
	int error;

	guard(mutex)(&sessions_lock);
	session->owner = accountable_user();
	error = admit(session->owner);
	if (!error && !(flags & (LACUNA_KEEP_IN_RAM | LACUNA_PUBLIC)))
		error = open_store(session);
	if (error)
		return error;

	/* The file and the eraser each use the session, and the eraser the module. */
	kref_init(&session->users);
	lacuna_get(session);
	__module_get(THIS_MODULE);
	INIT_DELAYED_WORK(&session->eraser, erase);
	init_completion(&session->erased);
	mutex_init(&session->lock);
	xa_init_flags(&session->contexts, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&session->members);
	lacuna_prepare_memory(session, inode);
	list_add(&session->link, &sessions);
	session->is_public = flags & LACUNA_PUBLIC;
	session->is_settled = session->is_public;
	if (!session->is_settled)
		atomic_inc(&unsettled);
	return 0;
}

struct file *lacuna_create_session(const struct file_operations *operations, unsigned long flags)
{
	/* With an inode of its own, its mappings can be found apart from all others. */
	struct file *file = anon_inode_create_getfile("[lacuna]", operations, NULL, O_RDWR, NULL);
	struct lacuna_session *session;
	int error;

	if (IS_ERR(file))
		return file;
	session = kzalloc(sizeof(*session), GFP_KERNEL_ACCOUNT);
	error = session ? start(session, file_inode(file), flags) : -ENOMEM;
	if (error) {
		kfree(session);
		fput(file);
		return ERR_PTR(error);
	}
	file->private_data = session;
	return file;
}

static void end_all(enum lacuna_ending why)
{
	struct lacuna_session *session;

	guard(mutex)(&sessions_lock);
	host_is_leaving = true;
	list_for_each_entry(session, &sessions, link) {
		if (!session->is_public || why != LACUNA_ENDED_BY_HIBERNATION)
			lacuna_end(session, why);
	}
}

static void admit_again(void)
{
	guard(mutex)(&sessions_lock);
	host_is_leaving = false;
}

/*
 * Destroying a machine takes this notifier chain's lock, so the last round
 * cannot finish in here. The kernel waits for it, or gives up hibernating, when
 * it freezes the erasers' workqueue.
 */
static int on_power_event(struct notifier_block *block, unsigned long event, void *unused)
{
	switch (event) {
	case PM_HIBERNATION_PREPARE:
	case PM_RESTORE_PREPARE:
		end_all(LACUNA_ENDED_BY_HIBERNATION);
		if (wait_event_timeout(progress, !atomic_read(&unsettled), PATIENCE))
			return NOTIFY_OK;
		pr_err("lacuna: a session could not be erased, so the host will not hibernate\n");
		/* The notifier that refuses gets no later event. */
		admit_again();
		return NOTIFY_BAD;
	case PM_POST_HIBERNATION:
	case PM_POST_RESTORE:
		admit_again();
		return NOTIFY_OK;
	default:
		return NOTIFY_DONE;
	}
}

/* RAM keeps its bytes over a reboot. */
static int on_shutdown(struct notifier_block *block, unsigned long event, void *unused)
{
	end_all(LACUNA_ENDED_BY_SHUTDOWN);
	wait_event_timeout(progress, list_empty_careful(&sessions), PATIENCE);
	return NOTIFY_OK;
}

static struct notifier_block power_notifier = { .notifier_call = on_power_event };
/* Ahead of whatever turns virtualization off. */
static struct notifier_block shutdown_notifier = { .notifier_call = on_shutdown, .priority = 1 };

int lacuna_sessions_init(void)
{
	erasers = alloc_workqueue("lacuna", WQ_UNBOUND | WQ_FREEZABLE, 0);
	if (!erasers)
		return -ENOMEM;
	register_pm_notifier(&power_notifier);
	register_reboot_notifier(&shutdown_notifier);
	return 0;
}

void lacuna_sessions_exit(void)
{
	unregister_reboot_notifier(&shutdown_notifier);
	unregister_pm_notifier(&power_notifier);
	destroy_workqueue(erasers);
}
