/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The ioctls of a session that need lacuna_display, and give ENOPKG without it.
 *
 * A scan-out buffer is a dma-buf that a display shows. Once a session has one,
 * the session's end zeroes it. ENOSPC: the session has too many.
 */
#ifndef LACUNA_DISPLAY_UAPI_H
#define LACUNA_DISPLAY_UAPI_H

#include "lacuna_uapi.h"

#define LACUNA_MAX_SCANOUTS 4
#define LACUNA_MAX_SCANOUT_SIZE 0x8000000ULL /* 128 MiB */

/*
 * Takes a size in whole pages, and returns the descriptor of a new dma-buf for a
 * display's driver to import. Its pages start as zeros, are write-combined, never
 * move or swap, and are charged to the caller's cgroup.
 */
#define LACUNA_EXPORT_SCANOUT _IO(LACUNA_IO, 0x60)

struct lacuna_adoption {
	/* A dma-buf that is open for writing. */
	__s32 buffer;
	/* The DRM file that shows it. Its last close then waits until it is zeroed. */
	__s32 card;
	__u32 flags;
};

/* Keeps the buffer where it is, or fails. A card with its own RAM may then not show it. */
#define LACUNA_PIN 0x1

/* Gives the session a buffer that the display's driver has allocated. */
#define LACUNA_ADOPT_SCANOUT _IOW(LACUNA_IO, 0x61, struct lacuna_adoption)

/* Takes the descriptor of either kind, zeroes it, and forgets it. ENOENT: it is not one. */
#define LACUNA_RELEASE_SCANOUT _IO(LACUNA_IO, 0x62)

#endif
