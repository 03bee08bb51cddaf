/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LACUNA_USB_H
#define LACUNA_USB_H

#include <linux/usb.h>

#include "lacuna.h"

#define ENDPOINTS 16

/* One interrupt-IN endpoint. */
struct reader {
	struct urb *urb;
	bool is_submitted;
	/* Set from the controller's interrupt. */
	bool has_report;
};

/* A device that a session has, for as long as a file is open. */
struct claim {
	struct list_head link;
	struct lacuna_session *session;
	struct usb_device *device;
	int configuration;
	bool accepts_capture;
	wait_queue_head_t waiters;

	/* Guards the rest. It follows the device's lock, and is never held across a page fault. */
	struct mutex lock;
	bool is_closed;
	struct reader readers[ENDPOINTS];
};

/* claims.c */
long claim_create(struct lacuna_session *session, const struct lacuna_new_claim __user *argument);
struct file *claim_file(struct lacuna_session *session, int descriptor);
void claims_erase(struct lacuna_session *session);
void claims_init(void);
void claims_exit(void);

/* readers.c */
bool is_captured(struct usb_device *device);
long reader_read(struct claim *claim, u8 number, struct lacuna_record *record, void *bytes);
void reader_cancel(struct claim *claim, u8 number);
void readers_close(struct claim *claim);

#endif
