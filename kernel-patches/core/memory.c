// SPDX-License-Identifier: GPL-2.0
/*
 * Private memory. Its pages are ordinary, so KVM and O_DIRECT can use them, but
 * they are on no LRU list and in no page cache, so nothing swaps, moves or
 * merges them.
 */
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "core.h"

static_assert(LACUNA_CHUNK_SIZE == PMD_SIZE);

static const struct address_space_operations never_written_back = {
	.dirty_folio = noop_dirty_folio,
};

void lacuna_prepare_memory(struct lacuna_session *session, struct inode *inode)
{
	ihold(inode);
	session->inode = inode;
	inode->i_mapping->a_ops = &never_written_back;
	i_size_write(inode, LACUNA_MAX_MEMORY);
	xa_init_flags(&session->chunks, XA_FLAGS_ACCOUNT);
}

bool lacuna_is_in_guest_area(const struct lacuna_range *range, u64 alignment)
{
	return range->offset >= LACUNA_GUEST_AREA && range->offset < LACUNA_MAX_MEMORY &&
	       range->length && range->length <= LACUNA_MAX_MEMORY - range->offset &&
	       IS_ALIGNED(range->offset | range->length, alignment);
}

struct lacuna_chunk *lacuna_find_chunk(struct lacuna_session *session, pgoff_t offset)
{
	unsigned long index = offset / LACUNA_CHUNK_PAGES;
	struct lacuna_chunk *chunk = xa_load(&session->chunks, index);

	if (chunk)
		return chunk;
	chunk = kzalloc(sizeof(*chunk), GFP_KERNEL_ACCOUNT);
	if (!chunk)
		return NULL;
	chunk->session = session;
	chunk->first = index * LACUNA_CHUNK_PAGES;
	mutex_init(&chunk->lock);
	if (xa_insert(&session->chunks, index, chunk, GFP_KERNEL_ACCOUNT))
		kfree(chunk);
	return xa_load(&session->chunks, index);
}

struct page *lacuna_own_page(struct lacuna_chunk *chunk, unsigned int slot)
{
	if (chunk->huge)
		return folio_page(chunk->huge, slot);
	return chunk->small && chunk->small[slot] ? folio_page(chunk->small[slot], 0) : NULL;
}

struct folio *lacuna_shared_page(struct lacuna_chunk *chunk, unsigned int slot)
{
	if (!chunk->frozen || test_bit(slot, chunk->diverged))
		return NULL;
	return chunk->frozen->pages[slot];
}

void lacuna_unmap(struct lacuna_chunk *chunk)
{
	unmap_mapping_pages(chunk->session->inode->i_mapping, chunk->first, LACUNA_CHUNK_PAGES,
			    true);
}
EXPORT_SYMBOL_GPL(lacuna_unmap);

void lacuna_free_folio(struct folio **place)
{
	struct folio *folio = *place;

	lacuna_clear_pages(folio_address(folio), folio_size(folio));
	folio->mapping = NULL;
	folio_put(folio);
	*place = NULL;
}
EXPORT_SYMBOL_GPL(lacuna_free_folio);

/* A device may still write to a pinned page, so that is zeroed now and again at last. */
static bool erase_folio(struct folio **place, bool is_first_round)
{
	if (*place && lacuna_is_unused(*place))
		lacuna_free_folio(place);
	if (*place && is_first_round)
		lacuna_clear_pages(folio_address(*place), folio_size(*place));
	return !*place;
}

void lacuna_withdraw(struct lacuna_chunk *chunk)
{
	for (unsigned int slot = 0; slot < LACUNA_CHUNK_PAGES; slot++) {
		struct page *page = lacuna_own_page(chunk, slot);

		if (page)
			folio_wait_locked(page_folio(page));
		if (test_bit(slot, chunk->shown))
			folio_wait_locked(chunk->frozen->pages[slot]);
	}
	lacuna_unmap(chunk);
	bitmap_zero(chunk->shown, LACUNA_CHUNK_PAGES);
}

