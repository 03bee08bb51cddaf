// SPDX-License-Identifier: GPL-2.0
/* A frame is opened in pages of its own, which the card reads, and which are then zeroed. */
#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/slab.h>
#include <linux/tcp.h>
#include <linux/uaccess.h>
#include <net/ip.h>
#include <net/ipv6.h>
#include <net/ndisc.h>

#include "net.h"

/* A quarter of a usual ring, at two descriptors a page, so that the host keeps its share. */
#define MAX_PAGES 32
#define PATIENCE msecs_to_jiffies(20)
/* Some drivers peek at the headers that they expect after Ethernet's. They find zeros. */
#define PEEKING 128
/* Smaller ones would let a guest keep the card busy with headers. */
#define MIN_SEGMENT 256

struct departure {
	struct ubuf_info notice;
	struct list_head link;
	struct port *port;
	struct page *page;
	unsigned int length;
};

static struct departure *begin(struct port *port, unsigned int length)
{
	struct departure *departure = kzalloc(sizeof(*departure), GFP_KERNEL_ACCOUNT);

	if (!departure)
		return NULL;
	departure->page = alloc_pages(GFP_KERNEL_ACCOUNT | __GFP_COMP, get_order(length));
	if (!departure->page) {
		kfree(departure);
		return NULL;
	}
	kref_get(&port->users);
	departure->port = port;
	departure->length = length;
	spin_lock_irq(&port->lock);
	list_add(&departure->link, &port->departures);
	port->departing_pages += compound_nr(departure->page);
	spin_unlock_irq(&port->lock);
	return departure;
}

static void finish(struct departure *departure)
{
	struct port *port = departure->port;
	unsigned long flags;

	memzero_explicit(page_address(departure->page), departure->length);
	spin_lock_irqsave(&port->lock, flags);
	list_del(&departure->link);
	port->departing_pages -= compound_nr(departure->page);
	spin_unlock_irqrestore(&port->lock, flags);
	put_page(departure->page);
	kfree(departure);
	wake_up(&port->writers);
	port_put(port);
}

/* Unlike an skb's destructor, it comes only once nothing reads the page any more. */
static void on_sent(struct sk_buff *frame, struct ubuf_info *notice, bool was_not_copied)
{
	/* The skb is then being freed, and its copy of the header names a neighbour. */
	if (frame && was_not_copied)
		memzero_explicit(frame->head, skb_end_offset(frame));
	finish(container_of(notice, struct departure, notice));
}

static const struct ubuf_info_ops notice_operations = { .complete = on_sent };

/* Neighbour discovery is IPv6's ARP. Its receivers ignore it in fragments, as RFC 6980 asks. */
static bool claims_another_address(struct port *port, const u8 *packet, unsigned int length)
{
	static const u8 options_of_type[] = { 8, 16, 24, 24, 40 };
	u8 next = packet[offsetof(struct ipv6hdr, nexthdr)];
	unsigned int at = sizeof(struct ipv6hdr);

	while (at + 8 <= length &&
	       (next == NEXTHDR_HOP || next == NEXTHDR_ROUTING || next == NEXTHDR_DEST)) {
		next = packet[at];
		at += 8 + 8 * packet[at + 1];
	}
	if (next != NEXTHDR_ICMP || at >= length || packet[at] < NDISC_ROUTER_SOLICITATION ||
	    packet[at] > NDISC_REDIRECT)
		return false;
	at += options_of_type[packet[at] - NDISC_ROUTER_SOLICITATION];
	for (; at + 8 <= length; at += 8 * packet[at + 1]) {
		if (!packet[at + 1])
			return true;
		if ((packet[at] == ND_OPT_SOURCE_LL_ADDR || packet[at] == ND_OPT_TARGET_LL_ADDR) &&
		    !ether_addr_equal(packet + at + 2, port->address))
			return true;
	}
	return false;
}

/* Other protocols, such as VLAN tags and pause frames, would act on the host's own link. */
static bool is_allowed(struct port *port, const struct ethhdr *header, unsigned int length)
{
	const struct arphdr *arp = (const struct arphdr *)(header + 1);

	if (!ether_addr_equal(header->h_source, port->address))
		return false;
	if (header->h_proto == htons(ETH_P_ARP))
		return arp->ar_hln == ETH_ALEN && ether_addr_equal((u8 *)(arp + 1), port->address);
	if (header->h_proto == htons(ETH_P_IPV6))
		return !claims_another_address(port, (u8 *)(header + 1), length - ETH_HLEN);
	return header->h_proto == htons(ETH_P_IP);
}

/* Only the headers are copied. From here on, the skb finishes the departure. */
static struct sk_buff *wrap(struct departure *departure, unsigned int copied, unsigned int length)
{
	struct sk_buff *frame = alloc_skb(LL_MAX_HEADER + copied + PEEKING,
					  GFP_KERNEL_ACCOUNT | __GFP_ZERO);
	struct ethhdr *header = page_address(departure->page);

	if (!frame)
		return NULL;
	skb_reserve(frame, LL_MAX_HEADER);
	skb_put_data(frame, header, copied);
	skb_reset_mac_header(frame);
	skb_set_network_header(frame, ETH_HLEN);
	frame->protocol = header->h_proto;
	get_page(departure->page);
	skb_add_rx_frag(frame, 0, departure->page, copied, length - copied,
			page_size(departure->page));
	departure->notice.ops = &notice_operations;
	departure->notice.flags = SKBFL_ZEROCOPY_FRAG;
	refcount_set(&departure->notice.refcnt, 1);
	skb_zcopy_init(frame, &departure->notice);
	return frame;
}

