// SPDX-License-Identifier: GPL-2.0
/* Finds what gets a device's events before the input core does, on the way up its parents. */
#include <linux/hid.h>
#include <linux/hiddev.h>
#include <linux/hidraw.h>
#include <linux/kernfs.h>
#include <linux/module.h>
#include <linux/serio.h>
#include <linux/usb.h>

#include "input.h"

/* By name, so that the module depends on no bus's module. */
bool is_on_bus(struct device *device, const char *name)
{
	return device && device->bus && !strcmp(device->bus->name, name);
}

static bool is_read_raw(struct hid_device *hid)
{
	struct hidraw *hidraw = hid->claimed & HID_CLAIMED_HIDRAW ? hid->hidraw : NULL;
	struct hiddev *hiddev = hid->claimed & HID_CLAIMED_HIDDEV ? hid->hiddev : NULL;

	return (hidraw && READ_ONCE(hidraw->open)) || (hiddev && READ_ONCE(hiddev->open)) ||
	       !list_empty(&hid->debug_list);
}

static bool is_captured(struct device *device)
{
#if IS_ENABLED(CONFIG_USB_MON)
	if (device->type && !strcmp(device->type->name, "usb_device"))
		return READ_ONCE(to_usb_device(device)->bus->monitored);
#endif
	return false;
}

/* Only root may read that parameter's file, and no symbol leads to it. */
static bool is_i8042_logging(void)
{
	struct kobject *module = kset_find_obj(THIS_MODULE->mkobj.kobj.kset, "i8042");
	struct kernfs_node *folder = module ? kernfs_find_and_get(module->sd, "parameters") : NULL;
	struct kernfs_node *file = folder ? kernfs_find_and_get(folder, "debug") : NULL;
	char answer[16] = "N";

	if (file) {
		struct module_attribute *debug = file->priv;

		debug->show(debug, container_of(module, struct module_kobject, kobj), answer);
	}
	kernfs_put(file);
	kernfs_put(folder);
	kobject_put(module);
	return answer[0] != 'N';
}

/* atkbd forgets a key as it goes up. */
static bool keeps_nothing(struct source *source)
{
	struct device *port = source->handle.dev->dev.parent;

	if (!is_on_bus(port, "serio") || !port->driver || !port->parent ||
	    strcmp(dev_name(port->parent), "i8042"))
		return false;
	return source->mouse || !strcmp(port->driver->name, "atkbd");
}

u32 doubts_of(struct source *source)
{
	struct input_dev *input = source->handle.dev;
	struct input_handle *grab = rcu_access_pointer(input->grab);
	u32 doubts = grab && grab != &source->handle ? LACUNA_INPUT_GRABBED : 0;
	bool is_wired = false;

	for (struct device *device = input->dev.parent; device; device = device->parent) {
		if (device->class && !strcmp(device->class->name, "bluetooth"))
			doubts |= LACUNA_INPUT_RELAYED;
		if (is_on_bus(device, "hid") && is_read_raw(to_hid_device(device)))
			doubts |= LACUNA_INPUT_READ_RAW;
		if (is_on_bus(device, "usb") && is_captured(device))
			doubts |= LACUNA_INPUT_CAPTURED;
		if (!strcmp(dev_name(device), "i8042") && is_i8042_logging())
			doubts |= LACUNA_INPUT_LOGGED;
		is_wired |= is_on_bus(device, "usb") || is_on_bus(device, "i2c") ||
			    is_on_bus(device, "serio");
	}
	if (!is_wired)
		doubts |= LACUNA_INPUT_RELAYED;
	return keeps_nothing(source) ? doubts : doubts | LACUNA_INPUT_LAST_REPORT;
}
