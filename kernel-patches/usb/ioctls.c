// SPDX-License-Identifier: GPL-2.0
/* The USB ioctls. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "usb.h"

static long read_report(struct claim *claim, struct lacuna_report *order,
			struct lacuna_report __user *argument)
{
	struct lacuna_record *record = &order->record;
	void *bytes;
	long count;

	if (!record->length || record->length > LACUNA_MAX_RECORD)
		return -EINVAL;
	bytes = kmalloc(record->length, GFP_KERNEL_ACCOUNT);
	if (!bytes)
		return -ENOMEM;
	count = reader_read(claim, order->endpoint, record, bytes);
	if (count > 0 && (copy_to_user(u64_to_user_ptr(record->address), bytes, count) ||
			  copy_to_user(argument, order, sizeof(*order))))
		count = -EFAULT;
	kfree_sensitive(bytes);
	return count;
}

static long usb_ioctl(struct lacuna_session *session, unsigned int command, unsigned long argument)
{
	struct lacuna_report order;
	struct file *file;
	long result = 0;

	if (command == LACUNA_BORROW_USB)
		return claim_create(session, (void __user *)argument);
	if (copy_from_user(&order, (void __user *)argument, sizeof(order)))
		return -EFAULT;
	if (order.endpoint >= ENDPOINTS)
		return -EINVAL;
	file = claim_file(session, order.claim);
	if (!file)
		return -EBADF;
	if (command == LACUNA_READ_REPORT)
		result = read_report(file->private_data, &order, (void __user *)argument);
	else
		reader_cancel(file->private_data, order.endpoint);
	fput(file);
	return result;
}

static const struct lacuna_channel_ops operations = {
	.owner = THIS_MODULE,
	.ioctl = usb_ioctl,
	.erase = claims_erase,
};

static int __init lacuna_usb_init(void)
{
	claims_init();
	lacuna_set_channel(LACUNA_USB, &operations);
	return 0;
}
module_init(lacuna_usb_init);

static void __exit lacuna_usb_exit(void)
{
	lacuna_set_channel(LACUNA_USB, NULL);
	claims_exit();
}
module_exit(lacuna_usb_exit);

MODULE_DESCRIPTION("Encrypts what a private session's USB keyboard and mouse report");
MODULE_LICENSE("GPL");
