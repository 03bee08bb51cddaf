// SPDX-License-Identifier: GPL-2.0
/*
 * Opens, grabs and gives back devices, as the readers' states ask. All that can
 * sleep happens here: at each change, and five times a second while any is open.
 */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/vt_kern.h>

#include "input.h"

#define PERIOD (HZ / 5)
#define UNREAD_LIMIT (10 * HZ)
/* A desktop usually locks after five minutes. */
#define IDLE_LIMIT (4 * 60 * HZ)
#define WAKEUP_PERIOD (20 * HZ)
/* How long a key that a session has left down is kept from the host. */
#define LINGER_LIMIT (30 * HZ)

/* It guards the lists, and what is open and grabbed. */
DEFINE_MUTEX(state_lock);

static void work(struct work_struct *unused)
{
	guard(mutex)(&state_lock);
	grabs_update();
}

static DECLARE_DELAYED_WORK(worker, work);

void grabs_kick(void)
{
	mod_delayed_work(system_highpri_wq, &worker, 0);
}

static void check_reader(struct reader *reader)
{
	bool has_seat = !reader->node || node_is_permitted(reader->node);

	guard(irq_lock)(&route_lock);
	if (reader->count && time_after(jiffies, reader->unread_since + UNREAD_LIMIT))
		reader_let_go(reader, LACUNA_LET_GO_UNREAD);
	if (!reader->node)
		return;
	if (!has_seat || reader->terminal != READ_ONCE(fg_console))
		reader_let_go(reader, LACUNA_LET_GO_SEAT);
	if (reader->state == READER_CHOSEN) {
		reader->state = READER_HOLDING;
		reader->last_event = jiffies;
		reader->last_wakeup = jiffies;
		reader->is_announced = false;
	}
	if (reader->state == READER_HOLDING && time_after(jiffies, reader->last_event + IDLE_LIMIT))
		reader_let_go(reader, LACUNA_LET_GO_IDLE);
}

static void tell(struct source *source, enum lacuna_reader_event code, s32 value)
{
	reader_push(source->reader, source->number, LACUNA_EV_READER, code, value);
}

static void stop_taking(struct source *source)
{
	guard(irq_lock)(&route_lock);
	if (!source->is_taken)
		return;
	source->is_taken = false;
	source->given_back = jiffies;
	tell(source, LACUNA_INPUT_GONE, 0);
}

static void detach(struct source *source)
{
	struct file *evdev = source->evdev;

	stop_taking(source);
	scoped_guard(irq_lock, &route_lock) {
		if (source->reader && source->reader->keyboard == source->number &&
		    source->reader->state == READER_HOLDING)
			reader_let_go(source->reader, LACUNA_LET_GO_KEYBOARD);
		source->reader = NULL;
		source->evdev = NULL;
		source->wanted_terminal = 0;
	}
	source->refusal = 0;
	if (evdev)
		fput(evdev);
}

static bool set_open(struct source *source, bool is_open)
{
	if (is_open && !source->is_open) {
		source->had_keys_down = has_keys_down(source->handle.dev);
		source->is_open = !input_open_device(&source->handle);
	} else if (!is_open && source->is_open) {
		input_close_device(&source->handle);
		source->is_open = false;
	}
	return source->is_open;
}

/* Returns why it cannot, or 0. */
static u32 take(struct source *source)
{
	struct input_dev *device = source->handle.dev;
	u32 refusal = doubts_of(source) & ~source->reader->accepted_doubts;

	if (refusal || source->is_taken)
		return refusal;
	if (!source->is_grabbed) {
		scoped_guard(irq_lock, &device->event_lock)
			scoped_guard(irq_lock, &route_lock)
				route_start(source);
		if (!set_open(source, true) || input_grab_device(&source->handle))
			return LACUNA_INPUT_GRABBED;
		source->is_grabbed = true;
		/* The grab can outlast every session and file. */
		__module_get(THIS_MODULE);
	}
	guard(irq_lock)(&device->event_lock);
	guard(irq_lock)(&route_lock);
	source->is_taken = true;
	tell(source, LACUNA_INPUT_TAKEN, 0);
	route_settle(source);
	return 0;
}

