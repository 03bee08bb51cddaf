// SPDX-License-Identifier: GPL-2.0
/*
 * Bases: public pages that never change, which sessions read in place and copy
 * when they write. A base is filled from a checkpoint, or frozen from a public
 * session. No private session's page ever enters one, so none is zeroed.
 */
#include <linux/anon_inodes.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "core.h"

#define GFP_FROZEN (GFP_USER | __GFP_ACCOUNT | __GFP_NOWARN)

struct lacuna_base {
	struct kref users;
	/* Guards the chunks until they are sealed. */
	struct mutex lock;
	bool is_sealed;
	/* Of struct lacuna_frozen, by their index in a session. */
	struct xarray chunks;
	/* In named_bases, if it has a name. */
	struct list_head link;
	struct lacuna_base_name name;
	kuid_t owner;
};

static DEFINE_MUTEX(names_lock);
static LIST_HEAD(named_bases);

struct lacuna_frozen *lacuna_make_frozen(void)
{
	struct lacuna_frozen *frozen __free(kfree) = kzalloc(sizeof(*frozen), GFP_KERNEL_ACCOUNT);

	if (!frozen)
		return NULL;
	kref_init(&frozen->users);
	frozen->pages = kcalloc(LACUNA_CHUNK_PAGES, sizeof(*frozen->pages), GFP_KERNEL_ACCOUNT);
	return frozen->pages ? no_free_ptr(frozen) : NULL;
}

static void free_frozen(struct kref *users)
{
	struct lacuna_frozen *frozen = container_of(users, struct lacuna_frozen, users);

	for (unsigned int slot = 0; slot < LACUNA_CHUNK_PAGES; slot++) {
		if (frozen->pages[slot])
			folio_put(frozen->pages[slot]);
	}
	kfree(frozen->pages);
	kfree(frozen);
}

void lacuna_put_frozen(struct lacuna_frozen *frozen)
{
	if (frozen)
		kref_put(&frozen->users, free_frozen);
}

static void free_base(struct kref *users)
{
	struct lacuna_base *base = container_of(users, struct lacuna_base, users);
	struct lacuna_frozen *frozen;
	unsigned long index;

	scoped_guard(mutex, &names_lock)
		list_del(&base->link);
	xa_for_each(&base->chunks, index, frozen) {
		lacuna_put_frozen(frozen);
		cond_resched();
	}
	xa_destroy(&base->chunks);
	kfree(base);
}

void lacuna_put_base(struct lacuna_base *base)
{
	if (base)
		kref_put(&base->users, free_base);
}

struct lacuna_base *lacuna_make_base(bool is_sealed)
{
	struct lacuna_base *base = kzalloc(sizeof(*base), GFP_KERNEL_ACCOUNT);

	if (!base)
		return NULL;
	kref_init(&base->users);
	mutex_init(&base->lock);
	base->is_sealed = is_sealed;
	xa_init_flags(&base->chunks, XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&base->link);
	return base;
}

struct xarray *lacuna_chunks_of(struct lacuna_base *base)
{
	return &base->chunks;
}

static struct lacuna_frozen *find_frozen(struct lacuna_base *base, unsigned long index)
{
	struct lacuna_frozen *frozen = xa_load(&base->chunks, index);

	if (frozen)
		return frozen;
	frozen = lacuna_make_frozen();
	if (frozen && xa_insert(&base->chunks, index, frozen, GFP_KERNEL_ACCOUNT))
		lacuna_put_frozen(frozen);
	return xa_load(&base->chunks, index);
}

static int fill_page(struct lacuna_base *base, pgoff_t offset, const void __user *bytes)
{
	struct lacuna_frozen *frozen = find_frozen(base, offset / LACUNA_CHUNK_PAGES);
	struct folio *folio;

	if (!frozen)
		return -ENOMEM;
	if (frozen->pages[offset % LACUNA_CHUNK_PAGES])
		return -EEXIST;
	folio = folio_alloc(GFP_FROZEN, 0);
	if (!folio)
		return -ENOMEM;
	if (copy_from_user(folio_address(folio), bytes, PAGE_SIZE)) {
		folio_put(folio);
		return -EFAULT;
	}
	frozen->pages[offset % LACUNA_CHUNK_PAGES] = folio;
	return 0;
}

static long fill(struct lacuna_base *base, const struct lacuna_filling __user *argument)
{
	struct lacuna_filling filling;
	int error = 0;

	if (copy_from_user(&filling, argument, sizeof(filling)))
		return -EFAULT;
	if (!lacuna_is_in_guest_area(&filling.range, PAGE_SIZE))
		return -EINVAL;
	guard(mutex)(&base->lock);
	if (base->is_sealed)
		return -EROFS;
	for (u64 done = 0; done < filling.range.length && !error; done += PAGE_SIZE) {
		if (fatal_signal_pending(current))
			return -EINTR;
		error = fill_page(base, (filling.range.offset + done) >> PAGE_SHIFT,
				  u64_to_user_ptr(filling.address + done));
		cond_resched();
	}
	return error;
}

static long seal(struct lacuna_base *base, const struct lacuna_base_name __user *name)
{
	guard(mutex)(&base->lock);
	if (base->is_sealed)
		return -EROFS;
	if (copy_from_user(&base->name, name, sizeof(*name)))
		return -EFAULT;
	base->is_sealed = true;
	base->owner = current_euid();
	guard(mutex)(&names_lock);
	list_add(&base->link, &named_bases);
	return 0;
}

static long base_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case LACUNA_FILL_BASE:
		return fill(file->private_data, (void __user *)argument);
	case LACUNA_SEAL_BASE:
		return seal(file->private_data, (void __user *)argument);
	default:
		return -ENOTTY;
	}
}

static int base_release(struct inode *inode, struct file *file)
{
	lacuna_put_base(file->private_data);
	return 0;
}

static const struct file_operations base_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = base_ioctl,
	.release = base_release,
};

long lacuna_give_base(struct lacuna_base *base)
{
	int descriptor;

	if (!base)
		return -ENOMEM;
	descriptor = anon_inode_getfd("[lacuna-base]", &base_operations, base, O_CLOEXEC);
	if (descriptor < 0)
		lacuna_put_base(base);
	return descriptor;
}

struct lacuna_base *lacuna_take_base(unsigned int descriptor)
{
	struct file *file __free(fput) = fget(descriptor);
	struct lacuna_base *base;

	if (!file || file->f_op != &base_operations)
		return NULL;
	base = file->private_data;
	guard(mutex)(&base->lock);
	if (!base->is_sealed)
		return NULL;
	kref_get(&base->users);
	return base;
}

static struct lacuna_base *find_named(const struct lacuna_base_name *name)
{
	struct lacuna_base *base;

	guard(mutex)(&names_lock);
	list_for_each_entry(base, &named_bases, link) {
		if (uid_eq(base->owner, current_euid()) &&
		    !memcmp(&base->name, name, sizeof(*name)) && kref_get_unless_zero(&base->users))
			return base;
	}
	return NULL;
}

long lacuna_find_base(const struct lacuna_base_name __user *argument)
{
	struct lacuna_base_name name;
	struct lacuna_base *base;

	if (copy_from_user(&name, argument, sizeof(name)))
		return -EFAULT;
	base = find_named(&name);
	return base ? lacuna_give_base(base) : -ENOENT;
}
