/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LACUNA_SCAN_H
#define LACUNA_SCAN_H

#include "lacuna_scan_uapi.h"

/* The last symbols of one form that were read, and how many of them came in a row. */
struct window {
	u64 value;
	unsigned int run;
};

struct scan {
	struct lacuna_scan_request request;
	const struct lacuna_scan_markers *markers;
	struct window windows[LACUNA_SCAN_FORMS];
	/* A copy of the page that is being searched. */
	u8 *page;
};

void count_in_page(struct scan *scan);

#endif
