// SPDX-License-Identifier: GPL-2.0
/* How a session comes by a base, makes one of its own pages, and leaves it. */
#include <linux/mm.h>
#include <linux/slab.h>

#include "core.h"

/* The kernel sets these as it unmaps a page that was used. */
#define SIGNS_OF_USE (LRU_REFS_MASK | BIT(PG_referenced) | BIT(PG_workingset))

static int attach(struct lacuna_session *session, struct lacuna_base *base)
{
	struct lacuna_frozen *frozen;
	unsigned long index;

	xa_for_each(lacuna_chunks_of(base), index, frozen) {
		struct lacuna_chunk *chunk = lacuna_find_chunk(session, index * LACUNA_CHUNK_PAGES);

		if (!chunk)
			return -ENOMEM;
		kref_get(&frozen->users);
		scoped_guard(mutex, &chunk->lock)
			chunk->frozen = frozen;
		cond_resched();
	}
	return 0;
}

long lacuna_adopt_base(struct lacuna_session *session, unsigned int descriptor)
{
	struct lacuna_base *base = lacuna_take_base(descriptor);
	int error;

	if (!base)
		return -EBADF;
	scoped_guard(mutex, &session->lock) {
		if (lacuna_has_ended(session)) {
			error = -ESHUTDOWN;
		} else if (session->base || session->guest_area_was_mapped) {
			error = -EEXIST;
		} else {
			swap(session->base, base);
			error = attach(session, session->base);
		}
	}
	lacuna_put_base(base);
	return error;
}

/* A page that something has pinned can still change, so the base gets a copy of that. */
static struct folio *freeze_page(struct folio **place)
{
	struct folio *folio = *place;

	if (lacuna_is_unused(folio)) {
		folio->mapping = NULL;
		*place = NULL;
		return folio;
	}
	folio = folio_alloc(GFP_USER | __GFP_ACCOUNT | __GFP_NOFAIL, 0);
	copy_page(folio_address(folio), folio_address(*place));
	return folio;
}

/* A public session has only small pages, and none of them in swap. */
static int freeze_chunk(struct lacuna_chunk *chunk)
{
	struct lacuna_frozen *frozen;

	if (bitmap_empty(chunk->diverged, LACUNA_CHUNK_PAGES))
		return 0;
	frozen = lacuna_make_frozen();
	if (!frozen)
		return -ENOMEM;
	lacuna_withdraw(chunk);
	for (unsigned int slot = 0; slot < LACUNA_CHUNK_PAGES; slot++) {
		struct folio *shared = lacuna_shared_page(chunk, slot);

		if (shared) {
			folio_get(shared);
			frozen->pages[slot] = shared;
		} else if (chunk->small && chunk->small[slot]) {
			frozen->pages[slot] = freeze_page(&chunk->small[slot]);
		}
		__assign_bit(slot, chunk->diverged, chunk->small && chunk->small[slot]);
	}
	if (bitmap_empty(chunk->diverged, LACUNA_CHUNK_PAGES)) {
		kfree(chunk->small);
		chunk->small = NULL;
	}
	lacuna_put_frozen(chunk->frozen);
	chunk->frozen = frozen;
	if (!memchr_inv(frozen->pages, 0, LACUNA_CHUNK_PAGES * sizeof(*frozen->pages))) {
		lacuna_put_frozen(frozen);
		chunk->frozen = NULL;
	}
	return 0;
}

static int freeze_into(struct lacuna_chunk *chunk, struct xarray *chunks)
{
	int error;

	guard(mutex)(&chunk->lock);
	error = lacuna_has_ended(chunk->session) ? -ESHUTDOWN : freeze_chunk(chunk);
	if (error || !chunk->frozen)
		return error;
	error = xa_insert(chunks, chunk->first / LACUNA_CHUNK_PAGES, chunk->frozen,
			  GFP_KERNEL_ACCOUNT);
	if (!error)
		kref_get(&chunk->frozen->users);
	return error;
}

long lacuna_freeze(struct lacuna_session *session)
{
	struct lacuna_chunk *chunk;
	struct lacuna_base *base;
	unsigned long index;

	if (!session->is_public)
		return -EPERM;
	base = lacuna_make_base(true);
	if (!base)
		return -ENOMEM;
	xa_for_each_start(&session->chunks, index, chunk, LACUNA_GUEST_AREA / LACUNA_CHUNK_SIZE) {
		int error = freeze_into(chunk, lacuna_chunks_of(base));

		if (error) {
			lacuna_put_base(base);
			return error;
		}
		cond_resched();
	}
	return lacuna_give_base(base);
}

/* The base may outlive the session, and must not show which of its pages that read. */
static void leave_chunk(struct lacuna_chunk *chunk)
{
	guard(mutex)(&chunk->lock);
	for (unsigned int slot = 0; chunk->frozen && slot < LACUNA_CHUNK_PAGES; slot++) {
		if (chunk->frozen->pages[slot])
			set_mask_bits(folio_flags(chunk->frozen->pages[slot], 0), SIGNS_OF_USE, 0);
	}
	lacuna_put_frozen(chunk->frozen);
	chunk->frozen = NULL;
}

void lacuna_leave_base(struct lacuna_session *session)
{
	struct lacuna_chunk *chunk;
	unsigned long index;

	guard(mutex)(&session->lock);
	xa_for_each(&session->chunks, index, chunk) {
		leave_chunk(chunk);
		cond_resched();
	}
	lacuna_put_base(session->base);
	session->base = NULL;
}
