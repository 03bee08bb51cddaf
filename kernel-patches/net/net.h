/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LACUNA_NET_H
#define LACUNA_NET_H

#include <linux/netdevice.h>

#include "lacuna.h"

/* One open file of /dev/lacuna-net, and once attached, a session's place on an interface. */
struct port {
	struct kref users;
	struct rcu_head rcu;

	/* The RTNL guards these, and RCU their readers. Only the last two ever change back. */
	struct lacuna_session *session;
	u8 address[ETH_ALEN] __aligned(2);
	u32 doubts;
	struct list_head link;
	struct net_device __rcu *device;

	/* Why it carries nothing any more, and whether a reader has heard that. */
	int error;
	bool has_told_error;
	struct sk_buff_head arrivals;
	wait_queue_head_t readers;

	/* Guards the two below. */
	spinlock_t lock;
	struct list_head departures;
	unsigned int departing_pages;
	wait_queue_head_t writers;
};

/* ports.c */
extern struct list_head ports;
struct port *port_create(void);
void port_put(struct port *port);
struct port *port_of(struct lacuna_session *session);
int port_attach(struct port *port, struct lacuna_session *session, int interface);
int port_check(struct port *port);
void port_erase(struct lacuna_session *session);
int ports_init(void);
void ports_exit(void);

/* interfaces.c. Those that change anything need the RTNL. */
int iface_take(struct net_device *device);
void iface_release(struct net_device *device);
void iface_forget(struct net_device *device);
void ifaces_exit(void);
u32 iface_lasting_doubts(struct net_device *device);
u32 iface_doubts(struct net_device *device);

/* receive.c */
rx_handler_result_t receive_from_wire(struct sk_buff **place);
long receive_frame(struct port *port, struct lacuna_record *record);
void erase_arrivals(struct port *port);

/* send.c */
long send_frame(struct port *port, struct lacuna_record *record);
void erase_departures(struct port *port);

#endif
