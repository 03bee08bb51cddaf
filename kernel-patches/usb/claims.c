// SPDX-License-Identifier: GPL-2.0
/* A claim is a file. However it is closed, its device goes back to the host's drivers. */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/pm_runtime.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "usb.h"

/* It comes after a device's lock, and before a claim's. A device has one claim at most. */
static DEFINE_MUTEX(claims_lock);
static LIST_HEAD(claims);

static int configuration_of(struct usb_device *device)
{
	struct usb_host_config *config = READ_ONCE(device->actconfig);

	return config ? config->desc.bConfigurationValue : -1;
}

/* The reset undoes what the guest did, and takes the interfaces from usbfs. */
static void give_back(struct usb_device *device, int configuration)
{
	usb_lock_device(device);
	/* With usbfs's file closed it may sleep already, and would then refuse the reset. */
	pm_runtime_get_sync(&device->dev);
	if (device->state != USB_STATE_NOTATTACHED)
		usb_reset_device(device);
	for (int i = 0; device->actconfig && i < device->actconfig->desc.bNumInterfaces; i++)
		if (device_attach(&device->actconfig->interface[i]->dev) < 0)
			break;
	if (device->state != USB_STATE_NOTATTACHED && configuration_of(device) != configuration)
		usb_driver_set_configuration(device, configuration);
	pm_runtime_put_autosuspend(&device->dev);
	usb_unlock_device(device);
}

static int claim_release(struct inode *inode, struct file *file)
{
	struct claim *claim = file->private_data;

	readers_close(claim);
	give_back(claim->device, claim->configuration);
	scoped_guard(mutex, &claims_lock)
		list_del(&claim->link);
	usb_put_dev(claim->device);
	lacuna_put(claim->session);
	kfree(claim);
	return 0;
}

static __poll_t claim_poll(struct file *file, poll_table *table)
{
	struct claim *claim = file->private_data;

	poll_wait(file, &claim->waiters, table);
	for (int number = 0; number < ENDPOINTS; number++)
		if (READ_ONCE(claim->readers[number].has_report))
			return EPOLLIN;
	return 0;
}

static const struct file_operations claim_operations = {
	.owner = THIS_MODULE,
	.release = claim_release,
	.poll = claim_poll,
};

struct search {
	dev_t number;
	struct usb_device *found;
};

static int take_if_wanted(struct usb_device *device, void *data)
{
	struct search *search = data;

	if (device->dev.devt == search->number)
		search->found = usb_get_dev(device);
	return !!search->found;
}

/* Whoever may write to the device's node can already detach its drivers and read it. */
static struct usb_device *find_device(int descriptor)
{
	struct file *file = fget(descriptor);
	struct search search = {};
	int error = -EINVAL;

	if (!file)
		return ERR_PTR(-EBADF);
	search.number = file_inode(file)->i_rdev;
	if (S_ISCHR(file_inode(file)->i_mode) && MAJOR(search.number) == USB_DEVICE_MAJOR)
		error = file->f_mode & FMODE_WRITE ? file_permission(file, MAY_WRITE) : -EACCES;
	fput(file);
	if (error)
		return ERR_PTR(error);
	usb_for_each_dev(&search, take_if_wanted);
	return search.found ?: ERR_PTR(-ENODEV);
}

static struct file *open_claim(struct claim *claim)
{
	struct claim *other;
	struct file *file;

	guard(mutex)(&claims_lock);
	if (lacuna_has_ended(claim->session))
		return ERR_PTR(-ESHUTDOWN);
	if (claim->device->state == USB_STATE_NOTATTACHED)
		return ERR_PTR(-ENODEV);
	if (claim->device->descriptor.bDeviceClass == USB_CLASS_HUB)
		return ERR_PTR(-EINVAL);
	if (is_captured(claim->device) && !claim->accepts_capture)
		return ERR_PTR(-ESTALE);
	list_for_each_entry(other, &claims, link)
		if (other->device == claim->device)
			return ERR_PTR(-EBUSY);
	file = anon_inode_getfile("[lacuna-usb]", &claim_operations, claim, O_RDWR);
	if (!IS_ERR(file)) {
		lacuna_get(claim->session);
		list_add(&claim->link, &claims);
	}
	return file;
}

static struct file *borrow(struct lacuna_session *session, struct usb_device *device, u32 flags)
{
	struct claim *claim = kzalloc(sizeof(*claim), GFP_KERNEL_ACCOUNT);
	struct file *file;

	if (!claim)
		return ERR_PTR(-ENOMEM);
	claim->session = session;
	claim->device = device;
	claim->configuration = configuration_of(device);
	claim->accepts_capture = flags & LACUNA_EVEN_IF_CAPTURED;
	init_waitqueue_head(&claim->waiters);
	mutex_init(&claim->lock);
	file = open_claim(claim);
	if (IS_ERR(file))
		kfree(claim);
	return file;
}

long claim_create(struct lacuna_session *session, const struct lacuna_new_claim __user *argument)
{
	struct lacuna_new_claim order;
	struct usb_device *device;
	struct file *file;
	int result;

	if (copy_from_user(&order, argument, sizeof(order)))
		return -EFAULT;
	if (order.flags & ~LACUNA_EVEN_IF_CAPTURED)
		return -EINVAL;
	device = find_device(order.descriptor);
	if (IS_ERR(device))
		return PTR_ERR(device);
	result = get_unused_fd_flags(O_CLOEXEC);
	file = result < 0 ? ERR_PTR(result) : borrow(session, device, order.flags);
	if (!IS_ERR(file)) {
		fd_install(result, file);
		return result;
	}
	if (result >= 0)
		put_unused_fd(result);
	usb_put_dev(device);
	return PTR_ERR(file);
}

/* Returns the file with a reference, if it is a claim of this session's. */
struct file *claim_file(struct lacuna_session *session, int descriptor)
{
	struct file *file = fget(descriptor);

	if (!file)
		return NULL;
	if (file->f_op == &claim_operations &&
	    ((struct claim *)file->private_data)->session == session)
		return file;
	fput(file);
	return NULL;
}

static void close_matching(struct lacuna_session *session, struct usb_device *device)
{
	struct claim *claim;

	guard(mutex)(&claims_lock);
	list_for_each_entry(claim, &claims, link)
		if (claim->session == session || claim->device == device)
			readers_close(claim);
}

void claims_erase(struct lacuna_session *session)
{
	close_matching(session, NULL);
}

/* The buffers are the controller's, which may be about to go too. */
static int on_usb_event(struct notifier_block *block, unsigned long event, void *device)
{
	if (event == USB_DEVICE_REMOVE)
		close_matching(NULL, device);
	return NOTIFY_OK;
}

static struct notifier_block notifier = { .notifier_call = on_usb_event };

void claims_init(void)
{
	usb_register_notify(&notifier);
}

void claims_exit(void)
{
	usb_unregister_notify(&notifier);
}
