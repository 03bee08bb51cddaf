// SPDX-License-Identifier: GPL-2.0
/*
 * Reads interrupt-IN endpoints in place of usbfs. A report waits in the buffer
 * that the controller wrote, until a member's thread seals it. That buffer is
 * coherent, so no bounce buffer gets a copy.
 */
#include "usb.h"

/* usbmon copies each transfer as it ends. */
bool is_captured(struct usb_device *device)
{
#if IS_ENABLED(CONFIG_USB_MON)
	return READ_ONCE(device->bus->monitored);
#else
	return false;
#endif
}

static void on_completion(struct urb *urb)
{
	struct claim *claim = urb->context;

	/* Pairs with the acquire in reader_read. */
	smp_store_release(&claim->readers[usb_pipeendpoint(urb->pipe)].has_report, true);
	wake_up_interruptible(&claim->waiters);
}

static void clear(struct reader *reader)
{
	if (!reader->urb)
		return;
	/* For a transfer that has ended, this waits until its completion has returned. */
	usb_kill_urb(reader->urb);
	memzero_explicit(reader->urb->transfer_buffer, LACUNA_MAX_RECORD);
	reader->urb->actual_length = 0;
	reader->is_submitted = false;
	WRITE_ONCE(reader->has_report, false);
}

static int allocate(struct usb_device *device, struct reader *reader)
{
	struct urb *urb = usb_alloc_urb(0, GFP_KERNEL_ACCOUNT);

	if (urb)
		urb->transfer_buffer = usb_alloc_coherent(device, LACUNA_MAX_RECORD, GFP_KERNEL,
							  &urb->transfer_dma);
	if (!urb || !urb->transfer_buffer) {
		usb_free_urb(urb);
		return -ENOMEM;
	}
	urb->transfer_flags = URB_NO_TRANSFER_DMA_MAP;
	reader->urb = urb;
	return 0;
}

/* The host's own driver can get an interface back, as when the device is reset on a resume. */
static struct usb_host_endpoint *find_endpoint(struct usb_device *device, u8 number)
{
	struct usb_host_config *config = device->actconfig;

	for (int i = 0; config && i < config->desc.bNumInterfaces; i++) {
		struct usb_host_interface *setting = config->interface[i]->cur_altsetting;
		struct device_driver *driver = config->interface[i]->dev.driver;

		for (int j = 0; j < setting->desc.bNumEndpoints; j++) {
			struct usb_host_endpoint *endpoint = &setting->endpoint[j];

			if (usb_endpoint_is_int_in(&endpoint->desc) &&
			    usb_endpoint_num(&endpoint->desc) == number)
				return driver && !strcmp(driver->name, "usbfs") ? endpoint :
										  ERR_PTR(-EBUSY);
		}
	}
	return ERR_PTR(-ENOENT);
}

static int submit(struct claim *claim, u8 number, u32 length)
{
	struct reader *reader = &claim->readers[number];
	struct usb_device *device = claim->device;
	struct usb_host_endpoint *endpoint = find_endpoint(device, number);
	int error = PTR_ERR_OR_ZERO(endpoint);

	if (!error && !reader->urb)
		error = allocate(device, reader);
	if (error)
		return error;
	usb_fill_int_urb(reader->urb, device, usb_rcvintpipe(device, number),
			 reader->urb->transfer_buffer, length, on_completion, claim,
			 endpoint->desc.bInterval);
	error = usb_submit_urb(reader->urb, GFP_KERNEL);
	reader->is_submitted = !error;
	return error ?: -EINPROGRESS;
}

static long seal(struct claim *claim, struct urb *urb, struct lacuna_record *record, void *bytes)
{
	if (urb->status == -EPIPE || urb->status == -EOVERFLOW)
		return urb->status;
	if (urb->status)
		return -EIO;
	if (urb->actual_length > record->length)
		return -EOVERFLOW;
	record->length = urb->actual_length;
	if (!record->length)
		return 0;
	memcpy(bytes, urb->transfer_buffer, record->length);
	return lacuna_apply(claim->session, LACUNA_SEALS, record, bytes) ?: (long)record->length;
}

static long read_locked(struct claim *claim, u8 number, struct lacuna_record *record, void *bytes)
{
	struct reader *reader = &claim->readers[number];
	long result;

	guard(mutex)(&claim->lock);
	if (claim->is_closed)
		return -ENODEV;
	if (is_captured(claim->device) && !claim->accepts_capture)
		return -ESTALE;
	if (!reader->is_submitted)
		return submit(claim, number, record->length);
	/* Pairs with the release in on_completion. */
	if (!smp_load_acquire(&reader->has_report))
		return -EINPROGRESS;
	result = seal(claim, reader->urb, record, bytes);
	clear(reader);
	return result;
}

/* `bytes` has the record's length, and gets the sealed report. */
long reader_read(struct claim *claim, u8 number, struct lacuna_record *record, void *bytes)
{
	long result = usb_lock_device_interruptible(claim->device);

	if (result)
		return result;
	result = read_locked(claim, number, record, bytes);
	usb_unlock_device(claim->device);
	return result;
}

void reader_cancel(struct claim *claim, u8 number)
{
	guard(mutex)(&claim->lock);
	clear(&claim->readers[number]);
}

void readers_close(struct claim *claim)
{
	guard(mutex)(&claim->lock);
	claim->is_closed = true;
	for (int index = 0; index < ENDPOINTS; index++) {
		struct reader *reader = &claim->readers[index];

		if (!reader->urb)
			continue;
		clear(reader);
		usb_free_coherent(claim->device, LACUNA_MAX_RECORD, reader->urb->transfer_buffer,
				  reader->urb->transfer_dma);
		usb_free_urb(reader->urb);
		reader->urb = NULL;
	}
}
