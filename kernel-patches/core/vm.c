// SPDX-License-Identifier: GPL-2.0
/*
 * Erases KVM's copies of the guest's registers. They lie in many structures,
 * some private to Intel's or AMD's code. So the session holds the machine's last
 * reference, and while it lets go, tracepoints zero what that one task frees.
 */
#include <linux/file.h>
#include <linux/kvm_host.h>
#include <linux/magic.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>
#include <trace/events/kmem.h>

#include "core.h"

struct lacuna_vm {
	struct file *file;
	struct list_head link;
};

static struct tracepoint *page_is_freed;

static DEFINE_MUTEX(vms_lock);
static LIST_HEAD(vms);

/*
 * What must be seen to be zeroed, each with the task that is to free it. Of the
 * slab caches' objects only these are zeroed, since others may need to outlive
 * their freeing.
 */
static DEFINE_XARRAY(doomed_objects);

/* A probe's data is the task that registered it. */
static bool is_running(void *destroyer)
{
	return destroyer == current && in_task();
}

static unsigned long index_of(const void *object)
{
	return (unsigned long)object / sizeof(long);
}

/* Returns whether it was doomed. */
static bool cross_off(const void *object)
{
	return xa_load(&doomed_objects, index_of(object)) == current &&
	       xa_erase(&doomed_objects, index_of(object));
}

static void on_page_free(void *destroyer, struct page *page, unsigned int order)
{
	if (!is_running(destroyer) || PageHWPoison(page))
		return;
	lacuna_clear_pages(page_address(page), PAGE_SIZE << order);
	for (unsigned long i = 0; i < 1UL << order; i++)
		cross_off(page_address(page + i));
}

static void on_kfree(void *destroyer, unsigned long caller, const void *object)
{
	if (!is_running(destroyer) || ZERO_OR_NULL_PTR(object))
		return;
	__memset((void *)object, 0, ksize(object));
	cross_off(object);
}

static void on_cache_free(void *destroyer, unsigned long caller, const void *object,
			  const struct kmem_cache *cache)
{
	if (is_running(destroyer) && cross_off(object))
		__memset((void *)object, 0, kmem_cache_size((struct kmem_cache *)cache));
}

static int doom(const void *object)
{
	return xa_insert(&doomed_objects, index_of(object), current, GFP_KERNEL);
}

static int doom_first_page(const void *vmalloced)
{
	if (!is_vmalloc_addr(vmalloced))
		return doom(vmalloced);
	return doom(page_address(vmalloc_to_page(vmalloced)));
}

static int doom_vcpus(struct kvm *kvm)
{
	struct kvm_vcpu *vcpu;
	unsigned long index;
	int error = 0;

	xa_for_each(&kvm->vcpu_array, index, vcpu)
		error = error ?: doom(vcpu) ?: doom(vcpu->arch.emulate_ctxt) ?:
			doom_first_page(vcpu->arch.guest_fpu.fpstate);
	return error;
}

/* Returns whether any was left. */
static bool forget_doomed(void)
{
	unsigned long index;
	bool found = false;
	void *destroyer;

	xa_for_each(&doomed_objects, index, destroyer) {
		if (destroyer == current)
			found |= !!xa_erase(&doomed_objects, index);
	}
	return found;
}

/* The probes would slow the whole host, so they are there only for a moment. */
static int start_zeroing(void)
{
	int error;

	check_trace_callback_type_mm_page_free(on_page_free);
	error = tracepoint_probe_register(page_is_freed, on_page_free, current);
	if (error)
		return error;
	error = register_trace_kfree(on_kfree, current);
	if (error)
		goto undo_pages;
	error = register_trace_kmem_cache_free(on_cache_free, current);
	if (!error)
		return 0;

	unregister_trace_kfree(on_kfree, current);
undo_pages:
	tracepoint_probe_unregister(page_is_freed, on_page_free, current);
	return error;
}

static void stop_zeroing(void)
{
	unregister_trace_kmem_cache_free(on_cache_free, current);
	unregister_trace_kfree(on_kfree, current);
	tracepoint_probe_unregister(page_is_freed, on_page_free, current);
}

