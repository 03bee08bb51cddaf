// SPDX-License-Identifier: GPL-2.0
/* Mixes sessions into a card's ring, and hands each what the card captured. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <sound/asound.h>

#include "mixer.h"

/* The host's sound comes in bursts, by another clock, so it starts this many frames ahead. */
#define HOST_LEAD 2048
#define MAX_DISTANCE (LACUNA_MAX_SOUND_BACKLOG / LACUNA_SOUND_FRAME)

static_assert(2 * MAX_DISTANCE <= RING_FRAMES);
static_assert(LACUNA_PLAYBACK == SNDRV_PCM_STREAM_PLAYBACK);
static_assert(LACUNA_CAPTURE == SNDRV_PCM_STREAM_CAPTURE);

struct voice {
	bool is_running;
	/* Its next frame, which means something only in that run of the ring. */
	long position;
	unsigned int run;
};

struct stream {
	struct list_head link;
	struct lacuna_session *session;
	/* It belongs to all the streams that point to it. */
	struct ring *ring;
	struct voice guest, host;
	/* For the guest's voice. */
	int gain;
	/* The process that attached it. It lasts no longer, even if the session's file does. */
	struct pid *owner;
	/* See LACUNA_HOLD_SOCKET. */
	struct file *socket;
};

/* Guards the streams and their rings. Erasures take it, so nobody holds it and waits for a user. */
static DEFINE_MUTEX(lock);
static LIST_HEAD(streams);
/* Removed streams that still hold their sockets. */
static LIST_HEAD(removed);
/* Held from the opening of a ring until it has a stream. */
static DEFINE_MUTEX(attaching);

static void watch(struct work_struct *work);
static DECLARE_DELAYED_WORK(watcher, watch);

/* The condition calls each stream "it". */
#define find_stream(condition) ({		\
	struct stream *it, *found = NULL;	\
	list_for_each_entry(it, &streams, link)	\
		if (condition)			\
			found = it;		\
	found;					\
})

static struct stream *stream_of(struct lacuna_session *session, unsigned long direction)
{
	return find_stream(it->session == session && it->ring->direction == direction);
}

/* Whether another stream runs on the same ring, and has yet to come to that position. */
static bool is_awaited(struct stream *stream, long position)
{
	return find_stream(it != stream && it->ring == stream->ring && it->guest.is_running &&
			  it->guest.position <= position);
}

/* If a program has the device, it is not ours to write into. */
static struct ring *share_ring(const struct ring *busy)
{
	struct stream *owner;

	owner = find_stream(it->ring->pcm == busy->pcm && it->ring->direction == busy->direction);
	return owner ? owner->ring : NULL;
}

static void release_ring(struct ring *ring)
{
	if (!find_stream(it->ring == ring))
		ring_free(ring);
	else if (!find_stream(it->ring == ring && (it->guest.is_running || it->host.is_running)))
		ring_stop(ring);
}

static int add_stream(struct lacuna_session *session, const struct path *node)
{
	struct stream *stream __free(kfree) = kzalloc(sizeof(*stream), GFP_KERNEL_ACCOUNT);
	struct ring *ring __free(kfree) = kzalloc(sizeof(*ring), GFP_KERNEL);
	int error = stream && ring ? ring_open(ring, node) : -ENOMEM;

	if (error && error != -EBUSY)
		return error;
	guard(mutex)(&lock);
	stream->ring = error ? share_ring(ring) : no_free_ptr(ring);
	if (!stream->ring)
		return -EBUSY;
	if (lacuna_has_ended(session) || stream_of(session, stream->ring->direction)) {
		release_ring(stream->ring);
		return lacuna_has_ended(session) ? -ESHUTDOWN : -EEXIST;
	}
	stream->session = session;
	stream->gain = LACUNA_FULL_GAIN;
	stream->owner = get_task_pid(current, PIDTYPE_TGID);
	__module_get(THIS_MODULE);
	list_add(&no_free_ptr(stream)->link, &streams);
	schedule_delayed_work(&watcher, HZ);
	return 0;
}

int mixer_attach(struct lacuna_session *session, const struct path *node)
{
	int error = mutex_lock_killable(&attaching);

	if (error)
		return error;
	error = add_stream(session, node);
	mutex_unlock(&attaching);
	return error;
}

/* The mix cannot be taken apart, so the other sessions lose a moment of sound. */
static void remove_stream(struct stream *stream)
{
	list_del(&stream->link);
	if (stream->guest.run)
		ring_zero(stream->ring);
	release_ring(stream->ring);
	put_pid(stream->owner);
	if (stream->socket)
		list_add(&stream->link, &removed);
	else
		kfree(stream);
	module_put(THIS_MODULE);
}

void mixer_detach(struct lacuna_session *session)
{
	struct stream *stream, *next;

	guard(mutex)(&lock);
	list_for_each_entry_safe(stream, next, &streams, link)
		if (stream->session == session)
			remove_stream(stream);
}

static bool has_exited(struct pid *process)
{
	struct task_struct *task;
	bool is_gone;

	rcu_read_lock();
	task = pid_task(process, PIDTYPE_TGID);
	is_gone = !task || task->flags & PF_EXITING;
	rcu_read_unlock();
	return is_gone;
}

