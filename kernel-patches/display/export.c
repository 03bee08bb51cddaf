// SPDX-License-Identifier: GPL-2.0
/*
 * Pages that a display's driver imports, and shows in place. They are on no LRU
 * list, so nothing swaps or moves them. They are write-combined because Intel's
 * display engine reads RAM without looking in the processor's caches.
 */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/scatterlist.h>
#include <linux/set_memory.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "display.h"

struct exported {
	void *address;
	bool is_write_combined;
	unsigned int count;
	struct page *pages[];
};

void zero_exported(struct dma_buf *buffer)
{
	struct exported *exported = buffer->priv;

	memzero_explicit(exported->address, buffer->size);
	/* Drains the processor's write-combining buffers. */
	wmb();
}

static void free_exported(struct exported *exported)
{
	vunmap(exported->address);
	if (exported->is_write_combined)
		set_pages_array_wb(exported->pages, exported->count);
	for (unsigned int i = 0; i < exported->count; i++)
		__free_page(exported->pages[i]);
	kvfree(exported);
}

/* Whoever still had the buffer may have drawn in it since its session ended. */
static void release(struct dma_buf *buffer)
{
	zero_exported(buffer);
	free_exported(buffer->priv);
}

static struct sg_table *map_for_device(struct dma_buf_attachment *attachment,
				       enum dma_data_direction direction)
{
	struct exported *exported = attachment->dmabuf->priv;
	struct sg_table *table = kzalloc(sizeof(*table), GFP_KERNEL);
	size_t longest = min_t(size_t, dma_max_mapping_size(attachment->dev) ?: UINT_MAX, UINT_MAX);
	int error;

	if (!table)
		return ERR_PTR(-ENOMEM);
	error = sg_alloc_table_from_pages_segment(table, exported->pages, exported->count, 0,
						  attachment->dmabuf->size, longest, GFP_KERNEL);
	if (!error)
		error = dma_map_sgtable(attachment->dev, table, direction, DMA_ATTR_SKIP_CPU_SYNC);
	if (!error)
		return table;
	sg_free_table(table);
	kfree(table);
	return ERR_PTR(error);
}

static void unmap_for_device(struct dma_buf_attachment *attachment, struct sg_table *table,
			     enum dma_data_direction direction)
{
	dma_unmap_sgtable(attachment->dev, table, direction, DMA_ATTR_SKIP_CPU_SYNC);
	sg_free_table(table);
	kfree(table);
}

static vm_fault_t fault(struct vm_fault *vmf)
{
	struct exported *exported = vmf->vma->vm_private_data;

	if (vmf->pgoff >= exported->count)
		return VM_FAULT_SIGBUS;
	return vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(exported->pages[vmf->pgoff]));
}

static const struct vm_operations_struct mapping_operations = { .fault = fault };

static int map_for_process(struct dma_buf *buffer, struct vm_area_struct *vma)
{
	/* A private mapping would copy pages to where nothing zeroes them. */
	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	vm_flags_set(vma, VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_page_prot = pgprot_writecombine(vm_get_page_prot(vma->vm_flags));
	vma->vm_ops = &mapping_operations;
	vma->vm_private_data = buffer->priv;
	return 0;
}

/* For a driver that copies the picture to its card. */
static int map_for_kernel(struct dma_buf *buffer, struct iosys_map *map)
{
	struct exported *exported = buffer->priv;

	iosys_map_set_vaddr(map, exported->address);
	return 0;
}

static const struct dma_buf_ops buffer_operations = {
	.map_dma_buf = map_for_device,
	.unmap_dma_buf = unmap_for_device,
	.mmap = map_for_process,
	.vmap = map_for_kernel,
	.release = release,
};

static int allocate(struct exported *exported, unsigned int count)
{
	while (exported->count < count) {
		struct page *page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);

		if (!page)
			return -ENOMEM;
		exported->pages[exported->count++] = page;
	}
	exported->is_write_combined = !set_pages_array_wc(exported->pages, count);
	if (exported->is_write_combined)
		exported->address =
			vmap(exported->pages, count, VM_MAP, pgprot_writecombine(PAGE_KERNEL));
	return exported->address ? 0 : -ENOMEM;
}

struct dma_buf *export_pages(size_t size)
{
	DEFINE_DMA_BUF_EXPORT_INFO(description);
	struct exported *exported;
	struct dma_buf *buffer;
	int error;

	if (!size || !PAGE_ALIGNED(size) || size > LACUNA_MAX_SCANOUT_SIZE)
		return ERR_PTR(-EINVAL);
	exported = kvzalloc(struct_size(exported, pages, size / PAGE_SIZE), GFP_KERNEL_ACCOUNT);
	if (!exported)
		return ERR_PTR(-ENOMEM);
	description.ops = &buffer_operations;
	description.size = size;
	description.flags = O_RDWR;
	description.priv = exported;
	error = allocate(exported, size / PAGE_SIZE);
	buffer = error ? ERR_PTR(error) : dma_buf_export(&description);
	if (IS_ERR(buffer))
		free_exported(exported);
	return buffer;
}
