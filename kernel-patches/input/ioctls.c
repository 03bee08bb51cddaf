// SPDX-License-Identifier: GPL-2.0
/* The input ioctls. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/vt_kern.h>

#include "input.h"

static long describe(struct lacuna_input_device __user *argument)
{
	struct lacuna_input_device description;
	int error;

	if (get_user(description.number, &argument->number))
		return -EFAULT;
	scoped_guard(mutex, &state_lock)
		error = source_describe(&description);
	return error ?: copy_to_user(argument, &description, sizeof(description)) ? -EFAULT : 0;
}

static long open_reader(struct lacuna_session *session,
			const struct lacuna_new_reader __user *argument)
{
	struct lacuna_new_reader order;
	struct file *node;
	long result;

	if (copy_from_user(&order, argument, sizeof(order)))
		return -EFAULT;
	if (order.accepted_doubts & ~LACUNA_INPUT_DOUBTS)
		return -EINVAL;
	node = order.node == -1 ? NULL : node_get(order.node);
	if (IS_ERR(node))
		return PTR_ERR(node);
	result = reader_open(session, node, order.accepted_doubts);
	if (node)
		fput(node);
	return result;
}

static int attach_file(struct reader *reader, struct file *file)
{
	struct source *source = source_of_evdev(file);

	if (IS_ERR(source))
		return PTR_ERR(source);
	if (vfs_poll(file, NULL) & EPOLLHUP)
		return -ENXIO;
	/* An earlier file of the device may have been revoked a moment ago. */
	grabs_update();
	if (source->reader)
		return -EBUSY;
	guard(irq_lock)(&route_lock);
	source->reader = reader;
	source->evdev = get_file(file);
	source->terminal = READ_ONCE(fg_console);
	return 0;
}

static int attach(struct reader *reader, unsigned int descriptor)
{
	struct file *file = fget(descriptor);
	int error;

	if (!file)
		return -EBADF;
	error = reader->node ? -EINVAL : attach_file(reader, file);
	fput(file);
	return error;
}

static int want(struct reader *reader)
{
	if (reader->node && !node_is_permitted(reader->node))
		return -EACCES;
	guard(irq_lock)(&route_lock);
	if (reader->state != READER_IDLE)
		return 0;
	reader->state = reader->node ? READER_ARMED : READER_HOLDING;
	reader->terminal = READ_ONCE(fg_console);
	reader->wanted_since = jiffies;
	return 0;
}

static long change(struct lacuna_session *session, unsigned int command, unsigned long argument)
{
	struct reader *reader;
	int error = 0;

	guard(mutex)(&state_lock);
	reader = reader_of(session);
	if (!reader)
		return -ENODEV;
	switch (command) {
	case LACUNA_ATTACH_INPUT:
		error = attach(reader, argument);
		break;
	case LACUNA_WANT_INPUT:
		error = want(reader);
		break;
	default:
		scoped_guard(irq_lock, &route_lock)
			reader_let_go(reader, LACUNA_LET_GO_ASKED);
		grabs_detach_all(reader);
	}
	grabs_update();
	return error;
}

static long take_events(struct lacuna_session *session, void *bytes, size_t room)
{
	struct reader *reader;

	guard(mutex)(&state_lock);
	reader = reader_of(session);
	return reader ? reader_take_events(reader, bytes, room) : -ENODEV;
}

static long read_events(struct lacuna_session *session, struct lacuna_record __user *argument)
{
	struct lacuna_record record;
	void *bytes;
	long count;

	if (copy_from_user(&record, argument, sizeof(record)))
		return -EFAULT;
	if (record.length < sizeof(struct lacuna_input_event) || record.length > LACUNA_MAX_RECORD)
		return -EINVAL;
	bytes = kmalloc(record.length, GFP_KERNEL_ACCOUNT);
	if (!bytes)
		return -ENOMEM;
	count = take_events(session, bytes, record.length);
	if (count > 0) {
		record.length = count;
		count = lacuna_apply(session, LACUNA_SEALS, &record, bytes) ?: count;
	}
	if (count > 0 && (copy_to_user(u64_to_user_ptr(record.address), bytes, count) ||
			  copy_to_user(argument, &record, sizeof(record))))
		count = -EFAULT;
	kfree_sensitive(bytes);
	return count;
}

static long input_ioctl(struct lacuna_session *session, unsigned int command,
			unsigned long argument)
{
	switch (command) {
	case LACUNA_DESCRIBE_INPUT:
		return describe((void __user *)argument);
	case LACUNA_OPEN_INPUT:
		return open_reader(session, (void __user *)argument);
	case LACUNA_READ_INPUT:
		return read_events(session, (void __user *)argument);
	default:
		return change(session, command, argument);
	}
}

static const struct lacuna_channel_ops operations = {
	.owner = THIS_MODULE,
	.ioctl = input_ioctl,
	.erase = readers_erase,
};

static int __init lacuna_input_init(void)
{
	int error = node_init();

	if (error)
		return error;
	wipe_init();
	error = sources_init();
	if (error) {
		grabs_exit();
		node_exit();
		return error;
	}
	lacuna_set_channel(LACUNA_INPUT, &operations);
	return 0;
}
module_init(lacuna_input_init);

static void __exit lacuna_input_exit(void)
{
	lacuna_set_channel(LACUNA_INPUT, NULL);
	sources_exit();
	grabs_exit();
	node_exit();
	wipe_exit();
}
module_exit(lacuna_input_exit);

MODULE_DESCRIPTION("Encrypts the events of keyboards and pointing devices for a private session");
MODULE_LICENSE("GPL");
