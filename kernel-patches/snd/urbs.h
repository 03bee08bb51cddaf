/* SPDX-License-Identifier: GPL-2.0 */
/* The buffers of the URBs through which snd-usb-audio copies one ring's samples. */
#ifndef LACUNA_URBS_H
#define LACUNA_URBS_H

struct urb_buffers;

/* Notes the buffers that this task allocates, from now until urbs_found. */
struct urb_buffers *urbs_watch(void);
/* Returns whether it saw them all, and the driver still has them. */
bool urbs_found(struct urb_buffers *urbs);
/* The caller keeps the device from being disconnected meanwhile. */
void urbs_zero(struct urb_buffers *urbs);
/* It takes NULL too. */
void urbs_forget(struct urb_buffers *urbs);

#endif
