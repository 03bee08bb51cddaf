// SPDX-License-Identifier: GPL-2.0
/*
 * A frame waits in the buffer that the card wrote, until a member's thread
 * seals it. So no key is ever on another task's stack, or in its registers.
 */
#include <linux/etherdevice.h>
#include <linux/if_vlan.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "net.h"

#define MAX_ARRIVALS 512

/* Bytes that have another owner, as fragments can, are not this module's to change. */
static void discard(struct sk_buff *frame)
{
	if (!skb_cloned(frame))
		memzero_explicit(frame->head, skb_end_offset(frame));
	/* The card's hash of the addresses can be reversed. */
	skb_clear_hash(frame);
	frame->csum = 0;
	consume_skb(frame);
}

static bool wants(struct port *port, struct sk_buff *frame)
{
	return rcu_access_pointer(port->device) == frame->dev && !READ_ONCE(port->error) &&
	       !skb_vlan_tag_present(frame) &&
	       skb_queue_len_lockless(&port->arrivals) < MAX_ARRIVALS;
}

static void deliver(struct port *port, struct sk_buff *frame)
{
	if (!frame)
		return;
	skb_queue_tail(&port->arrivals, frame);
	wake_up_interruptible(&port->readers);
}

rx_handler_result_t receive_from_wire(struct sk_buff **place)
{
	struct sk_buff *frame = *place;
	struct port *port;

	if (frame->pkt_type == PACKET_BROADCAST || frame->pkt_type == PACKET_MULTICAST)
		list_for_each_entry_rcu(port, &ports, link)
			if (wants(port, frame))
				deliver(port, skb_clone(frame, GFP_ATOMIC));
	if (frame->pkt_type != PACKET_OTHERHOST)
		return RX_HANDLER_PASS;

	frame = skb_share_check(frame, GFP_ATOMIC);
	if (!frame)
		return RX_HANDLER_CONSUMED;
	list_for_each_entry_rcu(port, &ports, link) {
		if (ether_addr_equal_unaligned(eth_hdr(frame)->h_dest, port->address) &&
		    wants(port, frame)) {
			deliver(port, frame);
			return RX_HANDLER_CONSUMED;
		}
	}
	/* The host would drop it, and it may be for a session that has just ended. */
	discard(frame);
	return RX_HANDLER_CONSUMED;
}

/* Returns how many bytes it has filled. */
static unsigned int take(struct port *port, void *bytes, unsigned int room)
{
	unsigned int used = 0;

	for (int i = 0; used + sizeof(u16) + ETH_FRAME_LEN <= room && i < MAX_ARRIVALS; i++) {
		struct sk_buff *frame = skb_dequeue(&port->arrivals);
		void *copy = bytes + used + sizeof(u16);
		u16 length;

		if (!frame)
			break;
		length = ETH_HLEN + frame->len;
		/* A virtual card can leave the checksum to its reader. */
		if (frame->len <= ETH_DATA_LEN &&
		    (frame->ip_summed != CHECKSUM_PARTIAL || !skb_checksum_help(frame)) &&
		    !skb_copy_bits(frame, 0, copy + ETH_HLEN, frame->len)) {
			memcpy(copy, eth_hdr(frame), ETH_HLEN);
			memcpy(bytes + used, &length, sizeof(length));
			used += sizeof(length) + length;
		}
		discard(frame);
	}
	return used;
}

long receive_frame(struct port *port, struct lacuna_record *record)
{
	int error = port_check(port);
	void *bytes;

	if (error) {
		WRITE_ONCE(port->has_told_error, true);
		return error;
	}
	/* All of it is zeroed afterwards, so it is no larger than the frames need. */
	record->length = min_t(u32, record->length, (sizeof(u16) + ETH_FRAME_LEN) *
						    skb_queue_len_lockless(&port->arrivals));
	if (!record->length)
		return 0;
	bytes = kmalloc(record->length, GFP_KERNEL_ACCOUNT);
	if (!bytes)
		return -ENOMEM;
	record->length = take(port, bytes, record->length);
	if (record->length)
		error = lacuna_apply(port->session, LACUNA_SEALS, record, bytes);
	if (!error && copy_to_user(u64_to_user_ptr(record->address), bytes, record->length))
		error = -EFAULT;
	kfree_sensitive(bytes);
	return error ?: (long)record->length;
}

void erase_arrivals(struct port *port)
{
	struct sk_buff *frame;

	while ((frame = skb_dequeue(&port->arrivals)))
		discard(frame);
}
