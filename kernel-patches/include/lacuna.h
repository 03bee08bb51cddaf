/* SPDX-License-Identifier: GPL-2.0 */
/* What lacuna_core offers to Lacuna's other modules. */
#ifndef LACUNA_H
#define LACUNA_H

#include <linux/kref.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/version.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "lacuna_uapi.h"

#define LINUX_SINCE(major, minor) \
	(LINUX_VERSION_MAJOR * 256 + LINUX_VERSION_PATCHLEVEL >= (major) * 256 + (minor))

/*
 * A new kernel can keep a guest's registers where no wipe reaches, and the
 * modules would still compile. Raise this only once the soak has passed there.
 */
#if !LINUX_SINCE(6, 12) || LINUX_SINCE(7, 4)
#error "These modules know Linux 6.12 to 7.3. On other kernels, Lacuna runs without them"
#endif

#define LACUNA_CHUNK_ORDER PMD_ORDER
#define LACUNA_CHUNK_PAGES BIT(LACUNA_CHUNK_ORDER)

struct lacuna_base;
struct lacuna_context;
struct lacuna_frozen;
struct lacuna_store;
struct lacuna_stored_chunk;
struct lacuna_vm;

struct lacuna_session {
	struct kref users;
	struct list_head link;
	kuid_t owner;
	bool is_public;

	/* An enum lacuna_ending. It changes once. */
	atomic_t ending;
	struct delayed_work eraser;
	unsigned int eraser_rounds;
	bool is_settled;
	bool missed_something;
	struct completion erased;

	struct inode *inode;
	struct xarray chunks;
	/* Set by the first eviction. No huge page is allocated after it. */
	bool squeezed;
	const struct lacuna_swap_ops *swap;
	struct lacuna_store *store;

	/* Guards the rest. It is never held across a page fault. */
	struct mutex lock;
	struct xarray contexts;
	struct list_head members;
	atomic_t living_members;
	struct lacuna_vm *vm;
	struct lacuna_base *base;
	bool guest_area_was_mapped;
};

/* 2 MiB of a session's memory, in one huge page or in small ones. */
struct lacuna_chunk {
	struct lacuna_session *session;
	pgoff_t first;
	/* Guards the rest. Its holder may allocate, so reclaim only tries it. */
	struct mutex lock;
	struct folio *huge;
	struct folio **small;
	/* The pages that faulted since lacuna_swap last looked. */
	DECLARE_BITMAP(used, LACUNA_CHUNK_PAGES);
	struct lacuna_stored_chunk *stored;
	/* The base's pages. Those that have diverged are hidden, even by a page of zeros. */
	struct lacuna_frozen *frozen;
	DECLARE_BITMAP(diverged, LACUNA_CHUNK_PAGES);
	/* Those of the base's that may be in a page table. */
	DECLARE_BITMAP(shown, LACUNA_CHUNK_PAGES);
};

/* Those that take a chunk are called with its lock. */
struct lacuna_swap_ops {
	struct module *owner;
	struct lacuna_store *(*open)(void);
	/* Gives a new, zeroed page what was evicted from its place, if anything. */
	int (*fill)(struct lacuna_chunk *chunk, unsigned int slot, struct page *page);
	void (*forget)(struct lacuna_chunk *chunk);
	void (*close)(struct lacuna_store *store);
};

/* Sessions that are made from now on use these, or with NULL, cannot swap. */
void lacuna_set_swap(const struct lacuna_swap_ops *ops);

enum lacuna_channel {
	LACUNA_SOUND,
	LACUNA_NETWORK,
	LACUNA_USB,
	LACUNA_DISPLAY,
	LACUNA_INPUT,
	LACUNA_CHANNELS
};

struct lacuna_channel_ops {
	struct module *owner;
	long (*ioctl)(struct lacuna_session *session, unsigned int command, unsigned long argument);
	/* It comes after each session's end, once or more. */
	void (*erase)(struct lacuna_session *session);
};

void lacuna_set_channel(enum lacuna_channel channel, const struct lacuna_channel_ops *ops);

static inline bool lacuna_has_ended(struct lacuna_session *session)
{
	return atomic_read(&session->ending) != LACUNA_RUNNING;
}

/* Keeps the structure and its chunks, and does not put off their erasure. */
static inline void lacuna_get(struct lacuna_session *session)
{
	kref_get(&session->users);
}

void lacuna_put(struct lacuna_session *session);

/* Takes a chunk from every page table, KVM's included. */
void lacuna_unmap(struct lacuna_chunk *chunk);

/*
 * After lacuna_unmap, and under the same lock, a true answer stays true. A fault
 * gives its reference to the page table before it unlocks the page, so for a
 * moment only that lock shows that the fault still uses it.
 */
static inline bool lacuna_is_unused(struct folio *folio)
{
	return folio_ref_count(folio) == 1 && !folio_test_locked(folio);
}

/* Zeroes and frees a page that is unused. */
void lacuna_free_folio(struct folio **place);

/* Zeroes the current task's stack below the caller, which must be running on it. */
void lacuna_clear_dead_frames(void);
/* Zeroes each CPU's interrupt, exception and entry stacks. It sleeps. */
void lacuna_clear_cpu_stacks(void);

/* With no key given, it makes a random one. */
struct lacuna_context *lacuna_context_create(const u8 *key);
void lacuna_context_destroy(struct lacuna_context *context);
/* These may sleep, allocate nothing, and work in place as well. */
int lacuna_seal(struct lacuna_context *context, void *to, const void *from, size_t length,
		struct lacuna_seal *seal);
int lacuna_open(struct lacuna_context *context, void *to, const void *from, size_t length,
		const struct lacuna_seal *seal);
/* The same in place, with the session's context that the record names. Direction 0 takes any. */
int lacuna_apply(struct lacuna_session *session, u32 direction, struct lacuna_record *record,
		 void *bytes);

/*
 * As raw_spin_lock_irqsave. Without ftrace a kprobe starts as a breakpoint,
 * which counts as an NMI, where lockdep allows only a trylock. No holder of the
 * lock may call the probed function.
 */
static inline unsigned long lacuna_lock_in_probe(raw_spinlock_t *lock)
{
	unsigned long flags;

	if (!in_nmi()) {
		raw_spin_lock_irqsave(lock, flags);
		return flags;
	}
	while (!raw_spin_trylock_irqsave(lock, flags))
		cpu_relax();
	return flags;
}

#endif
