// SPDX-License-Identifier: GPL-2.0
/* Opens a free substream of a sound card, as a program would, and lets it run freely. */
#include <linux/file.h>
#include <linux/fs.h>
#include <linux/slab.h>
#include <sound/core.h>
#include <sound/minors.h>
#include <sound/pcm.h>
#include <sound/pcm_params.h>

#include "lacuna.h"
#include "ring.h"
#include "urbs.h"

/* At the end of each, ALSA zeroes what has been played, whatever the sessions do. */
#define PERIOD_FRAMES 512
/* An HD Audio controller reads ahead as far as its FIFO holds. */
#define FIFO_FRAMES 48
/* A URB holds up to 6 ms, and SOF's DSP takes up to 5 ms at once. */
#define BURST_FRAMES 384

static_assert(sizeof(struct frame) == LACUNA_SOUND_FRAME);

static struct workqueue_struct *closers;

int rings_init(void)
{
	closers = alloc_workqueue("lacuna_snd", WQ_UNBOUND, 0);
	return closers ? 0 : -ENOMEM;
}

void rings_exit(void)
{
	destroy_workqueue(closers);
}

void rings_wait_until_closed(void)
{
	flush_workqueue(closers);
}

/* Returns it with a reference to its card. */
static struct snd_pcm *find_pcm(const struct inode *inode, int *direction)
{
	struct snd_pcm *pcm;

	if (!S_ISCHR(inode->i_mode) || imajor(inode) != CONFIG_SND_MAJOR)
		return NULL;
	pcm = snd_lookup_minor_data(iminor(inode), SNDRV_DEVICE_TYPE_PCM_PLAYBACK);
	*direction = pcm ? SNDRV_PCM_STREAM_PLAYBACK : SNDRV_PCM_STREAM_CAPTURE;
	return pcm ?: snd_lookup_minor_data(iminor(inode), SNDRV_DEVICE_TYPE_PCM_CAPTURE);
}

static void choose(struct snd_pcm_hw_params *hardware, int parameter, unsigned int value)
{
	if (hw_is_mask(parameter)) {
		snd_mask_leave(hw_param_mask(hardware, parameter), value);
	} else {
		hw_param_interval(hardware, parameter)->min = value;
		hw_param_interval(hardware, parameter)->max = value;
	}
}

static int configure(struct snd_pcm_substream *substream)
{
	struct snd_pcm_hw_params *hardware __free(kfree) = kmalloc(sizeof(*hardware), GFP_KERNEL);
	struct snd_pcm_sw_params software = { .avail_min = 1, .period_step = 1 };
	int error;

	if (!hardware)
		return -ENOMEM;
	/* Such hardware stops at the last frame that a program has written. */
	if (substream->runtime->hw.info & SNDRV_PCM_INFO_NO_REWINDS)
		return -EOPNOTSUPP;
	_snd_pcm_hw_params_any(hardware);
	choose(hardware, SNDRV_PCM_HW_PARAM_ACCESS, (__force int)SNDRV_PCM_ACCESS_RW_INTERLEAVED);
	choose(hardware, SNDRV_PCM_HW_PARAM_FORMAT, (__force int)SNDRV_PCM_FORMAT_S16_LE);
	choose(hardware, SNDRV_PCM_HW_PARAM_CHANNELS, 2);
	choose(hardware, SNDRV_PCM_HW_PARAM_RATE, LACUNA_SOUND_RATE);
	choose(hardware, SNDRV_PCM_HW_PARAM_PERIOD_SIZE, PERIOD_FRAMES);
	choose(hardware, SNDRV_PCM_HW_PARAM_BUFFER_SIZE, RING_FRAMES);
	error = snd_pcm_kernel_ioctl(substream, SNDRV_PCM_IOCTL_HW_PARAMS, hardware);
	if (error)
		return error == -EINVAL ? -EOPNOTSUPP : error;
	software.start_threshold = substream->runtime->boundary;
	software.stop_threshold = substream->runtime->boundary;
	software.silence_size = substream->runtime->boundary;
	return snd_pcm_kernel_ioctl(substream, SNDRV_PCM_IOCTL_SW_PARAMS, &software);
}

/*
 * A program can join an open substream with O_APPEND. While that counts as
 * mapped, ALSA lets nobody free its buffer, resize it or make it mappable.
 */
static int freeze(struct snd_pcm_substream *substream)
{
	struct snd_pcm_runtime *runtime = substream->runtime;
	int error = -EAGAIN;

	if (atomic_inc_return(&substream->mmap_count) == 1 &&
	    READ_ONCE(substream->ref_count) == 1) {
		/* One that has come and gone made its changes before this. */
		smp_rmb();
		if (runtime->access == SNDRV_PCM_ACCESS_RW_INTERLEAVED && runtime->dma_area &&
		    runtime->dma_bytes >= RING_FRAMES * sizeof(struct frame))
			return 0;
		error = -EOPNOTSUPP;
	}
	atomic_dec(&substream->mmap_count);
	return error;
}

