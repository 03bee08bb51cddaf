// SPDX-License-Identifier: GPL-2.0
/* A reader is a file with a queue of events. However it is closed, the host gets its devices. */
#include <linux/anon_inodes.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "input.h"

LIST_HEAD(readers);

static void cut_queue(struct reader *reader, unsigned int count)
{
	memzero_explicit(reader->events + count, (reader->count - count) * sizeof(*reader->events));
	reader->count = count;
}

/* The module's own events stay, since they say who has the keyboard. */
static void drop_device_events(struct reader *reader)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < reader->count; i++)
		if (reader->events[i].type == LACUNA_EV_READER)
			reader->events[kept++] = reader->events[i];
	cut_queue(reader, kept < QUEUE_LENGTH / 2 ? kept : 0);
	reader->events[reader->count++] = (struct lacuna_input_event){
		.type = LACUNA_EV_READER,
		.code = LACUNA_INPUT_DROPPED,
	};
}

void reader_push(struct reader *reader, u32 device, u16 type, u16 code, s32 value)
{
	lockdep_assert_held(&route_lock);
	if (!reader->count)
		reader->unread_since = jiffies;
	if (reader->count == QUEUE_LENGTH)
		drop_device_events(reader);
	reader->events[reader->count++] = (struct lacuna_input_event){ device, type, code, value };
	if (type == EV_SYN || type == LACUNA_EV_READER)
		wake_up_interruptible(&reader->waiters);
}

/* The next event goes to the host. The worker ends the grabs later. */
void reader_let_go(struct reader *reader, enum lacuna_let_go why)
{
	if (reader->state == READER_IDLE)
		return;
	reader->state = READER_IDLE;
	reader_push(reader, 0, LACUNA_EV_READER, LACUNA_INPUT_LET_GO, why);
	grabs_kick();
}

size_t reader_take_events(struct reader *reader, void *bytes, size_t room)
{
	const size_t size = sizeof(*reader->events);
	unsigned int count;

	guard(irq_lock)(&route_lock);
	count = min_t(size_t, reader->count, room / size);
	memcpy(bytes, reader->events, count * size);
	memmove(reader->events, reader->events + count, (reader->count - count) * size);
	cut_queue(reader, reader->count - count);
	if (count)
		reader->unread_since = jiffies;
	return count * size;
}

struct reader *reader_of(struct lacuna_session *session)
{
	struct reader *reader;

	lockdep_assert_held(&state_lock);
	list_for_each_entry(reader, &readers, link)
		if (reader->session == session)
			return reader;
	return NULL;
}

/* The update takes every device from a reader that is off the list. */
static void unlist(struct reader *reader)
{
	scoped_guard(irq_lock, &route_lock) {
		reader->state = READER_IDLE;
		list_del_init(&reader->link);
	}
	grabs_update();
	guard(irq_lock)(&route_lock);
	cut_queue(reader, 0);
}

void readers_erase(struct lacuna_session *session)
{
	struct reader *reader;

	guard(mutex)(&state_lock);
	reader = reader_of(session);
	if (reader)
		unlist(reader);
}

static int reader_release(struct inode *inode, struct file *file)
{
	struct reader *reader = file->private_data;

	scoped_guard(mutex, &state_lock)
		unlist(reader);
	if (reader->node)
		fput(reader->node);
	put_pid(reader->processes[0]);
	put_pid(reader->processes[1]);
	lacuna_put(reader->session);
	kvfree_sensitive(reader, sizeof(*reader));
	return 0;
}

static __poll_t reader_poll(struct file *file, poll_table *table)
{
	struct reader *reader = file->private_data;

	poll_wait(file, &reader->waiters, table);
	guard(irq_lock)(&route_lock);
	return reader->count ? EPOLLIN | EPOLLRDNORM : 0;
}

static const struct file_operations reader_operations = {
	.owner = THIS_MODULE,
	.release = reader_release,
	.poll = reader_poll,
};

long reader_open(struct lacuna_session *session, struct file *node, u32 accepted_doubts)
{
	struct reader *reader;
	int descriptor;

	guard(mutex)(&state_lock);
	if (lacuna_has_ended(session))
		return -ESHUTDOWN;
	if (reader_of(session))
		return -EEXIST;
	reader = kvzalloc(sizeof(*reader), GFP_KERNEL_ACCOUNT);
	if (!reader)
		return -ENOMEM;
	init_waitqueue_head(&reader->waiters);
	/* Another thread can close it at once, but then waits for the lock. */
	descriptor = anon_inode_getfd("[lacuna-input]", &reader_operations, reader,
				      O_RDONLY | O_CLOEXEC);
	if (descriptor < 0) {
		kvfree(reader);
		return descriptor;
	}
	lacuna_get(session);
	reader->session = session;
	reader->accepted_doubts = accepted_doubts;
	reader->node = node ? get_file(node) : NULL;
	reader->user = current_euid();
	reader->processes[0] = get_task_pid(current, PIDTYPE_TGID);
	scoped_guard(rcu)
		reader->processes[1] = get_task_pid(rcu_dereference(current->real_parent),
						    PIDTYPE_TGID);
	guard(irq_lock)(&route_lock);
	list_add(&reader->link, &readers);
	return descriptor;
}
