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

/* session.c */
int lacuna_sessions_init(void);
void lacuna_sessions_exit(void);
struct file *lacuna_create_session(const struct file_operations *operations, bool may_swap);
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
int lacuna_mmap(struct file *file, struct vm_area_struct *vma);
bool lacuna_erase_memory(struct lacuna_session *session);
void lacuna_free_chunks(struct lacuna_session *session);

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
void lacuna_clear_cpu_stacks(void);

#endif
