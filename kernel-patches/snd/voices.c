// SPDX-License-Identifier: GPL-2.0
/* Mixes sessions into a card's ring, and hands each what the card captured. */
#include <linux/module.h>
#include <linux/slab.h>
#include <sound/asound.h>

#include "voices.h"

/* The hardware may already have fetched this many frames past its position. */
#define FETCHED 48
#define MAX_DISTANCE (LACUNA_MAX_SOUND_BACKLOG / LACUNA_SOUND_FRAME)

static_assert(2 * MAX_DISTANCE <= RING_FRAMES);
static_assert(LACUNA_PLAYBACK == SNDRV_PCM_STREAM_PLAYBACK);
static_assert(LACUNA_CAPTURE == SNDRV_PCM_STREAM_CAPTURE);

struct voice {
	struct list_head link;
	struct lacuna_session *session;
	/* It belongs to all the voices that point to it. */
	struct ring *ring;
	bool is_running;
	/* Its next frame, which means something only in that run of the ring. */
	long position;
	unsigned int run;
};

/* Guards the voices and their rings. Erasures take it, so it is never held while a user decides. */
static DEFINE_MUTEX(lock);
static LIST_HEAD(voices);
/* Held from the opening of a ring until it has a voice. */
static DEFINE_MUTEX(attaching);

static void drop_unplugged(struct work_struct *work);
static DECLARE_DELAYED_WORK(watcher, drop_unplugged);

/* The condition calls each voice "it". */
#define find_voice(condition) ({		\
	struct voice *it, *found = NULL;	\
	list_for_each_entry(it, &voices, link)	\
		if (condition)			\
			found = it;		\
	found;					\
})

static struct voice *voice_of(struct lacuna_session *session, unsigned long direction)
{
	return find_voice(it->session == session && it->ring->direction == direction);
}

/* Whether another voice runs on the same ring, and has yet to come to that position. */
static bool is_awaited(struct voice *voice, long position)
{
	return find_voice(it != voice && it->ring == voice->ring && it->is_running &&
			  it->position <= position);
}

/* If a program has the device, it is not ours to write into. */
static struct ring *share_ring(const struct ring *busy)
{
	struct voice *owner;

	owner = find_voice(it->ring->pcm == busy->pcm && it->ring->direction == busy->direction);
	return owner ? owner->ring : NULL;
}

static void release_ring(struct ring *ring)
{
	if (!find_voice(it->ring == ring))
		ring_free(ring);
	else if (!find_voice(it->ring == ring && it->is_running))
		ring_stop(ring);
}

static int add_voice(struct lacuna_session *session, const struct path *node)
{
	struct voice *voice __free(kfree) = kzalloc(sizeof(*voice), GFP_KERNEL_ACCOUNT);
	struct ring *ring __free(kfree) = kzalloc(sizeof(*ring), GFP_KERNEL);
	int error = voice && ring ? ring_open(ring, node) : -ENOMEM;

	if (error && error != -EBUSY)
		return error;
	guard(mutex)(&lock);
	voice->ring = error ? share_ring(ring) : no_free_ptr(ring);
	if (!voice->ring)
		return -EBUSY;
	if (lacuna_has_ended(session) || voice_of(session, voice->ring->direction)) {
		release_ring(voice->ring);
		return lacuna_has_ended(session) ? -ESHUTDOWN : -EEXIST;
	}
	voice->session = session;
	__module_get(THIS_MODULE);
	list_add(&no_free_ptr(voice)->link, &voices);
	schedule_delayed_work(&watcher, HZ);
	return 0;
}

int voices_attach(struct lacuna_session *session, const struct path *node)
{
	int error = mutex_lock_killable(&attaching);

	if (error)
		return error;
	error = add_voice(session, node);
	mutex_unlock(&attaching);
	return error;
}

/* The mix cannot be taken apart, so the other sessions lose a moment of sound. */
static void remove_voice(struct voice *voice)
{
	list_del(&voice->link);
	if (voice->run)
		ring_zero(voice->ring);
	release_ring(voice->ring);
	kfree(voice);
	module_put(THIS_MODULE);
}

void voices_detach(struct lacuna_session *session)
{
	struct voice *voice, *next;

	guard(mutex)(&lock);
	list_for_each_entry_safe(voice, next, &voices, link)
		if (voice->session == session)
			remove_voice(voice);
}

/* A card cannot finish leaving while it is open. */
static void drop_unplugged(struct work_struct *work)
{
	struct voice *voice, *next;

	guard(mutex)(&lock);
	list_for_each_entry_safe(voice, next, &voices, link)
		if (ring_is_unplugged(voice->ring))
			remove_voice(voice);
	if (!list_empty(&voices))
		schedule_delayed_work(&watcher, HZ);
}

void voices_exit(void)
{
	cancel_delayed_work_sync(&watcher);
}

/*
 * Returns how many frames lie between a running voice and the hardware. One
 * that has fallen behind skips ahead.
 */
static long catch_up(struct voice *voice, bool restart)
{
	bool plays;
	long hardware;

	if (!voice)
		return -ENODEV;
	if (!voice->is_running)
		return -EBADFD;
	hardware = ring_position(voice->ring);
	if (hardware < 0)
		return hardware;

	plays = voice->ring->direction == LACUNA_PLAYBACK;
	if (plays)
		hardware += FETCHED;
	if (restart || voice->run != voice->ring->run ||
	    voice->position < hardware - (plays ? 0 : MAX_DISTANCE))
		voice->position = hardware;
	voice->run = voice->ring->run;
	return abs(voice->position - hardware);
}

int voices_set_running(struct lacuna_session *session, unsigned long direction, bool is_running)
{
	struct voice *voice;

	guard(mutex)(&lock);
	voice = voice_of(session, direction);
	if (!voice)
		return -ENODEV;
	voice->is_running = is_running;
	if (is_running)
		return min(catch_up(voice, direction == LACUNA_CAPTURE), 0);
	release_ring(voice->ring);
	return 0;
}

long voices_backlog(struct lacuna_session *session)
{
	guard(mutex)(&lock);
	return catch_up(voice_of(session, LACUNA_PLAYBACK), false);
}

static s16 mix(int first, int second)
{
	return clamp(first + second, S16_MIN, S16_MAX);
}

long voices_play(struct lacuna_session *session, const struct frame *frames, size_t count)
{
	struct voice *voice;
	long backlog;

	guard(mutex)(&lock);
	voice = voice_of(session, LACUNA_PLAYBACK);
	backlog = catch_up(voice, false);
	if (backlog < 0)
		return backlog;
	if (backlog + count > MAX_DISTANCE)
		return -EAGAIN;
	for (size_t done = 0; done < count; done++) {
		struct frame *frame = ring_frame(voice->ring, voice->position++);

		frame->left = mix(frame->left, frames[done].left);
		frame->right = mix(frame->right, frames[done].right);
	}
	return count;
}

long voices_record(struct lacuna_session *session, struct frame *frames, size_t room)
{
	struct voice *voice;
	long count;

	guard(mutex)(&lock);
	voice = voice_of(session, LACUNA_CAPTURE);
	count = min_t(long, catch_up(voice, false), room);
	for (long done = 0; done < count; done++) {
		struct frame *frame = ring_frame(voice->ring, voice->position);

		frames[done] = *frame;
		if (!is_awaited(voice, voice->position++))
			*frame = (struct frame){};
	}
	return count;
}
