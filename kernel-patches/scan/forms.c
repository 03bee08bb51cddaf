// SPDX-License-Identifier: GPL-2.0
/*
 * Decodes memory into numbers, and compares those with the markers. So the module
 * never holds a marker in a form that it seeks.
 */
#include <linux/input.h>
#include <linux/mm.h>
#include <linux/string.h>

#include "scan.h"

#define KEYS 10
#define KEYS_MASK GENMASK_ULL(4 * KEYS - 1, 0)

static const u8 key_codes[] = {
	KEY_E, KEY_R, KEY_T, KEY_U, KEY_I, KEY_O, KEY_P, KEY_S,
	KEY_D, KEY_F, KEY_G, KEY_H, KEY_J, KEY_K, KEY_L, KEY_C,
};

static int index_of(const void *alphabet, u8 byte)
{
	const void *found = memchr(alphabet, byte, 16);

	return found ? found - alphabet : -1;
}

/* Negative if the bytes are no symbol of that form. */
static __always_inline int symbol_at(enum lacuna_scan_form form, const u8 *at)
{
	const struct input_value *event = (const void *)at;

	switch (form) {
	case LACUNA_SCAN_TEXT:
		if (*at >= '0' && *at <= '9')
			return *at - '0';
		return *at >= 'a' && *at <= 'f' ? *at - 'a' + 10 : -1;
	case LACUNA_SCAN_LETTERS:
		return *at >= 'c' && *at <= 'u' ? index_of(LACUNA_SCAN_ALPHABET, *at) : -1;
	case LACUNA_SCAN_KEY_EVENTS:
		if (event->type != EV_KEY || event->value != 1 || event->code > U8_MAX)
			return -1;
		return index_of(key_codes, event->code);
	default:
		if (form == LACUNA_SCAN_OPAQUE_WORDS && at[3] < 0xc0)
			return -1;
		return at[1] == 0 || at[1] == 0xff ? at[1] & 1 : -1;
	}
}

static void count_value(struct scan *scan, u64 value, u64 mask)
{
	for (int index = 0; index < LACUNA_SCAN_MARKERS; index++)
		scan->request.counts[index] += !((scan->markers->values[index] ^ value) & mask);
}

/* A ring that has wrapped around starts at any of the keys. */
static void count_rotations(struct scan *scan, u64 value)
{
	for (int turn = 0; turn < KEYS; turn++) {
		value = (value & KEYS_MASK) >> 4 | (value & 0xf) << (4 * KEYS - 4);
		count_value(scan, value, KEYS_MASK);
	}
}

/* A marker is `symbols` units of `unit` bytes, each of which gives `bits` of its value. */
static __always_inline void count_form(struct scan *scan, enum lacuna_scan_form form,
				       size_t unit, unsigned int symbols, unsigned int bits)
{
	struct window window = scan->windows[form];
	const u8 *end = scan->page + PAGE_SIZE;
	size_t length = unit * symbols;

	if (!(scan->request.forms & BIT(form)))
		return;
	for (const u8 *at = scan->page; at < end; at += unit) {
		int symbol = symbol_at(form, at);
		u64 before = window.value;

		/* Other events lie between the presses. */
		if (symbol < 0 && form == LACUNA_SCAN_KEY_EVENTS)
			continue;
		if (symbol < 0) {
			window.run = 0;
			/* No marker fits between two such units. */
			while (at + length < end && symbol_at(form, at + length) < 0)
				at += length;
			continue;
		}
		window.value = before << bits | symbol;
		window.run = min(window.run + 1, symbols);
		if (window.run < symbols || window.value == before)
			continue;
		if (form == LACUNA_SCAN_KEY_EVENTS)
			count_rotations(scan, window.value);
		else
			count_value(scan, window.value, GENMASK_ULL(symbols * bits - 1, 0));
	}
	scan->windows[form] = window;
}

void count_in_page(struct scan *scan)
{
	count_form(scan, LACUNA_SCAN_TEXT, 1, 16, 4);
	count_form(scan, LACUNA_SCAN_WORDS, 4, 64, 1);
	count_form(scan, LACUNA_SCAN_OPAQUE_WORDS, 4, 64, 1);
	count_form(scan, LACUNA_SCAN_LETTERS, 1, KEYS, 4);
	count_form(scan, LACUNA_SCAN_KEY_EVENTS, sizeof(struct input_value), KEYS, 4);
}
