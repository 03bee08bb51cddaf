/* SPDX-License-Identifier: GPL-2.0 */
/* One direction of a sound card, as a ring of frames that its hardware runs around. */
#ifndef LACUNA_RING_H
#define LACUNA_RING_H

#include <linux/types.h>
#include <linux/workqueue.h>

#define RING_FRAMES 16384UL

struct path;
struct snd_pcm;
struct urb_buffers;

struct frame {
	s16 left, right;
};

struct ring {
	struct snd_pcm *pcm;
	/* SNDRV_PCM_STREAM_PLAYBACK or SNDRV_PCM_STREAM_CAPTURE. */
	int direction;
	struct file *file;
	struct snd_pcm_substream *substream;
	/* The hardware or its driver may already have taken this many frames past its position. */
	unsigned int fetched;
	/* NULL, unless the device is USB's. */
	struct urb_buffers *urbs;
	/* Counts the starts, each of which puts the hardware back at frame 0. */
	unsigned int run;
	struct work_struct closer;
};

int rings_init(void);
void rings_exit(void);

/*
 * Opens the device at node, with the caller's rights. After -EBUSY the caller
 * has those rights, and pcm and direction say which device it is. Any user of
 * the card can make this wait, for as long as they like.
 */
int ring_open(struct ring *ring, const struct path *node);
/* Stops and zeroes it now. It is closed and freed later, since that can wait too. */
void ring_free(struct ring *ring);
/* Waits until each ring that has been freed is closed. */
void rings_wait_until_closed(void);

bool ring_is_unplugged(struct ring *ring);
/* Starts it if it is not running, and returns the hardware's position. */
long ring_position(struct ring *ring);
/* Stops it, and zeroes it. */
void ring_stop(struct ring *ring);
/* Zeroes it, and its driver's copies. */
void ring_zero(struct ring *ring);
/* Positions keep counting, past the ring's end. */
struct frame *ring_frame(struct ring *ring, unsigned long position);

#endif
