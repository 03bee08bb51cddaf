// SPDX-License-Identifier: GPL-2.0
/* /dev/lacuna-net, whose permissions say who may bridge, and the network ioctls. */
#include <linux/etherdevice.h>
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/uaccess.h>

#include "net.h"

static int port_open(struct inode *inode, struct file *file)
{
	file->private_data = port_create();
	return file->private_data ? 0 : -ENOMEM;
}

static int port_release(struct inode *inode, struct file *file)
{
	port_put(file->private_data);
	return 0;
}

static __poll_t port_poll(struct file *file, poll_table *table)
{
	struct port *port = file->private_data;

	poll_wait(file, &port->readers, table);
	if (READ_ONCE(port->error))
		return READ_ONCE(port->has_told_error) ? 0 : EPOLLIN;
	return skb_queue_empty_lockless(&port->arrivals) ? 0 : EPOLLIN;
}

static const struct file_operations port_operations = {
	.owner = THIS_MODULE,
	.open = port_open,
	.release = port_release,
	.poll = port_poll,
};

static long attach(struct lacuna_session *session, struct lacuna_new_port __user *argument)
{
	struct lacuna_new_port order;
	struct port *port;
	struct file *file;
	int error;

	if (copy_from_user(&order, argument, sizeof(order)))
		return -EFAULT;
	file = fget(order.descriptor);
	if (!file)
		return -EBADF;
	port = file->private_data;
	error = file->f_op != &port_operations || order.zero ? -EINVAL :
		port_attach(port, session, order.interface);
	if (!error) {
		order.doubts = port->doubts;
		ether_addr_copy(order.address, port->address);
		error = copy_to_user(argument, &order, sizeof(order)) ? -EFAULT : 0;
	}
	fput(file);
	return error;
}

static long transfer(struct lacuna_session *session, bool sends, struct lacuna_record __user *order)
{
	struct lacuna_record record;
	struct port *port;
	long count;

	if (copy_from_user(&record, order, sizeof(record)))
		return -EFAULT;
	if (record.length < ETH_HLEN || record.length > LACUNA_MAX_BATCH)
		return -EINVAL;
	port = port_of(session);
	if (!port)
		return -ENODEV;
	count = sends ? send_frame(port, &record) : receive_frame(port, &record);
	port_put(port);
	if (count > 0 && copy_to_user(order, &record, sizeof(record)))
		return -EFAULT;
	return count;
}

static long network_ioctl(struct lacuna_session *session, unsigned int command,
			  unsigned long argument)
{
	if (command == LACUNA_ATTACH_PORT)
		return attach(session, (void __user *)argument);
	return transfer(session, command == LACUNA_SEND_FRAME, (void __user *)argument);
}

static const struct lacuna_channel_ops operations = {
	.owner = THIS_MODULE,
	.ioctl = network_ioctl,
	.erase = port_erase,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "lacuna-net",
	.fops = &port_operations,
};

static int __init lacuna_net_init(void)
{
	int error = ports_init();

	if (error)
		return error;
	error = misc_register(&device);
	if (error)
		ports_exit();
	else
		lacuna_set_channel(LACUNA_NETWORK, &operations);
	return error;
}
module_init(lacuna_net_init);

static void __exit lacuna_net_exit(void)
{
	lacuna_set_channel(LACUNA_NETWORK, NULL);
	misc_deregister(&device);
	ports_exit();
}
module_exit(lacuna_net_exit);

MODULE_DESCRIPTION("Carries private sessions' frames encrypted as far as a network card's driver");
MODULE_LICENSE("GPL");
