// SPDX-License-Identifier: GPL-2.0
/* Knows the host's keyboards and pointing devices. It opens none until a reader wants it. */
#include <linux/cdev.h>
#include <linux/major.h>
#include <linux/slab.h>

#include "input.h"

LIST_HEAD(sources);
static u32 last_number;

/* Devices of hotkeys, switches, joysticks and accelerometers stay the host's. */
static bool is_of_use(struct input_handler *handler, struct input_dev *device)
{
	const unsigned long *keys = device->keybit;

	if ((test_bit(KEY_Q, keys) && test_bit(KEY_P, keys)) ||
	    (test_bit(KEY_KP1, keys) && test_bit(KEY_KP9, keys)))
		return true;
	if (test_bit(REL_X, device->relbit) && test_bit(REL_Y, device->relbit))
		return true;
	return test_bit(ABS_X, device->absbit) && test_bit(ABS_Y, device->absbit) &&
	       (test_bit(BTN_LEFT, keys) || test_bit(BTN_TOUCH, keys));
}

static int on_connect(struct input_handler *handler, struct input_dev *device,
		      const struct input_device_id *id)
{
	struct source *source = kzalloc(sizeof(*source), GFP_KERNEL);
	int error;

	if (!source)
		return -ENOMEM;
	source->handle.dev = device;
	source->handle.handler = handler;
	source->handle.name = "lacuna";
	source->mouse = wipe_find_mouse(device);
	error = input_register_handle(&source->handle);
	if (error) {
		kfree(source);
		return error;
	}
	guard(mutex)(&state_lock);
	source->number = ++last_number;
	list_add_tail(&source->link, &sources);
	grabs_kick();
	return 0;
}

static void on_disconnect(struct input_handle *handle)
{
	struct source *source = container_of(handle, struct source, handle);

	scoped_guard(mutex, &state_lock) {
		grabs_drop_source(source);
		list_del(&source->link);
	}
	input_unregister_handle(handle);
	kfree_sensitive(source);
}

static void describe(struct source *source, struct lacuna_input_device *description)
{
	struct input_dev *device = source->handle.dev;

	memset(description, 0, sizeof(*description));
	description->number = source->number;
	description->doubts = doubts_of(source);
	description->bus = device->id.bustype;
	description->is_virtual = is_virtual(device);
	strscpy_pad(description->name, device->name ?: "", sizeof(description->name));
	memcpy(description->properties, device->propbit, sizeof(description->properties));
	memcpy(description->keys, device->keybit, sizeof(description->keys));
	memcpy(description->relative, device->relbit, sizeof(description->relative));
	memcpy(description->absolute, device->absbit, sizeof(description->absolute));
	for (int axis = ABS_X; axis <= ABS_Y; axis++) {
		description->axes[axis].minimum = input_abs_get_min(device, axis);
		description->axes[axis].maximum = input_abs_get_max(device, axis);
		description->axes[axis].resolution = input_abs_get_res(device, axis);
	}
}

int source_describe(struct lacuna_input_device *description)
{
	struct source *source;

	list_for_each_entry(source, &sources, link) {
		if (source->number >= description->number) {
			describe(source, description);
			return 0;
		}
	}
	return -ENOENT;
}

/* Whoever may read that file can already grab the device through it. */
struct source *source_of_evdev(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct source *source;
	struct device *node;

	if (!S_ISCHR(inode->i_mode) || imajor(inode) != INPUT_MAJOR || !inode->i_cdev ||
	    inode->i_cdev->ops != file->f_op || !inode->i_cdev->kobj.parent)
		return ERR_PTR(-EINVAL);
	node = kobj_to_dev(inode->i_cdev->kobj.parent);
	if (!strstarts(dev_name(node), "event"))
		return ERR_PTR(-EINVAL);
	if (!(file->f_mode & FMODE_READ))
		return ERR_PTR(-EACCES);
	list_for_each_entry(source, &sources, link)
		if (node->parent == &source->handle.dev->dev)
			return source;
	return ERR_PTR(-EOPNOTSUPP);
}

static const struct input_device_id with_keys[] = {
	{ .flags = INPUT_DEVICE_ID_MATCH_EVBIT, .evbit = { BIT_MASK(EV_KEY) } },
	{},
};

static struct input_handler handler = {
	.name = "lacuna",
	.id_table = with_keys,
	.match = is_of_use,
	.connect = on_connect,
	.disconnect = on_disconnect,
	.events = route_events,
};

int sources_init(void)
{
	return input_register_handler(&handler);
}

void sources_exit(void)
{
	input_unregister_handler(&handler);
}
