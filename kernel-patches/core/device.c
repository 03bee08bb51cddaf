// SPDX-License-Identifier: GPL-2.0
/* /dev/lacuna, and the files of its sessions. */
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/utsname.h>
#include <generated/utsrelease.h>

#include "core.h"
#include "lacuna_display_uapi.h"
#include "lacuna_input_uapi.h"

static long end_and_wait(struct lacuna_session *session)
{
	int error;

	lacuna_end(session, LACUNA_ENDED_BY_OWNER);
	error = wait_for_completion_interruptible(&session->erased);
	if (error)
		return error;
	return session->missed_something ? -ENOTRECOVERABLE : atomic_read(&session->ending);
}

static long session_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct lacuna_session *session = file->private_data;

	switch (command) {
	case LACUNA_CAN_SWAP:
		return !!READ_ONCE(session->swap);
	case LACUNA_JOIN:
		return lacuna_join(session);
	case LACUNA_ADOPT_VM:
		return lacuna_adopt_vm(session, argument);
	case LACUNA_END:
		return end_and_wait(session);
	case LACUNA_ADOPT_BASE:
		return lacuna_adopt_base(session, argument);
	case LACUNA_FREEZE:
		return lacuna_freeze(session);
	case LACUNA_DISCARD:
		return lacuna_discard(session, (void __user *)argument);
	case LACUNA_ATTACH_CARD ... LACUNA_SOUND_BACKLOG:
	case LACUNA_PLAY:
	case LACUNA_RECORD:
	case LACUNA_HOLD_SOCKET:
	case LACUNA_SET_SOUND_GAIN:
	case LACUNA_PLAY_HOST_SOUND:
		return lacuna_channel_ioctl(session, LACUNA_SOUND, command, argument);
	case LACUNA_ATTACH_PORT:
	case LACUNA_SEND_FRAME:
	case LACUNA_RECEIVE_FRAME:
		return lacuna_channel_ioctl(session, LACUNA_NETWORK, command, argument);
	case LACUNA_BORROW_USB:
	case LACUNA_READ_REPORT:
	case LACUNA_CANCEL_REPORT:
		return lacuna_channel_ioctl(session, LACUNA_USB, command, argument);
	case LACUNA_EXPORT_SCANOUT:
	case LACUNA_ADOPT_SCANOUT:
	case LACUNA_RELEASE_SCANOUT:
		return lacuna_channel_ioctl(session, LACUNA_DISPLAY, command, argument);
	case LACUNA_DESCRIBE_INPUT:
	case LACUNA_OPEN_INPUT:
	case LACUNA_ATTACH_INPUT ... LACUNA_RELEASE_INPUT:
	case LACUNA_READ_INPUT:
		return lacuna_channel_ioctl(session, LACUNA_INPUT, command, argument);
	default:
		return lacuna_context_ioctl(session, command, argument);
	}
}

static int session_release(struct inode *inode, struct file *file)
{
	struct lacuna_session *session = file->private_data;

	if (!session)
		return 0;
	lacuna_end(session, LACUNA_ENDED_BY_OWNER);
	/* One round zeroes the memory and the keys. The rest may need this thread to be dead. */
	flush_delayed_work(&session->eraser);
	lacuna_put(session);
	return 0;
}

static const struct file_operations session_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = session_ioctl,
	.llseek = lacuna_seek,
	.mmap = lacuna_mmap,
	.release = session_release,
};

static long create_session(unsigned long flags)
{
	struct file *file;
	int descriptor;

	if (flags & ~(LACUNA_KEEP_IN_RAM | LACUNA_PUBLIC))
		return -EINVAL;
	if (!lacuna_probes_work())
		return -EOPNOTSUPP;
	descriptor = get_unused_fd_flags(O_CLOEXEC);
	if (descriptor < 0)
		return descriptor;
	file = lacuna_create_session(&session_operations, flags);
	if (IS_ERR(file)) {
		put_unused_fd(descriptor);
		return PTR_ERR(file);
	}
	fd_install(descriptor, file);
	return descriptor;
}

static long device_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case LACUNA_GET_VERSION:
		return LACUNA_INTERFACE_VERSION;
	case LACUNA_CREATE_SESSION:
		return create_session(argument);
	case LACUNA_CREATE_BASE:
		return lacuna_give_base(lacuna_make_base(false));
	case LACUNA_FIND_BASE:
		return lacuna_find_base((void __user *)argument);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations device_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = device_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lacuna",
	.fops = &device_operations,
};

static int __init lacuna_core_init(void)
{
	int error;

	/* Symbol versions let a module load into other releases, but do not cover struct kvm. */
	if (strcmp(init_utsname()->release, UTS_RELEASE))
		return lacuna_refuse_kernel("the modules were built for " UTS_RELEASE);
	error = lacuna_cpu_stacks_init();
	if (error)
		return error;
	error = lacuna_vm_init();
	if (error)
		goto undo_cpu_stacks;
	error = lacuna_threads_init();
	if (error)
		goto undo_cpu_stacks;
	error = lacuna_sessions_init();
	if (error)
		goto undo_threads;
	error = misc_register(&device);
	if (!error)
		return 0;

	lacuna_sessions_exit();
undo_threads:
	lacuna_threads_exit();
undo_cpu_stacks:
	lacuna_cpu_stacks_exit();
	return error;
}
module_init(lacuna_core_init);

static void __exit lacuna_core_exit(void)
{
	misc_deregister(&device);
	lacuna_sessions_exit();
	lacuna_threads_exit();
	lacuna_vm_exit();
	lacuna_cpu_stacks_exit();
}
module_exit(lacuna_core_exit);

MODULE_DESCRIPTION("Private memory and keys that are erased however their owner ends");
MODULE_LICENSE("GPL");
