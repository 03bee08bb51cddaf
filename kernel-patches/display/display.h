/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LACUNA_DISPLAY_H
#define LACUNA_DISPLAY_H

#include <linux/dma-buf.h>

#include "lacuna.h"
#include "lacuna_display_uapi.h"

/* A dma-buf that is zeroed when its session ends. */
struct scanout {
	struct list_head link;
	struct lacuna_session *session;
	struct dma_buf *buffer;
	/* The rest are only for a buffer of the display's driver. */
	struct file *card;
	struct dma_buf_attachment *pin;
	/* A buffer that cannot move stays mapped, so that zeroing it needs no memory. */
	struct iosys_map map;
};

/* export.c */
struct dma_buf *export_pages(size_t size);
void zero_exported(struct dma_buf *buffer);

/* adopt.c */
int adopt(struct scanout *scanout, const struct lacuna_adoption *order);
int zero_adopted(struct scanout *scanout);
/* Undoes as much of adopt as succeeded, but for the reference to the buffer. */
void end_adoption(struct scanout *scanout);

#endif
