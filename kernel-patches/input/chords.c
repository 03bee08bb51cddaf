// SPDX-License-Identifier: GPL-2.0
/* The keys that the module itself obeys, so that they work whatever state a reader is in. */
#include <linux/cred.h>
#include <linux/major.h>
#include <linux/sched/signal.h>
#include <linux/tty.h>
#include <linux/vt_kern.h>

#include "input.h"

#define SWITCH_AFTER (2 * HZ)
#define KILL_AFTER (6 * HZ)

/* The keyboard on which Left Ctrl or Left Alt went down, with no other key since. */
static u32 handover_keyboard;
static bool handover_has_both;
static unsigned long handover_since;

static void follow_handover(struct source *source, unsigned int pressed)
{
	const unsigned long *keys = source->handle.dev->key;

	handover_has_both = test_bit(KEY_LEFTCTRL, keys) && test_bit(KEY_LEFTALT, keys);
	if (pressed != KEY_LEFTCTRL && pressed != KEY_LEFTALT) {
		handover_keyboard = 0;
	} else if (!source->had_keys_down &&
		   bitmap_weight(keys, KEY_CNT) == 1 + handover_has_both) {
		handover_keyboard = source->number;
		handover_since = jiffies;
	}
}

/* With two readers waiting, the user could not tell which of them gets the keys. */
static void hand_over(struct source *source)
{
	struct reader *reader, *chosen = NULL;
	unsigned int waiting = 0;

	list_for_each_entry(reader, &readers, link) {
		if (reader->node && reader->state == READER_HOLDING) {
			reader_let_go(reader, LACUNA_LET_GO_CHORD);
			return;
		}
		if (reader->state == READER_ARMED || reader->state == READER_CHOSEN) {
			chosen = reader;
			waiting++;
		}
	}
	/* A program that may use uinput could make the chord itself. */
	if (waiting != 1 || is_virtual(source->handle.dev) ||
	    time_before(handover_since, chosen->wanted_since))
		return;
	chosen->state = READER_CHOSEN;
	chosen->keyboard = source->number;
	grabs_kick();
}

void chord_end_frame(struct source *source)
{
	source->had_keys_down = has_keys_down(source->handle.dev);
	if (handover_keyboard != source->number || source->had_keys_down)
		return;
	handover_keyboard = 0;
	if (handover_has_both && !source->evdev)
		hand_over(source);
}

static unsigned int terminal_of(struct input_dev *device, unsigned int pressed)
{
	if (!test_bit(KEY_LEFTALT, device->key) ||
	    !(test_bit(KEY_LEFTCTRL, device->key) || test_bit(KEY_RIGHTCTRL, device->key)))
		return 0;
	switch (pressed) {
	case KEY_F1 ... KEY_F10:
		return pressed - KEY_F1 + 1;
	case KEY_F11 ... KEY_F12:
		return pressed - KEY_F11 + 11;
	default:
		return 0;
	}
}

/* Returns whether the host gets this key, and all that follow until its keys are up. */
bool chord_follow(struct source *source, const struct input_value *value)
{
	struct input_dev *device = source->handle.dev;
	struct reader *reader = source->reader;
	unsigned int terminal;

	if (value->type != EV_KEY || value->value == 2)
		return false;
	source->wanted_terminal = 0;
	if (!value->value)
		return false;
	follow_handover(source, value->code);
	if (value->code == KEY_SYSRQ &&
	    (test_bit(KEY_LEFTALT, device->key) || test_bit(KEY_RIGHTALT, device->key))) {
		if (reader)
			reader_let_go(reader, LACUNA_LET_GO_SYSRQ);
		return true;
	}
	terminal = terminal_of(device, value->code);
	if (!terminal || !reader)
		return false;
	if (reader->node) {
		reader_let_go(reader, LACUNA_LET_GO_SEAT);
		return true;
	}
	/* The console's own keys are off, and the reader's process is to do the switch. */
	source->wanted_terminal = terminal;
	source->wanted_since = jiffies;
	grabs_kick();
	return false;
}

/* Whoever controls the terminal is asked first, as for the console's own chord. */
static void switch_to(unsigned int terminal)
{
	struct tty_struct *tty = tty_kopen_shared(MKDEV(TTY_MAJOR, READ_ONCE(fg_console) + 1));

	if (IS_ERR_OR_NULL(tty))
		return;
	tty->ops->ioctl(tty, VT_ACTIVATE, terminal);
	tty_kref_put(tty);
}

static void kill_processes(struct reader *reader)
{
	guard(rcu)();
	for (size_t i = 0; i < ARRAY_SIZE(reader->processes); i++) {
		struct task_struct *task = pid_task(reader->processes[i], PIDTYPE_TGID);

		if (task && !is_global_init(task) && uid_eq(__task_cred(task)->uid, reader->user))
			send_sig(SIGKILL, task, 1);
	}
}

/* A switch leaves the session as it is. Only a terminal that cannot be left costs the session. */
void chord_leave_terminal(struct source *source)
{
	unsigned int terminal;
	unsigned long held;
	bool is_heard;

	/* Only a worker has the right to switch. */
	if (!current_work())
		return;
	scoped_guard(irq_lock, &route_lock) {
		terminal = source->wanted_terminal;
		held = jiffies - source->wanted_since;
		is_heard = source->is_taken;
	}
	if (!terminal || terminal == source->terminal + 1)
		return;
	if (held >= KILL_AFTER)
		kill_processes(source->reader);
	if (held >= SWITCH_AFTER || !is_heard)
		switch_to(terminal);
}