/* Returns the length of the IP header, if TCP follows it directly, and otherwise 0. */
static unsigned int ip_header_length(const struct ethhdr *header)
{
	const struct ipv6hdr *v6 = (const struct ipv6hdr *)(header + 1);
	const struct iphdr *v4 = (const struct iphdr *)(header + 1);

	if (header->h_proto == htons(ETH_P_IPV6))
		return v6->version == 6 && v6->nexthdr == NEXTHDR_TCP ? sizeof(*v6) : 0;
	if (header->h_proto != htons(ETH_P_IP) || v4->version != 4 || v4->ihl != 5)
		return 0;
	return v4->protocol == IPPROTO_TCP && !ip_is_fragment(v4) ? sizeof(*v4) : 0;
}

/* For a record that ends with the size of its segments. */
static struct sk_buff *wrap_segments(struct departure *departure)
{
	/* e1000e would pull so much data up to the headers, and might leave a copy of them. */
	const unsigned int pulled = 4, length = departure->length - sizeof(u16);
	void *bytes = page_address(departure->page);
	unsigned int start = ETH_HLEN + ip_header_length(bytes), end;
	struct tcphdr *tcp = bytes + start;
	struct sk_buff *frame;
	u16 size;

	memcpy(&size, bytes + length, sizeof(size));
	end = start + __tcp_hdrlen(tcp);
	if (start == ETH_HLEN || end < start + sizeof(*tcp) || size < MIN_SEGMENT ||
	    end + size > ETH_FRAME_LEN || end + size >= length)
		return ERR_PTR(-EMSGSIZE);
	frame = wrap(departure, end + pulled, length);
	if (!frame)
		return ERR_PTR(-ENOMEM);
	skb_partial_csum_set(frame, start, offsetof(struct tcphdr, check));
	skb_shinfo(frame)->gso_size = size;
	skb_shinfo(frame)->gso_segs = DIV_ROUND_UP(length - end, size);
	skb_shinfo(frame)->gso_type =
		frame->protocol == htons(ETH_P_IP) ? SKB_GSO_TCPV4 : SKB_GSO_TCPV6;
	return frame;
}

static int refusal(struct sk_buff *frame)
{
	unsigned int length = frame->len;

	if (!frame->dev)
		return -ENODEV;
	if (skb_is_gso(frame)) {
		/* The kernel would cut it by copying, and free the copies unwiped. */
		if (netif_needs_gso(frame, netif_skb_features(frame)))
			return -EOPNOTSUPP;
		length = skb_tcp_all_headers(frame) + skb_shinfo(frame)->gso_size;
	}
	return length <= ETH_HLEN + READ_ONCE(frame->dev->mtu) ? 0 : -EMSGSIZE;
}

/* It passes no queue, filter or tap, any of which could copy it. */
static int transmit(struct port *port, struct sk_buff *frame)
{
	int error;

	guard(rcu)();
	frame->dev = rcu_dereference(port->device);
	error = refusal(frame);
	if (!error)
		return dev_direct_xmit(frame, 0) ? -ENOBUFS : 0;
	kfree_skb(frame);
	return error;
}

static unsigned int padded_length(const struct lacuna_record *record)
{
	return max_t(u32, record->length, ETH_ZLEN);
}

static int open_frame(struct port *port, struct lacuna_record *record, void *bytes)
{
	int error;

	/* The padding of a short frame. A driver would copy the frame to add it. */
	memset(bytes, 0, ETH_ZLEN);
	if (copy_from_user(bytes, u64_to_user_ptr(record->address), record->length))
		return -EFAULT;
	error = lacuna_apply(port->session, LACUNA_OPENS, record, bytes);
	return error ?: is_allowed(port, bytes, padded_length(record)) ? 0 : -EACCES;
}

long send_frame(struct port *port, struct lacuna_record *record)
{
	struct departure *departure;
	struct sk_buff *frame;
	int error = port_check(port);

	if (error)
		return error;
	if (wait_event_killable_timeout(port->writers, READ_ONCE(port->departing_pages) < MAX_PAGES,
					PATIENCE) <= 0)
		return -ENOBUFS;
	departure = begin(port, padded_length(record));
	if (!departure)
		return -ENOMEM;
	error = open_frame(port, record, page_address(departure->page));
	if (error)
		frame = ERR_PTR(error);
	else if (departure->length > ETH_FRAME_LEN)
		frame = wrap_segments(departure);
	else
		frame = wrap(departure, ETH_HLEN, departure->length) ?: ERR_PTR(-ENOMEM);
	if (!IS_ERR(frame))
		return transmit(port, frame);
	finish(departure);
	return PTR_ERR(frame);
}

/* A card that has stalled may keep its frames for long. */
void erase_departures(struct port *port)
{
	struct departure *departure;

	spin_lock_irq(&port->lock);
	list_for_each_entry(departure, &port->departures, link)
		memzero_explicit(page_address(departure->page), departure->length);
	spin_unlock_irq(&port->lock);
}