/* Afterwards it reads as zeros. Returns whether all its own pages are freed. */
static bool erase_chunk(struct lacuna_chunk *chunk, bool is_first_round)
{
	bool done;

	if (chunk->stored)
		chunk->session->swap->forget(chunk);
	bitmap_zero(chunk->used, LACUNA_CHUNK_PAGES);
	bitmap_fill(chunk->diverged, LACUNA_CHUNK_PAGES);
	if (!chunk->huge && !chunk->small && bitmap_empty(chunk->shown, LACUNA_CHUNK_PAGES))
		return true;
	lacuna_withdraw(chunk);
	done = erase_folio(&chunk->huge, is_first_round);
	for (unsigned int slot = 0; chunk->small && slot < LACUNA_CHUNK_PAGES; slot++)
		done &= erase_folio(&chunk->small[slot], is_first_round);
	if (done) {
		kfree(chunk->small);
		chunk->small = NULL;
	}
	return done;
}

long lacuna_discard(struct lacuna_session *session, const struct lacuna_range __user *argument)
{
	struct lacuna_chunk *chunk;
	struct lacuna_range range;
	unsigned long index;

	if (copy_from_user(&range, argument, sizeof(range)))
		return -EFAULT;
	if (!lacuna_is_in_guest_area(&range, LACUNA_CHUNK_SIZE))
		return -EINVAL;
	xa_for_each_range(&session->chunks, index, chunk, range.offset / LACUNA_CHUNK_SIZE,
			  (range.offset + range.length) / LACUNA_CHUNK_SIZE - 1) {
		cond_resched();
		guard(mutex)(&chunk->lock);
		if (lacuna_has_ended(session))
			return -ESHUTDOWN;
		erase_chunk(chunk, true);
	}
	return 0;
}

static bool has_data(struct lacuna_chunk *chunk)
{
	if (!chunk)
		return false;
	guard(mutex)(&chunk->lock);
	return chunk->huge || chunk->small || chunk->stored || lacuna_shares_any(chunk);
}

loff_t lacuna_seek(struct file *file, loff_t offset, int whence)
{
	struct lacuna_session *session = file->private_data;
	unsigned long index = offset / LACUNA_CHUNK_SIZE;
	struct lacuna_chunk *chunk;

	if (offset < 0 || offset >= LACUNA_MAX_MEMORY)
		return -ENXIO;
	if (whence == SEEK_HOLE) {
		while (has_data(xa_load(&session->chunks, index)))
			index++;
		return max_t(loff_t, offset, index * LACUNA_CHUNK_SIZE);
	}
	if (whence != SEEK_DATA)
		return -EINVAL;
	xa_for_each_start(&session->chunks, index, chunk, offset / LACUNA_CHUNK_SIZE) {
		if (has_data(chunk))
			return max_t(loff_t, offset, index * LACUNA_CHUNK_SIZE);
		cond_resched();
	}
	return -ENXIO;
}

bool lacuna_erase_memory(struct lacuna_session *session)
{
	const struct lacuna_swap_ops *swap = session->swap;
	struct lacuna_chunk *chunk;
	unsigned long index;
	bool done = true;

	xa_for_each(&session->chunks, index, chunk) {
		scoped_guard(mutex, &chunk->lock)
			done &= erase_chunk(chunk, !session->eraser_rounds);
		cond_resched();
	}
	if (swap) {
		swap->close(session->store);
		WRITE_ONCE(session->swap, NULL);
		module_put(swap->owner);
	}
	return done;
}

void lacuna_free_chunks(struct lacuna_session *session)
{
	struct lacuna_chunk *chunk;
	unsigned long index;

	xa_for_each(&session->chunks, index, chunk)
		kfree_sensitive(chunk);
	xa_destroy(&session->chunks);
}
