// SPDX-License-Identifier: GPL-2.0
/*
 * Chooses which private pages to evict. Under pressure a clock goes round the
 * chunks of the cgroup that is short of memory. Each visit unmaps a chunk, so
 * a page that has not faulted by the next visit is cold.
 */
#include <linux/list_lru.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/swap.h>

#include "store.h"

/*
 * Encrypting frees nothing until the kernel swaps the result, so reclaim's
 * requests take it only this far ahead. That also stops it in a cgroup that
 * may not swap.
 */
#define MAX_BACKLOG (SZ_8M >> PAGE_SHIFT)

static struct kmem_cache *stored_chunks;
static struct shrinker *shrinker;
static struct list_lru clock;
/* Pages that reclaim asked for. Light pressure adds up to a visit too. */
static atomic_long_t asked;

struct search {
	/* If not 0, takes only a chunk whose last visit is more than this long ago. */
	unsigned long older_than;
	struct lacuna_chunk *found;
};

/* The clock's time is how many pages the host has swapped out. */
static unsigned long now(void)
{
	return global_node_page_state(NR_VMSCAN_WRITE);
}

/* Returns whether the page may be freed, and counts those that need no ciphertext. */
static bool save(struct lacuna_chunk *chunk, unsigned int slot, struct page *page,
		 unsigned long *empty)
{
	if (memchr_inv(page_address(page), 0, PAGE_SIZE))
		return !lacuna_store_save(chunk, slot, page);
	++*empty;
	return true;
}

/* It comes back in small pages. */
static bool evict_huge(struct lacuna_chunk *chunk)
{
	unsigned long empty = 0;

	if (!bitmap_empty(chunk->used, LACUNA_CHUNK_PAGES) || !lacuna_is_unused(chunk->huge))
		return false;
	for (unsigned int slot = 0; slot < LACUNA_CHUNK_PAGES; slot++) {
		if (!save(chunk, slot, folio_page(chunk->huge, slot), &empty)) {
			lacuna_store_drop(chunk);
			return false;
		}
		cond_resched();
	}
	WRITE_ONCE(chunk->session->squeezed, true);
	lacuna_free_folio(&chunk->huge);
	mm_account_reclaimed_pages(empty);
	return true;
}

/* Returns whether none is left. */
static bool evict_small(struct lacuna_chunk *chunk)
{
	unsigned long empty = 0, left = 0;

	for (unsigned int slot = 0; chunk->small && slot < LACUNA_CHUNK_PAGES; slot++) {
		struct folio **place = &chunk->small[slot];

		if (!*place)
			continue;
		if (test_bit(slot, chunk->used) || !lacuna_is_unused(*place) ||
		    !save(chunk, slot, folio_page(*place, 0), &empty)) {
			left++;
			continue;
		}
		WRITE_ONCE(chunk->session->squeezed, true);
		lacuna_free_folio(place);
		cond_resched();
	}
	mm_account_reclaimed_pages(empty);
	return !left;
}

static void visit(struct lacuna_chunk *chunk, struct mem_cgroup *payer)
{
	/* The ciphertext is charged where the pages were, whoever is reclaiming. */
	struct mem_cgroup *own = set_active_memcg(payer);

	lacuna_unmap(chunk);
	if (chunk->huge ? evict_huge(chunk) : evict_small(chunk))
		list_lru_del_obj(&clock, &chunk->stored->in_clock);
	WRITE_ONCE(chunk->stored->visited_at, now());
	bitmap_zero(chunk->used, LACUNA_CHUNK_PAGES);
	set_active_memcg(own);
}

#if LINUX_SINCE(6, 13)
static enum lru_status try_to_lock(struct list_head *item, struct list_lru_one *list, void *result)
#else
static enum lru_status try_to_lock(struct list_head *item, struct list_lru_one *list,
				   spinlock_t *list_lock, void *result)
#endif
{
	struct lacuna_stored_chunk *stored = list_entry(item, typeof(*stored), in_clock);
	struct lacuna_session *session = stored->chunk->session;
	struct search *search = result;

	if (search->older_than && now() - READ_ONCE(stored->visited_at) <= search->older_than)
		return LRU_SKIP;
	if ((search->older_than || lacuna_store_backlog(session->store) < MAX_BACKLOG) &&
	    mutex_trylock(&stored->chunk->lock)) {
		lacuna_get(session);
		search->found = stored->chunk;
	}
	return LRU_ROTATE;
}

