// SPDX-License-Identifier: GPL-2.0
/* Erases the last events from the input core, the drivers, the stacks and the random pool. */
#include <linux/hid.h>
#include <linux/input/mt.h>
#include <linux/libps2.h>
#include <linux/random.h>
#include <linux/sched/task_stack.h>
#include <linux/serio.h>
#include <linux/usb.h>

#include "input.h"

/* Parts of two private structures. Each is used only after checks that would fail on another. */
struct psmouse_head {
	void *private;
	struct input_dev *dev;
	struct ps2dev ps2dev;
	/* A struct delayed_work in Linux 6.12, and a struct work_struct in 7.3. */
	u8 resync_work[] __aligned(sizeof(long));
};

struct psmouse_tail {
	const void *names_and_protocol[3];
	u8 packet[8];
	u8 badbyte, pktcnt, pktsize, oob_data_type, extra_buttons, acks_disable_command;
	unsigned int model;
	unsigned long times[3];
	int state;
	char devname[64];
};

struct usbhid_head {
	struct hid_device *hid;
	struct usb_interface *intf;
	int ifnum;
	unsigned int bufsize;
	struct urb *urbin;
	char *inbuf;
};

/* psmouse's numbers for the protocols of plain mice. A touchpad's keeps positions elsewhere. */
enum { PSMOUSE_PS2 = 1, PSMOUSE_IMPS = 5, PSMOUSE_IMEX = 6 };

static DEFINE_PER_CPU(struct work_struct, stack_work);

struct psmouse_tail *wipe_find_mouse(struct input_dev *device)
{
	static const size_t gaps[] = { sizeof(struct delayed_work), sizeof(struct work_struct) };
	struct device *port = device->dev.parent;
	u16 protocol = device->id.product;
	struct psmouse_head *mouse;

	if (!is_on_bus(port, "serio") || !port->driver || strcmp(port->driver->name, "psmouse") ||
	    !dev_get_drvdata(port))
		return NULL;
	if (protocol != PSMOUSE_PS2 && protocol != PSMOUSE_IMPS && protocol != PSMOUSE_IMEX)
		return NULL;
	mouse = container_of(dev_get_drvdata(port), struct psmouse_head, ps2dev);
	for (size_t i = 0; i < ARRAY_SIZE(gaps); i++) {
		struct psmouse_tail *tail = (void *)mouse->resync_work + gaps[i];

		if (device->name == tail->devname && mouse->dev == device)
			return tail;
	}
	return NULL;
}

static void wipe_packet(struct psmouse_tail *mouse, struct serio *port)
{
	serio_pause_rx(port);
	if (mouse->pktcnt < sizeof(mouse->packet))
		memzero_explicit(mouse->packet + mouse->pktcnt,
				 sizeof(mouse->packet) - mouse->pktcnt);
	serio_continue_rx(port);
}

static void wipe_fields(struct hid_report *report, struct input_dev *device)
{
	for (unsigned int i = 0; i < report->maxfield; i++) {
		struct hid_field *field = report->field[i];
		size_t size = field->report_count * sizeof(*field->value);

		if (!field->hidinput || field->hidinput->input != device)
			continue;
		memzero_explicit(field->value, size);
		memzero_explicit(field->new_value, size);
	}
}

static void wipe_hid(struct hid_device *hid, struct input_dev *device)
{
	struct usbhid_head *usb = hid->driver_data;
	struct device *parent = hid->dev.parent;
	struct hid_report *report;

	list_for_each_entry(report, &hid->report_enum[HID_INPUT_REPORT].report_list, list)
		wipe_fields(report, device);
	if (!is_on_bus(parent, "usb") || !parent->driver || strcmp(parent->driver->name, "usbhid"))
		return;
	if (usb && usb->hid == hid && usb->intf == to_usb_interface(parent) &&
	    virt_addr_valid(usb->urbin) && usb->urbin->context == hid &&
	    usb->urbin->transfer_buffer == usb->inbuf)
		memzero_explicit(usb->inbuf, usb->urbin->transfer_buffer_length);
}

/* A tracking ID says only whether the slot is in use. */
void wipe_axes(struct input_dev *device)
{
	struct input_mt *contacts = device->mt;

	for (int axis = 0; device->absinfo && axis < ABS_CNT; axis++)
		device->absinfo[axis].value = 0;
	for (int slot = 0; contacts && slot < contacts->num_slots; slot++)
		for (int axis = ABS_MT_FIRST; axis <= ABS_MT_LAST; axis++)
			if (axis != ABS_MT_TRACKING_ID)
				input_mt_set_value(&contacts->slots[slot], axis, 0);
	if (contacts && contacts->red)
		memzero_explicit(contacts->red,
				 sizeof(int) * contacts->num_slots * contacts->num_slots);
}

static void wipe_device(struct source *source)
{
	struct input_value first_slot[] = { { EV_ABS, ABS_MT_SLOT, 0 }, { EV_SYN, SYN_REPORT, 0 } };
	struct input_dev *device = source->handle.dev;

	guard(irq_lock)(&device->event_lock);
	memzero_explicit(device->vals + device->num_vals,
			 (device->max_vals - device->num_vals) * sizeof(*device->vals));
	wipe_axes(device);
	if (device->mt)
		route_to_host(source, first_slot, ARRAY_SIZE(first_slot));
	/* HID finds a release by comparing with the last report, which is then needed. */
	if (is_on_bus(device->dev.parent, "hid") && !has_keys_down(device))
		wipe_hid(to_hid_device(device->dev.parent), device);
}

/* The pool keeps its last 64 bytes of input unhashed, and a large piece would bypass those. */
static void wipe_random_pool(void)
{
	static const u8 zeros[8];

	add_input_randomness(EV_SYN, 0, 0);
	for (int i = 0; i < 16; i++)
		add_device_randomness(zeros, sizeof(zeros));
}

void wipe_source(struct source *source)
{
	wipe_device(source);
	if (source->mouse)
		wipe_packet(source->mouse, to_serio_port(source->handle.dev->dev.parent));
	wipe_random_pool();
	lacuna_clear_cpu_stacks();
}

static void wipe_stack(struct work_struct *work)
{
	if (object_is_on_stack((void *)current_stack_pointer))
		lacuna_clear_dead_frames();
}

/*
 * An interrupt of user code runs on that task's kernel stack, whoever's it is.
 * This work runs there too, as the interrupt ends and the driver's frames are dead.
 */
void wipe_stack_soon(void)
{
	if (!in_task())
		queue_work(system_bh_highpri_wq, this_cpu_ptr(&stack_work));
}

void wipe_init(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		INIT_WORK(per_cpu_ptr(&stack_work, cpu), wipe_stack);
}

void wipe_exit(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		cancel_work_sync(per_cpu_ptr(&stack_work, cpu));
}
