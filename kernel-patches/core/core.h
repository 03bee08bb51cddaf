/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LACUNA_CORE_H
#define LACUNA_CORE_H

#include <linux/fs.h>

#include "lacuna.h"

#if !defined(CONFIG_X86_64) || !defined(CONFIG_SMP) || !defined(CONFIG_VMAP_STACK) || \
	!defined(CONFIG_KPROBES) || !defined(CONFIG_TRACEPOINTS)
#error "Lacuna needs an x86-64 kernel with SMP, VMAP_STACK, KPROBES and TRACEPOINTS"
#endif

/* KASAN would object to a memset of a dead stack, or of a page that is being freed. */
static inline void lacuna_clear_pages(void *start, size_t size)
{
	for (size_t done = 0; done < size; done += PAGE_SIZE)
		clear_page(start + done);
}

/* For a check that fails as the module loads. Sessions then have a stock kernel's levels. */
static inline int lacuna_refuse_kernel(const char *reason)
{
	pr_err("lacuna: sessions cannot be erased on this kernel, since %s\n", reason);
	return -EOPNOTSUPP;
}

/* session.c */
int lacuna_sessions_init(void);
void lacuna_sessions_exit(void);
struct file *lacuna_create_session(const struct file_operations *operations, unsigned long flags);
/* It may be called in any context. */
void lacuna_end(struct lacuna_session *session, enum lacuna_ending why);
/* Says that the eraser is running, and will finish without another round. */
void lacuna_settle(struct lacuna_session *session);

/*
 * Each lacuna_erase_* below runs after the session has ended. Those with a
 * result do what they can now, and are called again until they return true.
 */

/* memory.c */
void lacuna_prepare_memory(struct lacuna_session *session, struct inode *inode);
bool lacuna_is_in_guest_area(const struct lacuna_range *range, u64 alignment);
struct lacuna_chunk *lacuna_find_chunk(struct lacuna_session *session, pgoff_t offset);
/* These three need the chunk's lock. */
struct page *lacuna_own_page(struct lacuna_chunk *chunk, unsigned int slot);
struct folio *lacuna_shared_page(struct lacuna_chunk *chunk, unsigned int slot);
/* As lacuna_unmap, after the faults that are under way. */
void lacuna_withdraw(struct lacuna_chunk *chunk);
long lacuna_discard(struct lacuna_session *session, const struct lacuna_range __user *argument);
loff_t lacuna_seek(struct file *file, loff_t offset, int whence);
bool lacuna_erase_memory(struct lacuna_session *session);
void lacuna_free_chunks(struct lacuna_session *session);

static inline bool lacuna_shares_any(struct lacuna_chunk *chunk)
{
	return chunk->frozen && !bitmap_full(chunk->diverged, LACUNA_CHUNK_PAGES);
}

/* faults.c */
int lacuna_mmap(struct file *file, struct vm_area_struct *vma);

/* base.c */
struct lacuna_frozen {
	struct kref users;
	/* A chunk's worth. NULL stands for zeros. */
	struct folio **pages;
};

struct lacuna_frozen *lacuna_make_frozen(void);
void lacuna_put_frozen(struct lacuna_frozen *frozen);
struct lacuna_base *lacuna_make_base(bool is_sealed);
void lacuna_put_base(struct lacuna_base *base);
struct xarray *lacuna_chunks_of(struct lacuna_base *base);
/* Turns the caller's reference into a descriptor. */
long lacuna_give_base(struct lacuna_base *base);
/* Returns a new reference to a sealed base, or NULL. */
struct lacuna_base *lacuna_take_base(unsigned int descriptor);
long lacuna_find_base(const struct lacuna_base_name __user *argument);

/* sharing.c */
long lacuna_adopt_base(struct lacuna_session *session, unsigned int descriptor);
long lacuna_freeze(struct lacuna_session *session);
/* It comes once no thread and no machine of the session is left. */
void lacuna_leave_base(struct lacuna_session *session);

/* context.c */
long lacuna_context_ioctl(struct lacuna_session *session, unsigned int command,
			  unsigned long argument);
void lacuna_erase_contexts(struct lacuna_session *session);

/* channels.c */
long lacuna_channel_ioctl(struct lacuna_session *session, enum lacuna_channel channel,
			  unsigned int command, unsigned long argument);
void lacuna_erase_channels(struct lacuna_session *session);

/* threads.c */
int lacuna_threads_init(void);
void lacuna_threads_exit(void);
bool lacuna_probes_work(void);
int lacuna_join(struct lacuna_session *session);
bool lacuna_is_member(struct lacuna_session *session);
bool lacuna_erase_threads(struct lacuna_session *session);

/* vm.c */
int lacuna_vm_init(void);
void lacuna_vm_exit(void);
int lacuna_adopt_vm(struct lacuna_session *session, unsigned int descriptor);
bool lacuna_erase_vm(struct lacuna_session *session, bool is_last_step);

/* cpu_stacks.c */
int lacuna_cpu_stacks_init(void);
void lacuna_cpu_stacks_exit(void);

#endif
