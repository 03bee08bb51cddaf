// SPDX-License-Identifier: GPL-2.0
/* Each session's scan-out buffers: their ioctls, and their erasure. */
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "display.h"

/* It is never held while a driver is called, so a GPU that hangs delays only its own session. */
static DEFINE_MUTEX(scanouts_lock);
static LIST_HEAD(scanouts);

static void drop(struct scanout *scanout)
{
	end_adoption(scanout);
	dma_buf_put(scanout->buffer);
	kfree(scanout);
}

static int add(struct lacuna_session *session, struct scanout *new)
{
	struct scanout *scanout;
	unsigned int count = 0;

	guard(mutex)(&scanouts_lock);
	if (lacuna_has_ended(session))
		return -ESHUTDOWN;
	list_for_each_entry(scanout, &scanouts, link)
		count += scanout->session == session;
	if (count >= LACUNA_MAX_SCANOUTS)
		return -ENOSPC;
	new->session = session;
	list_add(&new->link, &scanouts);
	__module_get(THIS_MODULE);
	return 0;
}

/* It consumes the reference to the buffer. There is no order for one that was exported. */
static int give(struct lacuna_session *session, struct dma_buf *buffer,
		const struct lacuna_adoption *order)
{
	struct scanout *scanout = kzalloc(sizeof(*scanout), GFP_KERNEL_ACCOUNT);
	int error;

	if (!scanout) {
		dma_buf_put(buffer);
		return -ENOMEM;
	}
	scanout->buffer = buffer;
	error = order ? adopt(scanout, order) : 0;
	if (!error)
		error = add(session, scanout);
	if (error)
		drop(scanout);
	return error;
}

/* Takes one of the session's off the list: that of this buffer, or with NULL, any. */
static struct scanout *take(struct lacuna_session *session, struct dma_buf *buffer)
{
	struct scanout *scanout;

	guard(mutex)(&scanouts_lock);
	list_for_each_entry(scanout, &scanouts, link) {
		if (scanout->session == session && (!buffer || scanout->buffer == buffer)) {
			list_del(&scanout->link);
			return scanout;
		}
	}
	return NULL;
}

static int zero_and_drop(struct scanout *scanout)
{
	int error = 0;

	if (scanout->card)
		error = zero_adopted(scanout);
	else
		zero_exported(scanout->buffer);
	drop(scanout);
	/* The core holds this module for as long as its call lasts. */
	module_put(THIS_MODULE);
	return error;
}

static long export_scanout(struct lacuna_session *session, unsigned long size)
{
	struct dma_buf *buffer = export_pages(size);
	int result;

	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	get_dma_buf(buffer);
	result = give(session, buffer, NULL);
	if (!result)
		result = dma_buf_fd(buffer, O_CLOEXEC);
	if (result < 0)
		dma_buf_put(buffer);
	return result;
}

static long adopt_scanout(struct lacuna_session *session,
			  const struct lacuna_adoption __user *argument)
{
	struct lacuna_adoption order;
	struct dma_buf *buffer;

	if (copy_from_user(&order, argument, sizeof(order)))
		return -EFAULT;
	buffer = dma_buf_get(order.buffer);
	return IS_ERR(buffer) ? PTR_ERR(buffer) : give(session, buffer, &order);
}

static long release_scanout(struct lacuna_session *session, int descriptor)
{
	struct dma_buf *buffer = dma_buf_get(descriptor);
	struct scanout *scanout;

	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	scanout = take(session, buffer);
	dma_buf_put(buffer);
	return scanout ? zero_and_drop(scanout) : -ENOENT;
}

static long display_ioctl(struct lacuna_session *session, unsigned int command,
			  unsigned long argument)
{
	switch (command) {
	case LACUNA_EXPORT_SCANOUT:
		return export_scanout(session, argument);
	case LACUNA_ADOPT_SCANOUT:
		return adopt_scanout(session, (void __user *)argument);
	default:
		return release_scanout(session, argument);
	}
}

static void erase(struct lacuna_session *session)
{
	struct scanout *scanout;

	/* A thread that still lives could draw again. The eraser comes back once all are dead. */
	if (atomic_read(&session->living_members))
		return;
	while ((scanout = take(session, NULL))) {
		if (zero_and_drop(scanout))
			session->missed_something = true;
	}
}

static const struct lacuna_channel_ops operations = {
	.owner = THIS_MODULE,
	.ioctl = display_ioctl,
	.erase = erase,
};

static int __init lacuna_display_init(void)
{
	lacuna_set_channel(LACUNA_DISPLAY, &operations);
	return 0;
}
module_init(lacuna_display_init);

static void __exit lacuna_display_exit(void)
{
	lacuna_set_channel(LACUNA_DISPLAY, NULL);
}
module_exit(lacuna_display_exit);

#if LINUX_SINCE(6, 13)
MODULE_IMPORT_NS("DMA_BUF");
#else
MODULE_IMPORT_NS(DMA_BUF);
#endif
MODULE_DESCRIPTION("Zeroes the memory that a private session's picture is shown from");
MODULE_LICENSE("GPL");
