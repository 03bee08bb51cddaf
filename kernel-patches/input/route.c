// SPDX-License-Identifier: GPL-2.0
/*
 * Sends each event of a grabbed device to its reader or to the host's handlers.
 * The decision is made here, with interrupts off, so the host has its keyboard
 * back from the very next event, even if no worker can run.
 */
#include <linux/poll.h>
#include <linux/vt_kern.h>

#include "input.h"

/* It guards the readers' queues and states, and where each source's events go. */
DEFINE_SPINLOCK(route_lock);

static const u16 modifiers[] = {
	KEY_LEFTCTRL, KEY_RIGHTCTRL, KEY_LEFTSHIFT, KEY_RIGHTSHIFT, KEY_LEFTALT, KEY_RIGHTALT,
};

/* The host gets these. So does a terminal's reader, which has no desktop to act on them. */
static bool is_hotkey(unsigned int code)
{
	switch (code) {
	case KEY_MUTE:
	case KEY_VOLUMEDOWN:
	case KEY_VOLUMEUP:
	case KEY_MICMUTE:
	case KEY_BRIGHTNESSDOWN:
	case KEY_BRIGHTNESSUP:
	case KEY_SCREENLOCK:
		return true;
	default:
		return false;
	}
}

static bool is_system_key(unsigned int code)
{
	switch (code) {
	case KEY_POWER:
	case KEY_POWER2:
	case KEY_SLEEP:
	case KEY_SUSPEND:
	case KEY_WAKEUP:
	case KEY_RFKILL:
	case KEY_BLUETOOTH ... KEY_UWB:
	case KEY_WWAN:
	case KEY_SWITCHVIDEOMODE ... KEY_KBDILLUMUP:
		return true;
	default:
		return false;
	}
}

/* evdev's poll takes no lock, and says whether logind has revoked the file. */
bool route_is_revoked(struct source *source)
{
	return READ_ONCE(fg_console) != source->terminal ||
	       (source->evdev && vfs_poll(source->evdev, NULL) & EPOLLHUP);
}

static struct reader *holder_of(struct source *source)
{
	struct reader *reader = source->reader;

	if (!source->is_taken || reader->state != READER_HOLDING || route_is_revoked(source))
		return NULL;
	return reader;
}

static bool is_touched(struct input_dev *device)
{
	return test_bit(ABS_X, device->absbit) &&
	       find_next_bit(device->key, BTN_WHEEL, BTN_MOUSE) < BTN_WHEEL;
}

/* Keys that are down as the grab begins are the host's until they go up, and so is a touch. */
void route_start(struct source *source)
{
	struct input_dev *device = source->handle.dev;

	bitmap_copy(source->host_keys, device->key, KEY_CNT);
	source->is_hosts = true;
	source->is_latched = is_touched(device);
}

/* Between frames. The input core drops a value that has not changed, so a new side needs zeros. */
void route_settle(struct source *source)
{
	if (source->is_latched || !source->is_hosts || !holder_of(source))
		return;
	source->is_hosts = false;
	wipe_axes(source->handle.dev);
}

/* As input_pass_values does for a device that is not grabbed. */
void route_to_host(struct source *source, struct input_value *values, unsigned int count)
{
	struct input_handle *handle;

	guard(rcu)();
	list_for_each_entry_rcu(handle, &source->handle.dev->h_list, d_node)
		if (count && handle->open && handle != &source->handle)
			count = handle->handle_events(handle, values, count);
}

/* SysRq and the terminal chord mean nothing to the host without the modifiers that are down. */
static unsigned int reveal_modifiers(struct source *source, struct input_value *presses)
{
	unsigned int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(modifiers); i++)
		if (test_bit(modifiers[i], source->handle.dev->key) &&
		    !__test_and_set_bit(modifiers[i], source->host_keys))
			presses[count++] = (struct input_value){ EV_KEY, modifiers[i], 1 };
	return count;
}

/* Returns whether the host gets it. What neither side gets ends a session's key or touch. */
static bool route(struct source *source, const struct input_value *value)
{
	struct reader *reader = holder_of(source);
	bool is_hosts = source->is_hosts, is_shared = false;

	switch (value->type) {
	case EV_KEY:
		if (value->value == 1 &&
		    (is_hosts || is_hotkey(value->code) || is_system_key(value->code)))
			__set_bit(value->code, source->host_keys);
		is_hosts = test_bit(value->code, source->host_keys);
		is_shared = source->evdev && is_hotkey(value->code);
		if (value->value == 2)
			return is_hosts;
		break;
	case EV_REL:
	case EV_ABS:
		break;
	case EV_SYN:
		is_hosts = true;
		is_shared = true;
		break;
	case EV_MSC:
		/* A scan code names its key, even as that goes up. */
		return false;
	default:
		return true;
	}
	if (reader && (!is_hosts || is_shared)) {
		reader_push(reader, source->number, value->type, value->code, value->value);
		reader->last_event = jiffies;
	}
	return is_hosts;
}

static void end_frame(struct source *source)
{
	struct input_dev *device = source->handle.dev;
	bool has_host_keys = bitmap_and(source->host_keys, source->host_keys, device->key, KEY_CNT);

	source->is_latched = is_touched(device) ||
			     (source->is_latched && source->is_hosts && has_host_keys);
	route_settle(source);
	if (!holder_of(source) && !has_keys_down(device))
		grabs_kick();
}

/* The device is not grabbed, so the host's handlers get the same frame from the input core. */
static void watch(struct source *source, const struct input_value *values, unsigned int count)
{
	guard(irq_lock)(&route_lock);
	for (unsigned int i = 0; i < count; i++)
		chord_follow(source, &values[i]);
	chord_end_frame(source);
}

unsigned int route_events(struct input_handle *handle, struct input_value *values,
			  unsigned int count)
{
	struct source *source = container_of(handle, struct source, handle);
	unsigned int kept = 0, revealed = 0;
	struct input_value presses[ARRAY_SIZE(modifiers)];

	if (rcu_access_pointer(handle->dev->grab) != handle) {
		watch(source, values, count);
		return count;
	}
	scoped_guard(irq_lock, &route_lock) {
		if (!source->is_latched)
			source->is_hosts = !holder_of(source);
		for (unsigned int i = 0; i < count; i++) {
			if (chord_follow(source, &values[i])) {
				source->is_hosts = true;
				source->is_latched = true;
				revealed += reveal_modifiers(source, presses + revealed);
			}
			if (route(source, &values[i]))
				values[kept++] = values[i];
		}
		chord_end_frame(source);
		end_frame(source);
	}
	memzero_explicit(values + kept, (count - kept) * sizeof(*values));
	route_to_host(source, presses, revealed);
	/* Even a bare SYN_REPORT would tell the host when a key was pressed. */
	route_to_host(source, values, kept > 1 ? kept : 0);
	wipe_stack_soon();
	/* The input core repeats only the keys that are counted here. */
	return kept;
}
