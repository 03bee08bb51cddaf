/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LACUNA_INPUT_H
#define LACUNA_INPUT_H

#include <linux/input.h>

#include "lacuna.h"
#include "lacuna_input_uapi.h"

#define QUEUE_LENGTH 4096

enum reader_state {
	READER_IDLE,
	/* A window's reader waits for the chord, and then for the worker. */
	READER_ARMED,
	READER_CHOSEN,
	READER_HOLDING,
};

/* Where a session's events wait until its own thread seals them. */
struct reader {
	struct list_head link;
	struct lacuna_session *session;
	u32 accepted_doubts;
	/* NULL for a terminal's reader. */
	struct file *node;
	/* The process that opened it, that one's parent, and their user. */
	struct pid *processes[2];
	kuid_t user;
	wait_queue_head_t waiters;
	unsigned long last_wakeup;
	bool is_announced;

	/* route_lock guards the rest. */
	enum reader_state state;
	/* For a window's reader: where and when it was armed, and the device of the chord. */
	int terminal;
	unsigned long wanted_since;
	u32 keyboard;
	unsigned long last_event;
	unsigned long unread_since;
	unsigned int count;
	struct lacuna_input_event events[QUEUE_LENGTH];
};

/* A keyboard or a pointing device of the host's. */
struct source {
	struct list_head link;
	struct input_handle handle;
	u32 number;
	/* psmouse's state, if it has a protocol that keeps nothing but its last packet. */
	struct psmouse_tail *mouse;
	bool is_open;
	bool is_grabbed;
	/* What its reader was last told. */
	u32 refusal;
	unsigned long given_back;

	/* A change to these four needs both locks. */
	struct reader *reader;
	bool is_taken;
	/* For a terminal's reader: its right to the device, and where that holds. */
	struct file *evdev;
	int terminal;

	/* route_lock guards the rest. The keys whose presses the host has seen. */
	DECLARE_BITMAP(host_keys, KEY_CNT);
	/* Whether new events are the host's. A touch or a SysRq latches that until it ends. */
	bool is_hosts;
	bool is_latched;
	bool had_keys_down;
	/* The terminal, from 1, whose chord is held, or 0. */
	unsigned int wanted_terminal;
	unsigned long wanted_since;
};

/*
 * The locks nest in this order: the input core's input_mutex, state_lock, a
 * device's mutex, its event_lock, route_lock. A change to the list of readers
 * needs both of ours, and one to the list of sources only state_lock.
 */
extern struct mutex state_lock; /* in grabs.c */
extern spinlock_t route_lock; /* in route.c */
extern struct list_head readers;
extern struct list_head sources;

/* As spinlock_irqsave's, but hidden from sparse, which would see the lock and not the unlock. */
DEFINE_LOCK_GUARD_1(irq_lock, spinlock_t,
		    ({ spin_lock_irqsave(_T->lock, _T->flags); __release(_T->lock); }),
		    ({ __acquire(_T->lock); spin_unlock_irqrestore(_T->lock, _T->flags); }),
		    unsigned long flags)

static inline bool is_virtual(struct input_dev *device)
{
	return !device->dev.parent;
}

static inline bool has_keys_down(struct input_dev *device)
{
	return !bitmap_empty(device->key, KEY_CNT);
}

/* readers.c. The first two need route_lock, and the next state_lock. */
void reader_push(struct reader *reader, u32 device, u16 type, u16 code, s32 value);
void reader_let_go(struct reader *reader, enum lacuna_let_go why);
struct reader *reader_of(struct lacuna_session *session);
long reader_open(struct lacuna_session *session, struct file *node, u32 accepted_doubts);
size_t reader_take_events(struct reader *reader, void *bytes, size_t room);
void readers_erase(struct lacuna_session *session);

/* sources.c */
int sources_init(void);
void sources_exit(void);
/* These need state_lock. */
int source_describe(struct lacuna_input_device *description);
struct source *source_of_evdev(struct file *file);

/* route.c */
unsigned int route_events(struct input_handle *handle, struct input_value *values,
			  unsigned int count);
bool route_is_revoked(struct source *source);
/* These need the device's event_lock, and the last two also route_lock. */
void route_to_host(struct source *source, struct input_value *values, unsigned int count);
void route_start(struct source *source);
void route_settle(struct source *source);

/* chords.c. The first two need route_lock, and the last state_lock. */
bool chord_follow(struct source *source, const struct input_value *value);
void chord_end_frame(struct source *source);
void chord_leave_terminal(struct source *source);

/* grabs.c. The first three need state_lock. */
void grabs_update(void);
void grabs_detach_all(struct reader *reader);
void grabs_drop_source(struct source *source);
/* Has the worker call grabs_update. It may be called in any context. */
void grabs_kick(void);
void grabs_exit(void);

/* node.c */
int node_init(void);
void node_exit(void);
struct file *node_get(int descriptor);
bool node_is_permitted(struct file *node);
void node_keep_host_awake(void);

/* doubts.c */
u32 doubts_of(struct source *source);
bool is_on_bus(struct device *device, const char *name);

/* wipe.c */
void wipe_init(void);
void wipe_exit(void);
struct psmouse_tail *wipe_find_mouse(struct input_dev *device);
/* These two need the device's event_lock. */
void wipe_axes(struct input_dev *device);
void wipe_stack_soon(void);
void wipe_source(struct source *source);

#endif
