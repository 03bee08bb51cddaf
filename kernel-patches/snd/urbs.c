// SPDX-License-Identifier: GPL-2.0
/*
 * snd-usb-audio copies between the ring and its URBs, whose buffers it keeps
 * after a close and frees unwiped. Its structures are private, so probes learn
 * of the buffers as the USB core gives them out and takes them back.
 */
#include <linux/kprobes.h>
#include <linux/slab.h>

#include "lacuna.h"
#include "urbs.h"

/* The driver has up to 12 URBs for an endpoint, and a stream up to two endpoints. */
#define MAX_BUFFERS 32

struct urb_buffers {
	struct kretprobe allocation;
	struct kprobe release;
	/* NULL once the buffers are known. */
	struct task_struct *allocator;
	bool missed_one;
	/* Guards the rest. */
	raw_spinlock_t lock;
	unsigned int count;
	struct {
		void *address;
		size_t size;
	} all[MAX_BUFFERS];
};

static struct urb_buffers *urbs_of(struct kretprobe_instance *call)
{
	struct kretprobe *probe = get_kretprobe(call);

	return probe ? container_of(probe, struct urb_buffers, allocation) : NULL;
}

/* usb_alloc_coherent(device, size, flags, dma) */
static int before_allocation(struct kretprobe_instance *call, struct pt_regs *registers)
{
	gfp_t flags = (__force gfp_t)regs_get_kernel_argument(registers, 2);
	/* Without ftrace a kprobe starts as a breakpoint, where in_task() is always false. */
	bool is_of_task = in_task() || gfpflags_allow_blocking(flags);
	struct urb_buffers *urbs = urbs_of(call);

	*(size_t *)call->data = regs_get_kernel_argument(registers, 1);
	return !urbs || !is_of_task || current != urbs->allocator;
}

static int after_allocation(struct kretprobe_instance *call, struct pt_regs *registers)
{
	void *address = (void *)regs_return_value(registers);
	struct urb_buffers *urbs = urbs_of(call);
	unsigned long flags;

	if (!urbs || !address)
		return 0;
	raw_spin_lock_irqsave(&urbs->lock, flags);
	if (urbs->count < MAX_BUFFERS) {
		urbs->all[urbs->count].address = address;
		urbs->all[urbs->count++].size = *(size_t *)call->data;
	} else {
		urbs->missed_one = true;
	}
	raw_spin_unlock_irqrestore(&urbs->lock, flags);
	return 0;
}

/* usb_free_coherent(device, size, address, dma), which the driver calls at an unplugging. */
static int before_release(struct kprobe *probe, struct pt_regs *registers)
{
	struct urb_buffers *urbs = container_of(probe, struct urb_buffers, release);
	void *address = (void *)regs_get_kernel_argument(registers, 2);
	unsigned long flags;

	flags = lacuna_lock_in_probe(&urbs->lock);
	for (unsigned int index = 0; index < urbs->count; index++) {
		if (urbs->all[index].address != address)
			continue;
		memzero_explicit(address, urbs->all[index].size);
		urbs->all[index] = urbs->all[--urbs->count];
		urbs->missed_one = true;
		break;
	}
	raw_spin_unlock_irqrestore(&urbs->lock, flags);
	return 0;
}

struct urb_buffers *urbs_watch(void)
{
	struct urb_buffers *urbs __free(kfree) = kzalloc(sizeof(*urbs), GFP_KERNEL);

	if (!urbs)
		return ERR_PTR(-ENOMEM);
	raw_spin_lock_init(&urbs->lock);
	urbs->allocator = current;
	urbs->allocation.kp.symbol_name = "usb_alloc_coherent";
	urbs->allocation.entry_handler = before_allocation;
	urbs->allocation.handler = after_allocation;
	urbs->allocation.data_size = sizeof(size_t);
	urbs->release.symbol_name = "usb_free_coherent";
	urbs->release.pre_handler = before_release;
	if (register_kprobe(&urbs->release))
		return ERR_PTR(-EOPNOTSUPP);
	if (!register_kretprobe(&urbs->allocation))
		return no_free_ptr(urbs);
	unregister_kprobe(&urbs->release);
	return ERR_PTR(-EOPNOTSUPP);
}

bool urbs_found(struct urb_buffers *urbs)
{
	unregister_kretprobe(&urbs->allocation);
	urbs->allocator = NULL;
	return !READ_ONCE(urbs->missed_one) && urbs->count && !urbs->allocation.nmissed &&
	       !urbs->allocation.kp.nmissed && !urbs->release.nmissed;
}

void urbs_zero(struct urb_buffers *urbs)
{
	unsigned long flags;

	raw_spin_lock_irqsave(&urbs->lock, flags);
	for (unsigned int index = 0; index < urbs->count; index++)
		memzero_explicit(urbs->all[index].address, urbs->all[index].size);
	raw_spin_unlock_irqrestore(&urbs->lock, flags);
}

void urbs_forget(struct urb_buffers *urbs)
{
	if (!urbs)
		return;
	unregister_kprobe(&urbs->release);
	kfree(urbs);
}