static bool visit_next(struct shrink_control *control, unsigned long older_than)
{
	struct search search = { .older_than = older_than };
	unsigned long one = 1;

	list_lru_walk_one(&clock, control->nid, control->memcg, try_to_lock, &search, &one);
	if (!search.found)
		return false;
	visit(search.found, control->memcg);
	mutex_unlock(&search.found->lock);
	lacuna_put(search.found->session);
	return true;
}

/*
 * With MGLRU, kswapd can swap a whole generation of other programs' pages
 * between two calls here. So the clock also goes round once for each quarter
 * of the swappable memory that the host has swapped.
 */
static void keep_up_with_host(struct shrink_control *control)
{
	unsigned long chunks = list_lru_shrink_count(&clock, control);
	unsigned long swappable = chunks * LACUNA_CHUNK_PAGES +
				  global_node_page_state(NR_INACTIVE_ANON) +
				  global_node_page_state(NR_ACTIVE_ANON);

	while (chunks-- && visit_next(control, swappable / 4 + 1))
		cond_resched();
}

static unsigned long scan(struct shrinker *unused, struct shrink_control *control)
{
	unsigned long before = atomic_long_fetch_add(control->nr_to_scan, &asked);

	if (current_is_kswapd())
		keep_up_with_host(control);
	if (before % LACUNA_CHUNK_PAGES + control->nr_to_scan >= LACUNA_CHUNK_PAGES)
		visit_next(control, 0);
	return 0;
}

static unsigned long count(struct shrinker *unused, struct shrink_control *control)
{
	/* drop_caches has no reclaim_state. Without __GFP_FS, shmem could deadlock. */
	if (!current->reclaim_state || !(control->gfp_mask & __GFP_FS) || get_nr_swap_pages() <= 0)
		return 0;
	return list_lru_shrink_count(&clock, control) * LACUNA_CHUNK_PAGES ?: SHRINK_EMPTY;
}

static int fill(struct lacuna_chunk *chunk, unsigned int slot, struct page *page)
{
	int error;

	if (!chunk->stored) {
		/* This also makes the cgroup's part of the list. */
		chunk->stored = kmem_cache_alloc_lru(stored_chunks, &clock,
						     GFP_KERNEL | __GFP_ZERO);
		if (!chunk->stored)
			return -ENOMEM;
		chunk->stored->chunk = chunk;
		INIT_LIST_HEAD(&chunk->stored->in_clock);
	}
	error = lacuna_store_load(chunk, slot, page);
	if (!error && list_empty(&chunk->stored->in_clock)) {
		chunk->stored->visited_at = now();
		list_lru_add_obj(&clock, &chunk->stored->in_clock);
	}
	return error;
}

static void forget(struct lacuna_chunk *chunk)
{
	list_lru_del_obj(&clock, &chunk->stored->in_clock);
	lacuna_store_drop(chunk);
	memzero_explicit(chunk->stored, sizeof(*chunk->stored));
	kmem_cache_free(stored_chunks, chunk->stored);
	chunk->stored = NULL;
}

static const struct lacuna_swap_ops operations = {
	.owner = THIS_MODULE,
	.open = lacuna_store_open,
	.fill = fill,
	.forget = forget,
	.close = lacuna_store_close,
};

static int __init lacuna_swap_init(void)
{
	stored_chunks = KMEM_CACHE(lacuna_stored_chunk, SLAB_ACCOUNT);
	shrinker = shrinker_alloc(SHRINKER_MEMCG_AWARE | SHRINKER_NUMA_AWARE, "lacuna-swap");
	if (!stored_chunks || !shrinker || list_lru_init_memcg(&clock, shrinker)) {
		shrinker_free(shrinker);
		kmem_cache_destroy(stored_chunks);
		return -ENOMEM;
	}
	shrinker->count_objects = count;
	shrinker->scan_objects = scan;
	/* Eviction takes two visits, so twice the usual pace keeps up with other memory. */
	shrinker->seeks = DEFAULT_SEEKS / 2;
	shrinker->batch = 16;
	shrinker_register(shrinker);
	lacuna_set_swap(&operations);
	return 0;
}
module_init(lacuna_swap_init);

static void __exit lacuna_swap_exit(void)
{
	lacuna_set_swap(NULL);
	shrinker_free(shrinker);
	list_lru_destroy(&clock);
	kmem_cache_destroy(stored_chunks);
}
module_exit(lacuna_swap_exit);

MODULE_DESCRIPTION("Swap for Lacuna's private memory, under each session's own key");
MODULE_LICENSE("GPL");
