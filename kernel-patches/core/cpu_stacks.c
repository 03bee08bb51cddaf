// SPDX-License-Identifier: GPL-2.0
/* Clears each CPU's interrupt, exception and entry stacks, which hold interrupted registers. */
#include <linux/cpu.h>
#include <linux/irq_work.h>
#include <linux/sched/task_stack.h>
#include <linux/smp.h>
#include <linux/vmalloc.h>
#include <asm/cpu_entry_area.h>

#include "core.h"

static DEFINE_PER_CPU(void *, interrupt_stack);
static enum cpuhp_state hotplug_state;

static void note_stack(struct irq_work *work)
{
	this_cpu_write(interrupt_stack, (void *)(current_stack_pointer & PAGE_MASK));
}

static bool is_mapped(void *address)
{
	return is_vmalloc_addr(address) && vmalloc_to_page(address);
}

/* Its address is not exported. So an interrupt looks, and the guard pages give the ends. */
static int find_interrupt_stack(unsigned int cpu)
{
	struct irq_work look = IRQ_WORK_INIT_HARD(note_stack);
	void *start, *end;

	irq_work_queue(&look);
	irq_work_sync(&look);
	start = per_cpu(interrupt_stack, cpu);
	if (!is_mapped(start) || object_is_on_stack(start))
		return lacuna_refuse_kernel("its interrupt stacks cannot be found");
	for (end = start; is_mapped(end); end += PAGE_SIZE)
		;
	while (is_mapped(start - PAGE_SIZE))
		start -= PAGE_SIZE;
	per_cpu(interrupt_stack, cpu) = start;
	if (end - start != IRQ_STACK_SIZE)
		return lacuna_refuse_kernel("its interrupt stacks have an unknown size");
	return 0;
}

/* A task is on none of them, and an NMI that comes meanwhile is over before this goes on. */
static int clear_own_stacks(void *unused)
{
	struct cpu_entry_area *area;

	guard(irqsave)();
	area = get_cpu_entry_area(smp_processor_id());
	lacuna_clear_pages(this_cpu_read(interrupt_stack), IRQ_STACK_SIZE);
	lacuna_clear_pages(&area->entry_stack_page, sizeof(area->entry_stack_page));
	lacuna_clear_pages(area->estacks.DF_stack, sizeof(area->estacks.DF_stack));
	lacuna_clear_pages(area->estacks.NMI_stack, sizeof(area->estacks.NMI_stack));
	lacuna_clear_pages(area->estacks.DB_stack, sizeof(area->estacks.DB_stack));
	lacuna_clear_pages(area->estacks.MCE_stack, sizeof(area->estacks.MCE_stack));
	return 0;
}

static int before_going_offline(unsigned int cpu)
{
	return clear_own_stacks(NULL);
}

void lacuna_clear_cpu_stacks(void)
{
	unsigned int cpu;

	cpus_read_lock();
	for_each_online_cpu(cpu)
		smp_call_on_cpu(cpu, clear_own_stacks, NULL, false);
	cpus_read_unlock();
}
EXPORT_SYMBOL_GPL(lacuna_clear_cpu_stacks);

int lacuna_cpu_stacks_init(void)
{
	int state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "lacuna:stacks", find_interrupt_stack,
				      before_going_offline);

	if (state < 0)
		return state;
	hotplug_state = state;
	return 0;
}

void lacuna_cpu_stacks_exit(void)
{
	cpuhp_remove_state_nocalls(hotplug_state);
}