static void ungrab(struct source *source)
{
	wipe_source(source);
	input_release_device(&source->handle);
	source->is_grabbed = false;
	module_put(THIS_MODULE);
}

static void follow_reader(struct source *source)
{
	struct reader *reader = source->reader;
	bool is_holding = READ_ONCE(reader->state) == READER_HOLDING;
	u32 refusal = is_holding ? take(source) : 0;

	if (refusal || !is_holding)
		stop_taking(source);
	if (source->evdev)
		chord_leave_terminal(source);
	guard(irq_lock)(&route_lock);
	if (refusal && refusal != source->refusal)
		tell(source, LACUNA_INPUT_REFUSED, refusal);
	if (refusal && reader->keyboard == source->number)
		reader_let_go(reader, LACUNA_LET_GO_KEYBOARD);
	source->refusal = refusal;
}

/* `window` is the window's reader that holds, if any. Returns whether the source is open. */
static bool update_source(struct source *source, struct reader *window, bool is_watched)
{
	struct reader *reader = source->reader;

	if (reader && (reader->node ? reader != window :
				      list_empty(&reader->link) || route_is_revoked(source)))
		detach(source);
	if (window && !source->reader) {
		guard(irq_lock)(&route_lock);
		source->reader = window;
		source->terminal = window->terminal;
	}
	if (source->reader)
		follow_reader(source);
	if (source->is_grabbed && !source->is_taken &&
	    (!has_keys_down(source->handle.dev) ||
	     time_after(jiffies, source->given_back + LINGER_LIMIT)))
		ungrab(source);
	return set_open(source, is_watched || source->reader || source->is_grabbed);
}

static void follow_window(struct reader *window)
{
	struct source *source;
	bool has_keyboard = false;

	list_for_each_entry(source, &sources, link)
		has_keyboard |= source->number == window->keyboard && source->reader == window;
	/* The desktop sees no input, and would lock while the user types. */
	if (time_after(jiffies, window->last_wakeup + WAKEUP_PERIOD) &&
	    time_after(READ_ONCE(window->last_event), window->last_wakeup)) {
		window->last_wakeup = jiffies;
		node_keep_host_awake();
	}
	guard(irq_lock)(&route_lock);
	if (!has_keyboard)
		reader_let_go(window, LACUNA_LET_GO_KEYBOARD);
	if (window->state == READER_HOLDING && !window->is_announced)
		reader_push(window, 0, LACUNA_EV_READER, LACUNA_INPUT_HOLDING, 0);
	window->is_announced = true;
}

void grabs_update(void)
{
	bool is_watched = false, is_busy = false;
	struct reader *reader, *window = NULL;
	struct source *source;

	lockdep_assert_held(&state_lock);
	list_for_each_entry(reader, &readers, link) {
		check_reader(reader);
		if (reader->node && READ_ONCE(reader->state) == READER_HOLDING)
			window = reader;
		is_watched |= reader->node && READ_ONCE(reader->state) != READER_IDLE;
	}
	list_for_each_entry(source, &sources, link)
		is_busy |= update_source(source, window, is_watched);
	if (window)
		follow_window(window);
	if (is_busy || is_watched)
		queue_delayed_work(system_highpri_wq, &worker, PERIOD);
}

void grabs_detach_all(struct reader *reader)
{
	struct source *source;

	list_for_each_entry(source, &sources, link)
		if (source->reader == reader)
			detach(source);
}

void grabs_drop_source(struct source *source)
{
	detach(source);
	if (source->is_grabbed)
		ungrab(source);
	set_open(source, false);
}

void grabs_exit(void)
{
	cancel_delayed_work_sync(&worker);
}
