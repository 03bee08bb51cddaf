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

/* At the end of each, ALSA zeroes what has been played, whatever the sessions do. */
#define PERIOD_FRAMES 512

static_assert(sizeof(struct frame) == LACUNA_SOUND_FRAME);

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
	_snd_pcm_hw_params_any(hardware);
	choose(hardware, SNDRV_PCM_HW_PARAM_ACCESS, (__force int)SNDRV_PCM_ACCESS_RW_INTERLEAVED);
	choose(hardware, SNDRV_PCM_HW_PARAM_FORMAT, (__force int)SNDRV_PCM_FORMAT_S16_LE);
	choose(hardware, SNDRV_PCM_HW_PARAM_CHANNELS, 2);
	choose(hardware, SNDRV_PCM_HW_PARAM_RATE, LACUNA_SOUND_RATE);
	choose(hardware, SNDRV_PCM_HW_PARAM_PERIOD_SIZE, PERIOD_FRAMES);
	choose(hardware, SNDRV_PCM_HW_PARAM_BUFFER_SIZE, RING_FRAMES);
	error = snd_pcm_kernel_ioctl(substream, SNDRV_PCM_IOCTL_HW_PARAMS, hardware);
	if (error)
		return error;
	if (!substream->runtime->dma_area ||
	    substream->runtime->dma_bytes < RING_FRAMES * sizeof(struct frame))
		return -EOPNOTSUPP;

	software.start_threshold = substream->runtime->boundary;
	software.stop_threshold = substream->runtime->boundary;
	software.silence_size = substream->runtime->boundary;
	return snd_pcm_kernel_ioctl(substream, SNDRV_PCM_IOCTL_SW_PARAMS, &software);
}

static int open_pcm(struct ring *ring, const struct path *node)
{
	int error = -ENODEV;

	/* Other drivers may copy the samples onwards, as USB's does. */
	if (strcmp(ring->pcm->card->driver, "HDA-Intel"))
		return -EOPNOTSUPP;
	ring->file = file_open_root(node, "", O_RDWR | O_NONBLOCK, 0);
	if (IS_ERR(ring->file))
		return ring->pcm->card->shutdown ? -ENODEV : PTR_ERR(ring->file);
	/* Otherwise the node's number may have gone to another kind of device meanwhile. */
	if (!ring->pcm->card->shutdown) {
		ring->substream = ((struct snd_pcm_file *)ring->file->private_data)->substream;
		error = configure(ring->substream);
	}
	if (error)
		__fput_sync(ring->file);
	return error;
}

int ring_open(struct ring *ring, const struct path *node)
{
	int error;

	ring->pcm = find_pcm(d_inode(node->dentry), &ring->direction);
	if (!ring->pcm)
		return -EINVAL;
	error = open_pcm(ring, node);
	snd_card_unref(ring->pcm->card);
	return error;
}

/* The buffer lasts until this, even if the card is gone. */
void ring_close(struct ring *ring)
{
	ring_stop(ring);
	__fput_sync(ring->file);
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
		return ring->pcm->card->shutdown ? -ENODEV : error;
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
}

struct frame *ring_frame(struct ring *ring, unsigned long position)
{
	return (struct frame *)ring->substream->runtime->dma_area + position % RING_FRAMES;
}
