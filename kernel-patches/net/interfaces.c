// SPDX-License-Identifier: GPL-2.0
/* The interfaces that have ports, and what could copy a frame on them. */
#include <linux/dma-mapping.h>
#include <linux/ethtool.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <linux/slab.h>
#include <net/rps.h>

#include "net.h"

#if LINUX_SINCE(6, 15)
#include <net/netdev_lock.h>
#else
static void netdev_lock_ops(struct net_device *device) {}
static void netdev_unlock_ops(struct net_device *device) {}
#endif

/* They join frames before any handler runs, and free the headers unwiped. */
#define JOINING (NETIF_F_GRO | NETIF_F_GRO_HW | NETIF_F_LRO)
/* The handler stays this long after the last port, for frames that were already in the ring. */
#define LINGER (2 * HZ)

struct iface {
	struct list_head link;
	struct net_device *device;
	unsigned int ports;
	netdev_features_t suspended;
};

static LIST_HEAD(ifaces);

static struct iface *iface_of(struct net_device *device)
{
	struct iface *iface;

	list_for_each_entry(iface, &ifaces, link)
		if (iface->device == device)
			return iface;
	return NULL;
}

static void want_features(struct net_device *device, netdev_features_t features)
{
	netdev_lock_ops(device);
	device->wanted_features = features;
	netdev_update_features(device);
	netdev_unlock_ops(device);
}

static void destroy(struct iface *iface)
{
	netdev_rx_handler_unregister(iface->device);
	dev_set_allmulti(iface->device, -1);
	want_features(iface->device, iface->device->wanted_features | iface->suspended);
	list_del(&iface->link);
	kfree(iface);
}

static void destroy_unused(struct work_struct *work)
{
	struct iface *iface, *next;

	rtnl_lock();
	/* It is pending again if a port went while it waited for the lock. */
	list_for_each_entry_safe(iface, next, &ifaces, link)
		if (!iface->ports && !work_pending(work))
			destroy(iface);
	rtnl_unlock();
}

static DECLARE_DELAYED_WORK(reaper, destroy_unused);

static bool is_wired_card(struct net_device *device)
{
#if IS_ENABLED(CONFIG_CFG80211)
	if (device->ieee80211_ptr)
		return false;
#endif
	return device->type == ARPHRD_ETHER && device->dev.parent;
}

static int create(struct net_device *device)
{
	struct iface *iface = kzalloc(sizeof(*iface), GFP_KERNEL);
	int error = iface ? netdev_rx_handler_register(device, receive_from_wire, NULL) : -ENOMEM;

	if (!error) {
		/* IPv6 finds neighbours by multicast, at addresses that only the guest knows. */
		error = dev_set_allmulti(device, 1);
		if (error)
			netdev_rx_handler_unregister(device);
	}
	if (error) {
		kfree(iface);
		return error;
	}
	iface->device = device;
	iface->suspended = device->wanted_features & JOINING;
	want_features(device, device->wanted_features & ~JOINING);
	list_add(&iface->link, &ifaces);
	return 0;
}

int iface_take(struct net_device *device)
{
	int error;

	if (!is_wired_card(device))
		return -EMEDIUMTYPE;
	if (!netif_running(device))
		return -ENETDOWN;
	error = iface_of(device) ? 0 : create(device);
	if (!error)
		iface_of(device)->ports++;
	return error;
}

void iface_release(struct net_device *device)
{
	iface_of(device)->ports--;
	mod_delayed_work(system_long_wq, &reaper, LINGER);
}

/* It has no ports. */
void iface_forget(struct net_device *device)
{
	struct iface *iface = iface_of(device);

	if (iface)
		destroy(iface);
}

void ifaces_exit(void)
{
	if (cancel_delayed_work_sync(&reaper))
		schedule_timeout_uninterruptible(LINGER);
	destroy_unused(&reaper.work);
}

static bool has_driver(struct net_device *device, const char *name)
{
	return !strcmp(dev_driver_string(device->dev.parent), name);
}

u32 iface_lasting_doubts(struct net_device *device)
{
	if (!has_driver(device, "e1000e") && !has_driver(device, "igb"))
		return LACUNA_DOUBT_DRIVER;
	/* Only bounce buffers limit a mapping's size. */
	return dma_max_mapping_size(device->dev.parent) == SIZE_MAX ? 0 : LACUNA_DOUBT_BOUNCED;
}

static bool is_hooked(struct net_device *device)
{
	bool hooked = rcu_access_pointer(device->xdp_prog) || dev_xdp_prog_count(device);

#ifdef CONFIG_NET_XGRESS
	hooked |= !!rcu_access_pointer(device->tcx_ingress);
#endif
#ifdef CONFIG_NETFILTER_INGRESS
	hooked |= !!rcu_access_pointer(device->nf_hooks_ingress);
#endif
#ifdef CONFIG_RPS
	hooked |= static_key_enabled(&rps_needed);
#endif
	return hooked;
}

/* Those that can arise at any time. */
u32 iface_doubts(struct net_device *device)
{
	u32 doubts = is_hooked(device) ? LACUNA_DOUBT_HOOKED : 0;

	if ((device->features & (JOINING | NETIF_F_SG)) != NETIF_F_SG)
		doubts |= LACUNA_DOUBT_OFFLOADS;
	/* Its only private flag is legacy-rx, with which it copies the start of each frame. */
	if (has_driver(device, "igb") && device->ethtool_ops->get_priv_flags(device))
		doubts |= LACUNA_DOUBT_OFFLOADS;
	if (READ_ONCE(device->mtu) > ETH_DATA_LEN)
		doubts |= LACUNA_DOUBT_JUMBO_FRAMES;
	if (dev_nit_active(device) || device->flags & IFF_PROMISC)
		doubts |= LACUNA_DOUBT_TAPPED;
	return doubts;
}
