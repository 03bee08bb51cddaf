// SPDX-License-Identifier: GPL-2.0
/* Maps a session's memory, and finds the page for each fault: its own, or its base's. */
#include <linux/memcontrol.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "core.h"

#define GFP_PRIVATE (GFP_USER | __GFP_ACCOUNT | __GFP_ZERO | __GFP_NOWARN)

static bool suits_huge_page(struct lacuna_chunk *chunk, struct vm_fault *fault)
{
	struct vm_area_struct *vma = fault->vma;
	unsigned long start = fault->address & PMD_MASK;

	return IS_ENABLED(CONFIG_TRANSPARENT_HUGEPAGE) && !(vma->vm_flags & VM_NOHUGEPAGE) &&
	       !chunk->small && !READ_ONCE(chunk->session->squeezed) &&
	       !chunk->session->is_public && !lacuna_shares_any(chunk) &&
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

/* Takes a base's page out of the session's page tables, once its faults have put it there. */
static void hide(struct lacuna_chunk *chunk, unsigned int slot)
{
	if (!__test_and_clear_bit(slot, chunk->shown))
		return;
	folio_wait_locked(chunk->frozen->pages[slot]);
	unmap_mapping_pages(chunk->session->inode->i_mapping, chunk->first + slot, 1, true);
}

static int make_own(struct lacuna_chunk *chunk, unsigned int slot, struct vm_fault *fault)
{
	struct folio *shared = lacuna_shared_page(chunk, slot);
	int error = lacuna_own_page(chunk, slot) ? 0 : populate(chunk, slot, fault);

	if (error)
		return error;
	if (shared) {
		copy_page(page_address(lacuna_own_page(chunk, slot)), folio_address(shared));
		hide(chunk, slot);
	}
	__set_bit(slot, chunk->diverged);
	return 0;
}

static vm_fault_t fault_in(struct lacuna_session *session, struct vm_fault *fault)
{
	unsigned int slot = fault->pgoff % LACUNA_CHUNK_PAGES;
	struct lacuna_chunk *chunk = lacuna_find_chunk(session, fault->pgoff);
	struct folio *shared;

	if (!chunk)
		return VM_FAULT_OOM;
	guard(mutex)(&chunk->lock);
	if (lacuna_has_ended(session))
		return VM_FAULT_SIGBUS;
	shared = lacuna_shared_page(chunk, slot);
	if (shared && !(fault->flags & FAULT_FLAG_WRITE)) {
		fault->page = folio_page(shared, 0);
		__set_bit(slot, chunk->shown);
	} else {
		int error = make_own(chunk, slot, fault);

		if (error == -ENOMEM)
			return VM_FAULT_OOM;
		if (error) {
			lacuna_end(session, LACUNA_ENDED_BY_BAD_SWAP);
			return VM_FAULT_SIGBUS;
		}
		fault->page = lacuna_own_page(chunk, slot);
		__set_bit(slot, chunk->used);
	}
	/* The lock holds off eviction and erasure until the kernel has mapped the page. */
	get_page(fault->page);
	lock_page(fault->page);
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

/* Only the session's own pages become writable. For any other, the write faults again. */
static vm_fault_t before_write(struct vm_fault *fault)
{
	struct lacuna_session *session = fault->vma->vm_file->private_data;
	struct lacuna_chunk *chunk = xa_load(&session->chunks, fault->pgoff / LACUNA_CHUNK_PAGES);
	unsigned int slot = fault->pgoff % LACUNA_CHUNK_PAGES;

	guard(mutex)(&chunk->lock);
	if (lacuna_has_ended(session))
		return VM_FAULT_SIGBUS;
	if (fault->page != lacuna_own_page(chunk, slot)) {
		hide(chunk, slot);
		return VM_FAULT_NOPAGE;
	}
	lock_page(fault->page);
	return VM_FAULT_LOCKED;
}

static const struct vm_operations_struct own_operations = {
	.fault = on_fault,
};

/* With page_mkwrite, the kernel maps a page read-only until that has allowed a write. */
static const struct vm_operations_struct sharing_operations = {
	.fault = on_fault,
	.page_mkwrite = before_write,
};

int lacuna_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct lacuna_session *session = file->private_data;
	bool is_guests = vma->vm_pgoff >= LACUNA_GUEST_AREA >> PAGE_SHIFT;
	pgoff_t limit = (is_guests ? LACUNA_MAX_MEMORY : LACUNA_GUEST_AREA) >> PAGE_SHIFT;

	/* A private mapping would copy pages into ordinary memory. */
	if (!(vma->vm_flags & VM_SHARED) || vma->vm_flags & VM_EXEC)
		return -EINVAL;
	if (vma->vm_pgoff > limit || vma_pages(vma) > limit - vma->vm_pgoff)
		return -EINVAL;
	/* VM_DONTEXPAND also keeps mlock and khugepaged away. */
	vm_flags_mod(vma, VM_DONTEXPAND | VM_DONTDUMP | VM_DONTCOPY, VM_MAYEXEC);
	vma->vm_ops = &own_operations;
	if (!is_guests)
		return 0;
	guard(mutex)(&session->lock);
	session->guest_area_was_mapped = true;
	if (session->base || session->is_public)
		vma->vm_ops = &sharing_operations;
	return 0;
}