/* A machine's owner can make this last, so it holds no lock that others need. */
static int put_and_zero(struct lacuna_session *session, bool is_last_step)
{
	int error = start_zeroing();

	if (error)
		return error;
	scoped_guard(mutex, &vms_lock)
		list_del(&session->vm->link);
	if (is_last_step)
		lacuna_settle(session);
	__fput_sync(session->vm->file);
	stop_zeroing();
	return 0;
}

/* No member is left, so nothing else touches session->vm. */
bool lacuna_erase_vm(struct lacuna_session *session, bool is_last_step)
{
	struct lacuna_vm *vm = session->vm;
	struct kvm *kvm;
	int error;

	if (!vm)
		return true;
	kvm = vm->file->private_data;
	if (file_count(vm->file) > 1 || refcount_read(&kvm->users_count) > 1)
		return false;

	error = doom_vcpus(kvm) ?: put_and_zero(session, is_last_step);
	if (forget_doomed() && !error)
		session->missed_something = true;
	if (error)
		return false;
	kfree(vm);
	session->vm = NULL;
	return true;
}

/* Only the kernel names the files of this file system. */
static bool is_callers_vm(struct file *file)
{
	return file_inode(file)->i_sb->s_magic == ANON_INODE_FS_MAGIC &&
	       !strcmp(file->f_path.dentry->d_name.name, "kvm-vm") &&
	       ((struct kvm *)file->private_data)->mm == current->mm;
}

int lacuna_adopt_vm(struct lacuna_session *session, unsigned int descriptor)
{
	struct lacuna_vm *vm __free(kfree) = kzalloc(sizeof(*vm), GFP_KERNEL_ACCOUNT);
	struct file *file __free(fput) = fget(descriptor);
	struct lacuna_vm *other;

	if (!vm)
		return -ENOMEM;
	if (!file || !is_callers_vm(file))
		return -EBADF;
	/* Destroying a machine waits for KVM's own thread in that process, so it must die. */
	if (!lacuna_is_member(session))
		return -EPERM;

	guard(mutex)(&session->lock);
	if (lacuna_has_ended(session))
		return -ESHUTDOWN;
	if (session->vm)
		return -EEXIST;
	guard(mutex)(&vms_lock);
	/* Two sessions would wait for each other to let go. */
	list_for_each_entry(other, &vms, link) {
		if (other->file == file)
			return -EEXIST;
	}
	vm->file = no_free_ptr(file);
	list_add(&vm->link, &vms);
	session->vm = no_free_ptr(vm);
	return 0;
}

static void consider(struct tracepoint *tracepoint, void *unused)
{
	if (!strcmp(tracepoint->name, "mm_page_free"))
		page_is_freed = tracepoint;
}

/* Frees memory in each way that KVM does. The probes must see all of it, at once. */
static int check_zeroing(struct kmem_cache *cache)
{
	void *page = (void *)__get_free_page(GFP_KERNEL), *area = vmalloc(3 * PAGE_SIZE);
	void *block = kmalloc(256, GFP_KERNEL), *object = kmem_cache_alloc(cache, GFP_KERNEL);
	int error = page && area && block && object ? 0 : -ENOMEM;

	error = error ?: doom(page) ?: doom_first_page(area) ?: doom(block) ?: doom(object);
	error = error ?: start_zeroing();
	free_page((unsigned long)page);
	vfree(area);
	kfree(block);
	if (object)
		kmem_cache_free(cache, object);
	if (!error)
		stop_zeroing();
	if (forget_doomed() && !error)
		return lacuna_refuse_kernel("it frees memory past its tracepoints");
	return error;
}

int lacuna_vm_init(void)
{
	struct kmem_cache *cache;
	int error;

	for_each_kernel_tracepoint(consider, NULL);
	if (!page_is_freed)
		return lacuna_refuse_kernel("it has no tracepoint for freed pages");
	cache = kmem_cache_create("lacuna_check", 256, 0, 0, NULL);
	if (!cache)
		return -ENOMEM;
	error = check_zeroing(cache);
	kmem_cache_destroy(cache);
	/* The module goes if a later step fails. */
	tracepoint_synchronize_unregister();
	return error;
}

void lacuna_vm_exit(void)
{
	tracepoint_synchronize_unregister();
}
