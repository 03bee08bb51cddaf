/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* The ioctls of a session that need lacuna_input, and give ENOPKG without it. */
#ifndef LACUNA_INPUT_UAPI_H
#define LACUNA_INPUT_UAPI_H

#include "lacuna_uapi.h"

/* Reasons why copies of a device's events could stay on the host. */
#define LACUNA_INPUT_LAST_REPORT 0x01 /* its driver or a stack can keep the last ones */
#define LACUNA_INPUT_RELAYED 0x02 /* Bluetooth, a program or an unknown driver carries them */
#define LACUNA_INPUT_READ_RAW 0x04 /* a program has its hidraw, hiddev or debugfs file */
#define LACUNA_INPUT_CAPTURED 0x08 /* usbmon captures its bus */
#define LACUNA_INPUT_LOGGED 0x10 /* i8042.debug is on */
#define LACUNA_INPUT_DOUBTS 0x1f
/* This one is no doubt, and cannot be accepted: a program has grabbed the device. */
#define LACUNA_INPUT_GRABBED 0x20

struct lacuna_input_axis {
	__s32 minimum;
	__s32 maximum;
	__s32 resolution;
};

/* A keyboard, mouse, touchpad, tablet or touch screen. The bitmaps are as evdev gives them. */
struct lacuna_input_device {
	__u32 number;
	__u32 doubts;
	__u16 bus;
	/* A program has made it through uinput. */
	__u16 is_virtual;
	__u8 name[80];
	__u8 properties[8];
	__u8 keys[96];
	__u8 relative[8];
	__u8 absolute[8];
	struct lacuna_input_axis axes[2];
};

/* Describes the first device whose number is at least that. Numbers start at 1. ENOENT: none. */
#define LACUNA_DESCRIBE_INPUT _IOWR(LACUNA_IO, 0x70, struct lacuna_input_device)

struct lacuna_new_reader {
	/* A descriptor of /dev/lacuna-input for a window's reader, or -1 for a terminal's. */
	__s32 node;
	/* It gets no device that has any other doubt. */
	__u32 accepted_doubts;
};

/*
 * Only members use those that follow. This returns the session's reader, a file
 * that polls readable while events wait. Its last close gives every device back.
 * EEXIST: the session has one. ENODEV, from the rest: it has none.
 */
#define LACUNA_OPEN_INPUT _IOW(LACUNA_IO, 0x71, struct lacuna_new_reader)

/*
 * Takes the descriptor of an evdev file, and gives a terminal's reader that
 * device until the file is revoked or the terminal changes. EOPNOTSUPP: it is
 * of no kind above. EBUSY: a reader has it. ENXIO: it is revoked or gone.
 *
 * If Ctrl+Alt+Fn is held on it for 2 seconds, the module switches terminals. If
 * that has not worked after 6, it kills the reader's process and its parent.
 */
#define LACUNA_ATTACH_INPUT _IO(LACUNA_IO, 0x72)

/*
 * A terminal's reader takes its devices, at once. A window's takes every device
 * once Left Ctrl and Left Alt are pressed and released alone on a real keyboard,
 * if no other reader then waits for that. EACCES: the caller may no longer open
 * the node.
 */
#define LACUNA_WANT_INPUT _IO(LACUNA_IO, 0x73)
/* Undoes both of the above. */
#define LACUNA_RELEASE_INPUT _IO(LACUNA_IO, 0x74)

/* As the input core has it, but without repeats and scan codes. */
struct lacuna_input_event {
	__u32 device;
	__u16 type;
	__u16 code;
	__s32 value;
};

/* The type of the module's own events, which have these codes. */
#define LACUNA_EV_READER 0x100

enum lacuna_reader_event {
	/* The device's events follow. Its first contact is in slot 0. */
	LACUNA_INPUT_TAKEN,
	LACUNA_INPUT_GONE,
	/* The host has the device. The value has the doubts that were not accepted. */
	LACUNA_INPUT_REFUSED,
	/* The rest name no device. The queue overflowed. */
	LACUNA_INPUT_DROPPED,
	/* A window's reader has the keyboard. */
	LACUNA_INPUT_HOLDING,
	/* The host has all devices, until LACUNA_WANT_INPUT. The value says why. */
	LACUNA_INPUT_LET_GO,
};

enum lacuna_let_go {
	LACUNA_LET_GO_ASKED,
	LACUNA_LET_GO_SYSRQ,
	/* An event has waited for 10 seconds. */
	LACUNA_LET_GO_UNREAD,
	/* The rest happen only to a window's reader. */
	LACUNA_LET_GO_CHORD,
	/* Ctrl+Alt+Fn, another terminal, a suspend, or lost access to the node. */
	LACUNA_LET_GO_SEAT,
	/* No event has come for 4 minutes. */
	LACUNA_LET_GO_IDLE,
	/* The keyboard of the chord is refused or gone. */
	LACUNA_LET_GO_KEYBOARD,
};

/* Seals as many whole events as wait and fit the record, and returns their length, or 0. */
#define LACUNA_READ_INPUT _IOWR(LACUNA_IO, 0x75, struct lacuna_record)

#endif
