// SPDX-License-Identifier: GPL-2.0
/*
 * Private memory. Its pages are ordinary, so KVM and O_DIRECT can use them, but
 * they are on no LRU list and in no page cache, so nothing swaps, moves or
 * merges them.
 */
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "core.h"

#define GFP_PRIVATE (GFP_USER | __GFP_ACCOUNT | __GFP_ZERO | __GFP_NOWARN)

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

static struct lacuna_chunk *find_chunk(struct lacuna_session *session, pgoff_t offset)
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

static bool suits_huge_page(struct lacuna_chunk *chunk, struct vm_fault *fault)
{
	struct vm_area_struct *vma = fault->vma;
	unsigned long start = fault->address & PMD_MASK;

	return IS_ENABLED(CONFIG_TRANSPARENT_HUGEPAGE) && !(vma->vm_flags & VM_NOHUGEPAGE) &&
	       !chunk->small && !READ_ONCE(chunk->session->squeezed) &&
	       start >= vma->vm_start && start + PMD_SIZE <= vma->vm_end &&
	       fault->pgoff - chunk->first == (fault->address - start) >> PAGE_SHIFT;
}

static int populate(struct lacuna_chunk *chunk, unsigned int slot, struct vm_fault *fault)
{
	struct lacuna_session *session = chunk->session;
	struct folio **place = &chunk->huge;
	int error = 0;

	if (suits_huge_page(chunk, fault))
		*place = folio_alloc(GFP_PRIVATE | __GFP_NORETRY | __GFP_NOMEMALLOC,
				     LACUNA_CHUNK_ORDER);
	if (!*place) {
		if (!chunk->small)
			chunk->small = kcalloc(LACUNA_CHUNK_PAGES, sizeof(*chunk->small),
					       GFP_KERNEL_ACCOUNT);
		if (!chunk->small)
			return -ENOMEM;
		place = &chunk->small[slot];
		*place = folio_alloc(GFP_PRIVATE, 0);
		if (!*place)
			return -ENOMEM;
		/*
		 * Shared futexes, which pthread_join uses, need these. A huge page goes
		 * without, so that the kernel never tries to split it.
		 */
		(*place)->mapping = session->inode->i_mapping;
		(*place)->index = fault->pgoff;
	}
	if (session->swap)
		error = session->swap->fill(chunk, slot, folio_page(*place, 0));
	if (error)
		lacuna_free_folio(place);
	return error;
}

static struct page *resident_page(struct lacuna_chunk *chunk, unsigned int slot)
{
	if (chunk->huge)
		return folio_page(chunk->huge, slot);
	return chunk->small && chunk->small[slot] ? folio_page(chunk->small[slot], 0) : NULL;
}

static vm_fault_t fault_in(struct lacuna_session *session, struct vm_fault *fault)
{
	unsigned int slot = fault->pgoff % LACUNA_CHUNK_PAGES;
	struct lacuna_chunk *chunk = find_chunk(session, fault->pgoff);
	int error;

	if (!chunk)
		return VM_FAULT_OOM;
	guard(mutex)(&chunk->lock);
	if (lacuna_has_ended(session))
		return VM_FAULT_SIGBUS;
	error = resident_page(chunk, slot) ? 0 : populate(chunk, slot, fault);
	if (error == -ENOMEM)
		return VM_FAULT_OOM;
	if (error) {
		lacuna_end(session, LACUNA_ENDED_BY_BAD_SWAP);
		return VM_FAULT_SIGBUS;
	}
	/* Until it is in a page table, the reference holds off eviction, and the lock erasure. */
	fault->page = resident_page(chunk, slot);
	get_page(fault->page);
	lock_page(fault->page);
	__set_bit(slot, chunk->used);
	return VM_FAULT_LOCKED;
}

static vm_fault_t on_fault(struct vm_fault *fault)
{
	struct lacuna_session *session = fault->vma->vm_file->private_data;
	struct mem_cgroup *payer, *own;
	vm_fault_t result;

	if (lacuna_has_ended(session))
		return VM_FAULT_SIGBUS;
	/* KVM also faults from workers, which belong to no user's cgroup. */
	payer = get_mem_cgroup_from_mm(fault->vma->vm_mm);
	own = set_active_memcg(payer);
	result = fault_in(session, fault);
	set_active_memcg(own);
	mem_cgroup_put(payer);
	return result;
}

static const struct vm_operations_struct mapping_operations = {
	.fault = on_fault,
};

int lacuna_mmap(struct file *file, struct vm_area_struct *vma)
{
	const pgoff_t limit = LACUNA_MAX_MEMORY >> PAGE_SHIFT;

	/* A private mapping would copy pages into ordinary memory. */
	if (!(vma->vm_flags & VM_SHARED) || vma->vm_flags & VM_EXEC)
		return -EINVAL;
	if (vma->vm_pgoff > limit || vma_pages(vma) > limit - vma->vm_pgoff)
		return -EINVAL;
	/* VM_DONTEXPAND also keeps mlock and khugepaged away. */
	vm_flags_mod(vma, VM_DONTEXPAND | VM_DONTDUMP | VM_DONTCOPY, VM_MAYEXEC);
	vma->vm_ops = &mapping_operations;
	return 0;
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

static void wait_for_faults(struct lacuna_chunk *chunk)
{
	for (unsigned int slot = 0; slot < LACUNA_CHUNK_PAGES; slot++) {
		struct page *page = resident_page(chunk, slot);

		if (page)
			folio_wait_locked(page_folio(page));
	}
}

static bool erase_chunk(struct lacuna_chunk *chunk, bool is_first_round)
{
	bool done;

	guard(mutex)(&chunk->lock);
	if (chunk->stored)
		chunk->session->swap->forget(chunk);
	bitmap_zero(chunk->used, LACUNA_CHUNK_PAGES);
	if (!chunk->huge && !chunk->small)
		return true;
	wait_for_faults(chunk);
	lacuna_unmap(chunk);
	done = erase_folio(&chunk->huge, is_first_round);
	for (unsigned int slot = 0; chunk->small && slot < LACUNA_CHUNK_PAGES; slot++)
		done &= erase_folio(&chunk->small[slot], is_first_round);
	if (done) {
		kfree(chunk->small);
		chunk->small = NULL;
	}
	return done;
}

bool lacuna_erase_memory(struct lacuna_session *session)
{
	const struct lacuna_swap_ops *swap = session->swap;
	struct lacuna_chunk *chunk;
	unsigned long index;
	bool done = true;

	xa_for_each(&session->chunks, index, chunk) {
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
