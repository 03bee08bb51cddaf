/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * /dev/lacuna-scan counts markers in RAM, for `lacuna verify --this-host`. Each
 * open file has random markers of its own, and no caller can choose one.
 */
#ifndef LACUNA_SCAN_UAPI_H
#define LACUNA_SCAN_UAPI_H

#include "lacuna_uapi.h"

#define LACUNA_SCAN_MARKERS 32

/* The forms that a marker's 64 bits take in memory, the highest bits first. */
enum lacuna_scan_form {
	/* 16 hexadecimal digits, in lower case. */
	LACUNA_SCAN_TEXT,
	/* 64 aligned words of four bytes, whose second byte is 0 or 0xff. */
	LACUNA_SCAN_WORDS,
	/* The same, where each word has its two highest bits set. */
	LACUNA_SCAN_OPAQUE_WORDS,
	/* The low 40 bits, as ten of LACUNA_SCAN_ALPHABET. */
	LACUNA_SCAN_LETTERS,
	/* The presses of those letters' keys, as evdev's ring has them. */
	LACUNA_SCAN_KEY_EVENTS,
	LACUNA_SCAN_FORMS,
};

#define LACUNA_SCAN_ALPHABET "ertuiopsdfghjklc"

struct lacuna_scan_markers {
	__u64 values[LACUNA_SCAN_MARKERS];
};

#define LACUNA_SCAN_GET_MARKERS _IOR(LACUNA_IO, 0x90, struct lacuna_scan_markers)

struct lacuna_scan_request {
	/* Physical addresses. What is not RAM, or is not mapped, is passed over. */
	__u64 start;
	__u64 end;
	/* A bit for each form. */
	__u64 forms;
	/* The copies of each marker in all those forms, which the module fills in. */
	__u64 counts[LACUNA_SCAN_MARKERS];
};

#define LACUNA_SCAN_COUNT _IOWR(LACUNA_IO, 0x91, struct lacuna_scan_request)

#endif
