// SPDX-License-Identifier: GPL-2.0
/*
 * Keeps a session's evicted pages, encrypted under a key of its own, in a shmem
 * file that nobody else can open. The kernel swaps that file as it would any.
 */
#include <linux/file.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>
#include <linux/slab.h>

#include "store.h"

#ifdef mk_vma_flags
#define UNRESERVED mk_vma_flags(VMA_NORESERVE_BIT)
#else
#define UNRESERVED VM_NORESERVE
#endif

/* Reclaim does not recurse, and may use the reserves: each page that it takes frees one. */
#define IN_RECLAIM (__GFP_NOWARN | __GFP_NORETRY)

struct lacuna_store {
	struct file *file;
	struct lacuna_context *context;
};

struct lacuna_store *lacuna_store_open(void)
{
	struct lacuna_store *store __free(kfree) = kzalloc(sizeof(*store), GFP_KERNEL_ACCOUNT);

	if (!store)
		return ERR_PTR(-ENOMEM);
	store->file = shmem_file_setup("lacuna-ciphertext", LACUNA_MAX_MEMORY, UNRESERVED);
	if (IS_ERR(store->file))
		return ERR_CAST(store->file);
	store->context = lacuna_context_create(NULL);
	if (IS_ERR(store->context)) {
		fput(store->file);
		return ERR_CAST(store->context);
	}
	return no_free_ptr(store);
}

void lacuna_store_close(struct lacuna_store *store)
{
	lacuna_context_destroy(store->context);
	fput(store->file);
	kfree(store);
}

unsigned long lacuna_store_backlog(struct lacuna_store *store)
{
	return READ_ONCE(store->file->f_mapping->nrpages);
}

static struct page *get_ciphertext(struct lacuna_chunk *chunk, unsigned int slot, gfp_t flags)
{
	return shmem_read_mapping_page_gfp(chunk->session->store->file->f_mapping,
					   chunk->first + slot, GFP_HIGHUSER_MOVABLE | flags);
}

static void drop_ciphertext(struct lacuna_chunk *chunk, unsigned int slot, unsigned int count)
{
	loff_t start = (loff_t)(chunk->first + slot) << PAGE_SHIFT;

	shmem_truncate_range(file_inode(chunk->session->store->file), start,
			     start + count * PAGE_SIZE - 1);
	bitmap_clear(chunk->stored->evicted, slot, count);
}

int lacuna_store_save(struct lacuna_chunk *chunk, unsigned int slot, struct page *page)
{
	struct lacuna_seal **seals = &chunk->stored->seals[slot / SEALS_PER_GROUP];
	struct page *ciphertext;
	int error;

	if (!*seals)
		*seals = kcalloc(SEALS_PER_GROUP, sizeof(**seals), GFP_KERNEL_ACCOUNT | IN_RECLAIM);
	if (!*seals)
		return -ENOMEM;
	ciphertext = get_ciphertext(chunk, slot, IN_RECLAIM);
	if (IS_ERR(ciphertext))
		return PTR_ERR(ciphertext);
	error = lacuna_seal(chunk->session->store->context, page_address(ciphertext),
			    page_address(page), PAGE_SIZE, *seals + slot % SEALS_PER_GROUP);
	if (!error) {
		set_page_dirty_lock(ciphertext);
		__set_bit(slot, chunk->stored->evicted);
	}
	put_page(ciphertext);
	return error;
}

int lacuna_store_load(struct lacuna_chunk *chunk, unsigned int slot, struct page *page)
{
	struct lacuna_seal *seals = chunk->stored->seals[slot / SEALS_PER_GROUP];
	struct page *ciphertext;
	int error;

	if (!test_bit(slot, chunk->stored->evicted))
		return 0;
	ciphertext = get_ciphertext(chunk, slot, 0);
	if (IS_ERR(ciphertext))
		return PTR_ERR(ciphertext);
	error = lacuna_open(chunk->session->store->context, page_address(page),
			    page_address(ciphertext), PAGE_SIZE, seals + slot % SEALS_PER_GROUP);
	put_page(ciphertext);
	if (!error)
		drop_ciphertext(chunk, slot, 1);
	return error;
}

void lacuna_store_drop(struct lacuna_chunk *chunk)
{
	struct lacuna_stored_chunk *stored = chunk->stored;

	if (!bitmap_empty(stored->evicted, LACUNA_CHUNK_PAGES))
		drop_ciphertext(chunk, 0, LACUNA_CHUNK_PAGES);
	for (size_t group = 0; group < ARRAY_SIZE(stored->seals); group++) {
		kfree_sensitive(stored->seals[group]);
		stored->seals[group] = NULL;
	}
}
