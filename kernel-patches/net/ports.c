// SPDX-License-Identifier: GPL-2.0
/* A port's life: it is opened, attached to a session and an interface, and erased. */
#include <linux/etherdevice.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/rtnetlink.h>
#include <linux/slab.h>

#include "net.h"

/* Those of sessions that have not been erased. Each has a reference from here. */
LIST_HEAD(ports);

struct port *port_create(void)
{
	struct port *port = kzalloc(sizeof(*port), GFP_KERNEL_ACCOUNT);

	if (!port)
		return NULL;
	__module_get(THIS_MODULE);
	kref_init(&port->users);
	skb_queue_head_init(&port->arrivals);
	init_waitqueue_head(&port->readers);
	spin_lock_init(&port->lock);
	INIT_LIST_HEAD(&port->departures);
	init_waitqueue_head(&port->writers);
	return port;
}

static void free_port(struct kref *users)
{
	struct port *port = container_of(users, struct port, users);

	kfree_rcu(port, rcu);
	module_put(THIS_MODULE);
}

/* It may be called in any context. */
void port_put(struct port *port)
{
	kref_put(&port->users, free_port);
}

/* The caller gets a reference. */
struct port *port_of(struct lacuna_session *session)
{
	struct port *port;

	guard(rcu)();
	list_for_each_entry_rcu(port, &ports, link)
		if (port->session == session && kref_get_unless_zero(&port->users))
			return port;
	return NULL;
}

static int attach(struct port *port, struct lacuna_session *session, struct net_device *device)
{
	struct port *other = port_of(session);
	int error;

	if (other)
		port_put(other);
	if (other || port->session)
		return -EEXIST;
	if (lacuna_has_ended(session))
		return -ESHUTDOWN;
	error = device ? iface_take(device) : -ENODEV;
	if (error)
		return error;
	eth_random_addr(port->address);
	error = dev_uc_add_excl(device, port->address);
	if (error) {
		iface_release(device);
		return error;
	}
	port->session = session;
	port->doubts = iface_lasting_doubts(device) | iface_doubts(device);
	rcu_assign_pointer(port->device, device);
	kref_get(&port->users);
	list_add_rcu(&port->link, &ports);
	return 0;
}

int port_attach(struct port *port, struct lacuna_session *session, int interface)
{
	int error;

	rtnl_lock();
	error = attach(port, session, __dev_get_by_index(current->nsproxy->net_ns, interface));
	rtnl_unlock();
	return error;
}

static void fail(struct port *port, int error)
{
	cmpxchg(&port->error, 0, error);
	wake_up_all(&port->readers);
}

/* A port that began sealed stops, where it would otherwise go on exposed. */
int port_check(struct port *port)
{
	struct net_device *device;

	guard(rcu)();
	device = rcu_dereference(port->device);
	if (device && !port->doubts && !READ_ONCE(port->error) && iface_doubts(device))
		fail(port, -ESTALE);
	return READ_ONCE(port->error);
}

static void unplug(struct port *port)
{
	struct net_device *device = rcu_replace_pointer_rtnl(port->device, NULL);

	if (!device)
		return;
	fail(port, -ENODEV);
	dev_uc_del(device, port->address);
	iface_release(device);
	synchronize_net();
	erase_arrivals(port);
}

void port_erase(struct lacuna_session *session)
{
	struct port *port;

	rtnl_lock();
	port = port_of(session);
	if (port) {
		unplug(port);
		list_del_rcu(&port->link);
		port_put(port);
	}
	rtnl_unlock();
	if (!port)
		return;
	erase_departures(port);
	port_put(port);
}

static int on_device_event(struct notifier_block *block, unsigned long event, void *information)
{
	struct net_device *device = netdev_notifier_info_to_dev(information);
	struct port *port;

	if (event != NETDEV_UNREGISTER)
		return NOTIFY_DONE;
	list_for_each_entry(port, &ports, link)
		if (rtnl_dereference(port->device) == device)
			unplug(port);
	iface_forget(device);
	return NOTIFY_OK;
}

static struct notifier_block device_notifier = { .notifier_call = on_device_event };

int ports_init(void)
{
	return register_netdevice_notifier(&device_notifier);
}

void ports_exit(void)
{
	ifaces_exit();
	unregister_netdevice_notifier(&device_notifier);
	/* The last port may have gone in a driver's interrupt, which may still be in this code. */
	synchronize_net();
}
