// SPDX-License-Identifier: GPL-2.0
/* /dev/lacuna-scan, which picks the markers and walks through RAM. */
#include <linux/capability.h>
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/ioport.h>
#include <linux/memory_hotplug.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "scan.h"

static DEFINE_MUTEX(picking);

static int scan_open(struct inode *inode, struct file *file)
{
	struct lacuna_scan_markers *markers;
	int error;

	if (!capable(CAP_SYS_RAWIO))
		return -EPERM;
	/* One set a second, so that nobody can reopen the file until it seeks what they want. */
	error = mutex_lock_killable(&picking);
	if (error)
		return error;
	ssleep(1);
	mutex_unlock(&picking);

	error = wait_for_random_bytes();
	if (error)
		return error;
	markers = kmalloc(sizeof(*markers), GFP_KERNEL);
	if (!markers)
		return -ENOMEM;
	get_random_bytes(markers, sizeof(*markers));
	file->private_data = markers;
	return 0;
}

static int scan_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

/* Reading a poisoned page, or one that a hypervisor has taken back, could stop the machine. */
static bool is_safe_to_read(unsigned long pfn)
{
	struct page *page = pfn_to_online_page(pfn);

	return page && !PageOffline(page) && !PageHWPoison(compound_head(page)) &&
	       !PageHWPoison(page);
}

static int count_in_range(struct resource *ram, void *context)
{
	struct scan *scan = context;

	for (unsigned long pfn = PFN_UP(ram->start); pfn < PFN_DOWN(ram->end + 1); pfn++) {
		if (fatal_signal_pending(current))
			return -EINTR;
		/* The copy fails for a page that is not mapped, such as memfd_secret's. */
		if (is_safe_to_read(pfn) &&
		    !copy_from_kernel_nofault(scan->page, pfn_to_kaddr(pfn), PAGE_SIZE))
			count_in_page(scan);
		cond_resched();
	}
	return 0;
}

static long count(const struct lacuna_scan_markers *markers, void __user *argument)
{
	struct scan scan = { .markers = markers };
	struct lacuna_scan_request *request = &scan.request;
	int error;

	if (copy_from_user(request, argument, offsetof(struct lacuna_scan_request, counts)))
		return -EFAULT;
	if (request->start >= request->end || request->forms >> LACUNA_SCAN_FORMS)
		return -EINVAL;
	scan.page = kmalloc(PAGE_SIZE, GFP_KERNEL);
	if (!scan.page)
		return -ENOMEM;
	error = walk_iomem_res_desc(IORES_DESC_NONE, IORESOURCE_SYSTEM_RAM | IORESOURCE_BUSY,
				    request->start, request->end - 1, &scan, count_in_range);
	kfree_sensitive(scan.page);
	if (error)
		return error;
	return copy_to_user(argument, request, sizeof(*request)) ? -EFAULT : 0;
}

static long scan_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	const struct lacuna_scan_markers *markers = file->private_data;
	void __user *address = (void __user *)argument;

	switch (command) {
	case LACUNA_SCAN_GET_MARKERS:
		return copy_to_user(address, markers, sizeof(*markers)) ? -EFAULT : 0;
	case LACUNA_SCAN_COUNT:
		return count(markers, address);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations scan_operations = {
	.owner = THIS_MODULE,
	.open = scan_open,
	.release = scan_release,
	.unlocked_ioctl = scan_ioctl,
};

static struct miscdevice scan_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lacuna-scan",
	.mode = 0600,
	.fops = &scan_operations,
};
module_misc_device(scan_device);

MODULE_DESCRIPTION("Counts Lacuna's random markers in RAM");
MODULE_LICENSE("GPL");
