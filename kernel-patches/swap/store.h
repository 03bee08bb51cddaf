/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LACUNA_STORE_H
#define LACUNA_STORE_H

#include "lacuna.h"

/* Seals are allocated during reclaim, so in groups of less than a page. */
#define SEALS_PER_GROUP 128

/* The chunk's lock guards it. */
struct lacuna_stored_chunk {
	struct lacuna_chunk *chunk;
	/* Listed while the chunk has a page in RAM. */
	struct list_head in_clock;
	unsigned long visited_at;
	DECLARE_BITMAP(evicted, LACUNA_CHUNK_PAGES);
	/* They never leave the kernel, so an old or misplaced page fails too. */
	struct lacuna_seal *seals[LACUNA_CHUNK_PAGES / SEALS_PER_GROUP];
};

struct lacuna_store *lacuna_store_open(void);
void lacuna_store_close(struct lacuna_store *store);
/* How many of its pages of ciphertext the kernel has not yet swapped. */
unsigned long lacuna_store_backlog(struct lacuna_store *store);

int lacuna_store_save(struct lacuna_chunk *chunk, unsigned int slot, struct page *page);
int lacuna_store_load(struct lacuna_chunk *chunk, unsigned int slot, struct page *page);
void lacuna_store_drop(struct lacuna_chunk *chunk);

#endif