static void close_sockets(struct list_head *holders)
{
	struct stream *stream, *next;

	if (!list_empty(holders))
		rings_wait_until_closed();
	list_for_each_entry_safe(stream, next, holders, link) {
		__fput_sync(stream->socket);
		kfree(stream);
	}
}

/*
 * A card cannot finish leaving while it is open. The sockets of sessions that
 * were killed together are closed together: WirePlumber never takes a card back
 * if a dead owner of its reservation leaves it waiting for an answer.
 */
static void watch(struct work_struct *work)
{
	struct stream *stream, *next;
	LIST_HEAD(holders);

	scoped_guard(mutex, &lock) {
		list_for_each_entry_safe(stream, next, &streams, link)
			if (ring_is_unplugged(stream->ring) || has_exited(stream->owner))
				remove_stream(stream);
		list_splice_init(&removed, &holders);
		if (!list_empty(&streams))
			schedule_delayed_work(&watcher, HZ);
	}
	close_sockets(&holders);
}

void mixer_exit(void)
{
	cancel_delayed_work_sync(&watcher);
	close_sockets(&removed);
}

int mixer_hold_socket(struct lacuna_session *session, struct file *socket)
{
	struct stream *stream;

	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_PLAYBACK);
	if (!stream)
		return -ENODEV;
	if (stream->socket)
		return -EEXIST;
	stream->socket = get_file(socket);
	return 0;
}

int mixer_set_gain(struct lacuna_session *session, unsigned long gain)
{
	struct stream *stream;

	if (gain > LACUNA_FULL_GAIN)
		return -EINVAL;
	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_PLAYBACK);
	if (!stream)
		return -ENODEV;
	stream->gain = gain;
	return 0;
}

/*
 * Returns how many frames lie between a running voice and the hardware. One
 * that has fallen behind skips ahead.
 */
static long catch_up(struct stream *stream, struct voice *voice, bool restart)
{
	bool plays = stream->ring->direction == LACUNA_PLAYBACK;
	long hardware;

	if (!voice->is_running)
		return -EBADFD;
	hardware = ring_position(stream->ring);
	if (hardware < 0)
		return hardware;

	if (plays)
		hardware += stream->ring->fetched;
	if (restart || voice->run != stream->ring->run ||
	    voice->position < hardware - (plays ? 0 : MAX_DISTANCE))
		voice->position = hardware + (voice == &stream->host ? HOST_LEAD : 0);
	voice->run = stream->ring->run;
	return abs(voice->position - hardware);
}

int mixer_set_running(struct lacuna_session *session, unsigned long direction, bool is_running)
{
	struct stream *stream;

	guard(mutex)(&lock);
	stream = stream_of(session, direction);
	if (!stream)
		return -ENODEV;
	stream->guest.is_running = is_running;
	if (is_running)
		return min(catch_up(stream, &stream->guest, direction == LACUNA_CAPTURE), 0);
	release_ring(stream->ring);
	return 0;
}

long mixer_backlog(struct lacuna_session *session)
{
	struct stream *stream;

	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_PLAYBACK);
	return stream ? catch_up(stream, &stream->guest, false) : -ENODEV;
}

/*
 * The ring holds other voices' samples, and the stack of the thread that brings
 * the host's sound is never erased. So the sums stay in registers, which are
 * cleared before an interrupt can save them there.
 */
static noinline __attribute__((zero_call_used_regs("all-gpr")))
void add_samples(s16 *sums, const s16 *samples, size_t count, int gain)
{
	for (size_t done = 0; done < count; done++)
		sums[done] = clamp(sums[done] + samples[done] * gain / LACUNA_FULL_GAIN,
				   S16_MIN, S16_MAX);
}

static long mix(struct stream *stream, struct voice *voice, const struct frame *frames,
		size_t count, int gain)
{
	long backlog = catch_up(stream, voice, false);

	if (backlog < 0)
		return backlog;
	if (backlog + count > MAX_DISTANCE)
		return -EAGAIN;
	for (size_t done = 0, part; done < count; done += part, voice->position += part) {
		s16 *sums = (s16 *)ring_frame(stream->ring, voice->position);

		part = min(count - done, RING_FRAMES - voice->position % RING_FRAMES);
		scoped_guard(irqsave)
			add_samples(sums, (const s16 *)&frames[done], 2 * part, gain);
	}
	return count;
}

long mixer_play(struct lacuna_session *session, const struct frame *frames, size_t count)
{
	struct stream *stream;

	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_PLAYBACK);
	return stream ? mix(stream, &stream->guest, frames, count, stream->gain) : -ENODEV;
}

long mixer_play_host(struct lacuna_session *session, const struct frame *frames, size_t count)
{
	struct stream *stream;

	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_PLAYBACK);
	if (!stream)
		return -ENODEV;
	stream->host.is_running = true;
	return mix(stream, &stream->host, frames, count, LACUNA_FULL_GAIN);
}

long mixer_record(struct lacuna_session *session, struct frame *frames, size_t room)
{
	struct stream *stream;
	long count;

	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_CAPTURE);
	if (!stream)
		return -ENODEV;
	count = min_t(long, catch_up(stream, &stream->guest, false), room);
	for (long done = 0; done < count; done++) {
		struct frame *frame = ring_frame(stream->ring, stream->guest.position);

		frames[done] = *frame;
		if (!is_awaited(stream, stream->guest.position++))
			*frame = (struct frame){};
	}
	return count;
}
