// SPDX-License-Identifier: GPL-2.0
/* A buffer that a display's driver has allocated, since that driver shows no foreign pages. */
#include <drm/drm_device.h>
#include <drm/drm_file.h>
#include <drm/drm_ioctl.h>
#include <linux/dma-resv.h>
#include <linux/file.h>

#include "display.h"

#define GPU_PATIENCE (2 * HZ)

/* A pinned buffer never moves. */
static void on_move(struct dma_buf_attachment *attachment)
{
}

/* The callback goes by its place, since Linux 7 has renamed it from move_notify. */
static const struct dma_buf_attach_ops importer_operations = { .allow_peer2peer = false, on_move };

/* Returns NULL unless it is a DRM file. */
static struct device *device_of(struct file *card)
{
	struct inode *inode = file_inode(card);
	struct drm_file *client = card->private_data;

	if (!S_ISCHR(inode->i_mode) || imajor(inode) != DRM_MAJOR || !client)
		return NULL;
	return client->minor->dev->dev;
}

/* A driver without a pin operation pins whatever is attached. Neither way maps it for DMA. */
static struct dma_buf_attachment *pin(struct dma_buf *buffer, struct device *device)
{
	struct dma_buf_attachment *attachment;
	int error;

	if (!buffer->ops->pin)
		return dma_buf_attach(buffer, device);
	attachment = dma_buf_dynamic_attach(buffer, device, &importer_operations, NULL);
	if (IS_ERR(attachment))
		return attachment;
	dma_resv_lock(buffer->resv, NULL);
	error = dma_buf_pin(attachment);
	dma_resv_unlock(buffer->resv);
	if (!error)
		return attachment;
	dma_buf_detach(buffer, attachment);
	return ERR_PTR(error);
}

int zero_adopted(struct scanout *scanout)
{
	struct dma_buf *buffer = scanout->buffer;
	struct iosys_map map;
	int error;

	/* The lock keeps the buffer in its place, and the wait lets a move finish. */
	dma_resv_lock(buffer->resv, NULL);
	dma_resv_wait_timeout(buffer->resv, DMA_RESV_USAGE_KERNEL, false, GPU_PATIENCE);
	error = dma_buf_vmap(buffer, &map);
	if (!error) {
		iosys_map_memset(&map, 0, 0, buffer->size);
		/* Drains the processor's write-combining buffers. */
		wmb();
		dma_buf_vunmap(buffer, &map);
	}
	dma_resv_unlock(buffer->resv);
	return error;
}

int adopt(struct scanout *scanout, const struct lacuna_adoption *order)
{
	struct dma_buf *buffer = scanout->buffer;
	struct dma_buf_attachment *attachment;
	struct device *device;

	/* Whoever may write to the buffer can already zero it. */
	if (!(buffer->file->f_mode & FMODE_WRITE))
		return -EACCES;
	if (order->flags & ~LACUNA_PIN || buffer->size > LACUNA_MAX_SCANOUT_SIZE)
		return -EINVAL;
	if (!buffer->ops->vmap)
		return -EOPNOTSUPP;
	scanout->card = fget(order->card);
	device = scanout->card ? device_of(scanout->card) : NULL;
	if (!device)
		return -EBADF;
	/* Zeroing it now shows that it can be done. */
	if (!(order->flags & LACUNA_PIN))
		return zero_adopted(scanout);
	attachment = pin(buffer, device);
	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	scanout->pin = attachment;
	return dma_buf_vmap_unlocked(buffer, &scanout->map);
}

void end_adoption(struct scanout *scanout)
{
	struct dma_buf *buffer = scanout->buffer;

	if (iosys_map_is_set(&scanout->map))
		dma_buf_vunmap_unlocked(buffer, &scanout->map);
	if (scanout->pin && buffer->ops->pin) {
		dma_resv_lock(buffer->resv, NULL);
		dma_buf_unpin(scanout->pin);
		dma_resv_unlock(buffer->resv);
	}
	if (scanout->pin)
		dma_buf_detach(buffer, scanout->pin);
	if (scanout->card)
		fput(scanout->card);
}
