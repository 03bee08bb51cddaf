// SPDX-License-Identifier: GPL-2.0
/*
 * What a window's reader needs of the host's desktop. logind lets only the active
 * seat's user open /dev/lacuna-input, so that file stands for the seat.
 */
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/suspend.h>

#include "input.h"

static struct input_dev *waker;

static const struct file_operations node_operations = { .owner = THIS_MODULE };

static struct miscdevice node_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lacuna-input",
	.fops = &node_operations,
};

struct file *node_get(int descriptor)
{
	struct file *file = fget(descriptor);

	if (!file)
		return ERR_PTR(-EBADF);
	if (file->f_op == &node_operations)
		return file;
	fput(file);
	return ERR_PTR(-EINVAL);
}

/* An open file outlasts the access list that logind takes away at a change of user. */
bool node_is_permitted(struct file *node)
{
	const struct cred *own = override_creds(node->f_cred);
	int error = file_permission(node, MAY_READ | MAY_WRITE);

	revert_creds(own);
	return !error;
}

void node_keep_host_awake(void)
{
	for (int value = 1; value >= 0; value--) {
		input_report_key(waker, KEY_WAKEUP, value);
		input_sync(waker);
	}
}

/* The lock screen is what comes after a suspend. */
static int on_power_event(struct notifier_block *block, unsigned long event, void *unused)
{
	struct reader *reader;

	guard(irq_lock)(&route_lock);
	list_for_each_entry(reader, &readers, link)
		if (reader->node)
			reader_let_go(reader, LACUNA_LET_GO_SEAT);
	return NOTIFY_OK;
}

static struct notifier_block power_notifier = { .notifier_call = on_power_event };

int node_init(void)
{
	int error;

	waker = input_allocate_device();
	if (!waker)
		return -ENOMEM;
	waker->name = "Lacuna activity";
	waker->id.bustype = BUS_VIRTUAL;
	input_set_capability(waker, EV_KEY, KEY_WAKEUP);
	error = input_register_device(waker);
	if (error) {
		input_free_device(waker);
		return error;
	}
	error = misc_register(&node_device);
	if (error)
		input_unregister_device(waker);
	else
		register_pm_notifier(&power_notifier);
	return error;
}

void node_exit(void)
{
	unregister_pm_notifier(&power_notifier);
	misc_deregister(&node_device);
	input_unregister_device(waker);
}