static int set_up(struct ring *ring)
{
	return configure(ring->substream) ?: freeze(ring->substream);
}

/* The driver allocates its URBs as the substream is configured, and never once it is frozen. */
static int set_up_usb(struct ring *ring)
{
	struct urb_buffers *urbs = urbs_watch();
	int error;

	if (IS_ERR(urbs))
		return PTR_ERR(urbs);
	error = set_up(ring);
	if (!urbs_found(urbs) && !error) {
		atomic_dec(&ring->substream->mmap_count);
		error = -EOPNOTSUPP;
	}
	if (error)
		urbs_forget(urbs);
	else
		ring->urbs = urbs;
	return error;
}

static int open_pcm(struct ring *ring, struct snd_card *card, const struct path *node)
{
	bool is_hda = !strcmp(card->driver, "HDA-Intel");
	bool is_usb = !strcmp(card->driver, "USB-Audio");
	bool is_sof = strstarts(card->driver, "sof-") || !strcmp(card->driver, "SOF");
	int error = -ENODEV;

	/* Other drivers may copy the samples to where nothing erases them. */
	if (!is_hda && !is_usb && !is_sof)
		return -EOPNOTSUPP;
	ring->fetched = is_hda ? FIFO_FRAMES : BURST_FRAMES;
	ring->file = file_open_root(node, "", O_RDWR | O_NONBLOCK, 0);
	if (IS_ERR(ring->file))
		return card->shutdown ? -ENODEV : PTR_ERR(ring->file);
	/* Otherwise the node's number may have gone to another kind of device meanwhile. */
	if (!card->shutdown) {
		ring->substream = ((struct snd_pcm_file *)ring->file->private_data)->substream;
		error = is_usb ? set_up_usb(ring) : set_up(ring);
	}
	if (error)
		__fput_sync(ring->file);
	return error;
}

int ring_open(struct ring *ring, const struct path *node)
{
	struct snd_card *card;
	int error;

	rings_wait_until_closed();
	ring->pcm = find_pcm(d_inode(node->dentry), &ring->direction);
	if (!ring->pcm)
		return -EINVAL;
	card = ring->pcm->card;
	error = open_pcm(ring, card, node);
	snd_card_unref(card);
	return error;
}

static void close_ring(struct work_struct *work)
{
	struct ring *ring = container_of(work, struct ring, closer);

	if (ring->urbs) {
		/* This waits for the last URBs, which a microphone may still have been filling. */
		snd_pcm_kernel_ioctl(ring->substream, SNDRV_PCM_IOCTL_PREPARE, NULL);
		ring_stop(ring);
	}
	atomic_dec(&ring->substream->mmap_count);
	__fput_sync(ring->file);
	urbs_forget(ring->urbs);
	kfree(ring);
}

/* The buffer lasts until it is closed, even if the card is gone. */
void ring_free(struct ring *ring)
{
	ring_stop(ring);
	INIT_WORK(&ring->closer, close_ring);
	queue_work(closers, &ring->closer);
}

bool ring_is_unplugged(struct ring *ring)
{
	return READ_ONCE(ring->substream->runtime->state) == SNDRV_PCM_STATE_DISCONNECTED;
}

long ring_position(struct ring *ring)
{
	struct snd_pcm_substream *substream = ring->substream;
	snd_pcm_sframes_t delay;
	int error = 0;

	/* It also stops when the host suspends. */
	if (READ_ONCE(substream->runtime->state) != SNDRV_PCM_STATE_RUNNING) {
		ring->run++;
		error = snd_pcm_kernel_ioctl(substream, SNDRV_PCM_IOCTL_PREPARE, NULL) ?:
			snd_pcm_kernel_ioctl(substream, SNDRV_PCM_IOCTL_START, NULL);
	}
	/* This asks the hardware. */
	error = error ?: snd_pcm_kernel_ioctl(substream, SNDRV_PCM_IOCTL_DELAY, &delay);
	if (error)
		return ring_is_unplugged(ring) ? -ENODEV : error;
	return READ_ONCE(substream->runtime->status->hw_ptr);
}

void ring_stop(struct ring *ring)
{
	snd_pcm_kernel_ioctl(ring->substream, SNDRV_PCM_IOCTL_DROP, NULL);
	ring_zero(ring);
}

void ring_zero(struct ring *ring)
{
	memzero_explicit(ring_frame(ring, 0), RING_FRAMES * sizeof(struct frame));
	if (!ring->urbs)
		return;
	/* The driver copies under a spinlock, so a copy that had begun is over after this. */
	synchronize_rcu_expedited();
	/* ALSA marks a disconnection under this lock, before the driver frees the buffers. */
	guard(pcm_stream_lock_irq)(ring->substream);
	if (!ring_is_unplugged(ring))
		urbs_zero(ring->urbs);
}

struct frame *ring_frame(struct ring *ring, unsigned long position)
{
	return (struct frame *)ring->substream->runtime->dma_area + position % RING_FRAMES;
}
