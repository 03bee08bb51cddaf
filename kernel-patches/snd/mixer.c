// SPDX-License-Identifier: GPL-2.0
/* Mixes sessions into a card's ring, and hands each what the card captured. */
#include <linux/module.h>
#include <linux/slab.h>
#include <sound/asound.h>

#include "mixer.h"

/* The hardware may already have fetched this many frames past its position. */
#define FETCHED 48
#define MAX_DISTANCE (LACUNA_MAX_SOUND_BACKLOG / LACUNA_SOUND_FRAME)

static_assert(2 * MAX_DISTANCE <= RING_FRAMES);
static_assert(LACUNA_PLAYBACK == SNDRV_PCM_STREAM_PLAYBACK);
static_assert(LACUNA_CAPTURE == SNDRV_PCM_STREAM_CAPTURE);

struct stream {
	struct list_head link;
	struct lacuna_session *session;
	/* It belongs to all the streams that point to it. */
	struct ring *ring;
	bool is_running;
	/* Its next frame, which means something only in that run of the ring. */
	long position;
	unsigned int run;
};

/* Guards the streams and their rings. Erasures take it, so nobody holds it and waits for a user. */
static DEFINE_MUTEX(lock);
static LIST_HEAD(streams);
/* Held from the opening of a ring until it has a stream. */
static DEFINE_MUTEX(attaching);

static void drop_unplugged(struct work_struct *work);
static DECLARE_DELAYED_WORK(watcher, drop_unplugged);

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
	return find_stream(it != stream && it->ring == stream->ring && it->is_running &&
			  it->position <= position);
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
	else if (!find_stream(it->ring == ring && it->is_running))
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
	if (stream->run)
		ring_zero(stream->ring);
	release_ring(stream->ring);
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

/* A card cannot finish leaving while it is open. */
static void drop_unplugged(struct work_struct *work)
{
	struct stream *stream, *next;

	guard(mutex)(&lock);
	list_for_each_entry_safe(stream, next, &streams, link)
		if (ring_is_unplugged(stream->ring))
			remove_stream(stream);
	if (!list_empty(&streams))
		schedule_delayed_work(&watcher, HZ);
}

void mixer_exit(void)
{
	cancel_delayed_work_sync(&watcher);
}

/*
 * Returns how many frames lie between a running stream and the hardware. One
 * that has fallen behind skips ahead.
 */
static long catch_up(struct stream *stream, bool restart)
{
	bool plays;
	long hardware;

	if (!stream)
		return -ENODEV;
	if (!stream->is_running)
		return -EBADFD;
	hardware = ring_position(stream->ring);
	if (hardware < 0)
		return hardware;

	plays = stream->ring->direction == LACUNA_PLAYBACK;
	if (plays)
		hardware += FETCHED;
	if (restart || stream->run != stream->ring->run ||
	    stream->position < hardware - (plays ? 0 : MAX_DISTANCE))
		stream->position = hardware;
	stream->run = stream->ring->run;
	return abs(stream->position - hardware);
}

int mixer_set_running(struct lacuna_session *session, unsigned long direction, bool is_running)
{
	struct stream *stream;

	guard(mutex)(&lock);
	stream = stream_of(session, direction);
	if (!stream)
		return -ENODEV;
	stream->is_running = is_running;
	if (is_running)
		return min(catch_up(stream, direction == LACUNA_CAPTURE), 0);
	release_ring(stream->ring);
	return 0;
}

long mixer_backlog(struct lacuna_session *session)
{
	guard(mutex)(&lock);
	return catch_up(stream_of(session, LACUNA_PLAYBACK), false);
}

static s16 mix(int first, int second)
{
	return clamp(first + second, S16_MIN, S16_MAX);
}

long mixer_play(struct lacuna_session *session, const struct frame *frames, size_t count)
{
	struct stream *stream;
	long backlog;

	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_PLAYBACK);
	backlog = catch_up(stream, false);
	if (backlog < 0)
		return backlog;
	if (backlog + count > MAX_DISTANCE)
		return -EAGAIN;
	for (size_t done = 0; done < count; done++) {
		struct frame *frame = ring_frame(stream->ring, stream->position++);

		frame->left = mix(frame->left, frames[done].left);
		frame->right = mix(frame->right, frames[done].right);
	}
	return count;
}

long mixer_record(struct lacuna_session *session, struct frame *frames, size_t room)
{
	struct stream *stream;
	long count;

	guard(mutex)(&lock);
	stream = stream_of(session, LACUNA_CAPTURE);
	count = min_t(long, catch_up(stream, false), room);
	for (long done = 0; done < count; done++) {
		struct frame *frame = ring_frame(stream->ring, stream->position);

		frames[done] = *frame;
		if (!is_awaited(stream, stream->position++))
			*frame = (struct frame){};
	}
	return count;
}
