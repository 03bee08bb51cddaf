// SPDX-License-Identifier: GPL-2.0
/* The sound ioctls. Samples are in clear only here, on a member's thread, and in the ring. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "mixer.h"

static long attach(struct lacuna_session *session, unsigned int descriptor)
{
	struct file *node = fget_raw(descriptor);
	int error;

	if (!node)
		return -EBADF;
	error = mixer_attach(session, &node->f_path);
	fput(node);
	return error;
}

static long hold_socket(struct lacuna_session *session, unsigned int descriptor)
{
	struct file *socket __free(fput) = fget(descriptor);

	if (!socket)
		return -EBADF;
	return S_ISSOCK(file_inode(socket)->i_mode) ? mixer_hold_socket(session, socket) :
						      -ENOTSOCK;
}

static bool is_record_of_frames(size_t length)
{
	return length && length <= LACUNA_MAX_RECORD && length % LACUNA_SOUND_FRAME == 0;
}

static long play_host(struct lacuna_session *session, const void __user *argument)
{
	struct lacuna_host_sound order;
	void *samples;
	long count;

	if (copy_from_user(&order, argument, sizeof(order)))
		return -EFAULT;
	if (!is_record_of_frames(order.length))
		return -EINVAL;
	samples = memdup_user(u64_to_user_ptr(order.address), order.length);
	if (IS_ERR(samples))
		return PTR_ERR(samples);
	count = mixer_play_host(session, samples, order.length / LACUNA_SOUND_FRAME);
	kfree(samples);
	return count;
}

static long play(struct lacuna_session *session, struct lacuna_record *record, void *samples)
{
	if (copy_from_user(samples, u64_to_user_ptr(record->address), record->length))
		return -EFAULT;
	return lacuna_apply(session, LACUNA_OPENS, record, samples) ?:
	       mixer_play(session, samples, record->length / LACUNA_SOUND_FRAME);
}

static long capture(struct lacuna_session *session, struct lacuna_record *record, void *samples)
{
	long count = mixer_record(session, samples, record->length / LACUNA_SOUND_FRAME);
	int error;

	if (count <= 0)
		return count;
	record->length = count * LACUNA_SOUND_FRAME;
	error = lacuna_apply(session, LACUNA_SEALS, record, samples);
	if (error)
		return error;
	return copy_to_user(u64_to_user_ptr(record->address), samples, record->length) ? -EFAULT :
											 count;
}

static long transfer(struct lacuna_session *session, bool plays, struct lacuna_record __user *order)
{
	struct lacuna_record record;
	void *samples;
	long count;

	if (copy_from_user(&record, order, sizeof(record)))
		return -EFAULT;
	if (!is_record_of_frames(record.length))
		return -EINVAL;
	samples = kmalloc(record.length, GFP_KERNEL_ACCOUNT);
	if (!samples)
		return -ENOMEM;
	count = plays ? play(session, &record, samples) : capture(session, &record, samples);
	kfree_sensitive(samples);
	if (count > 0 && !plays && copy_to_user(order, &record, sizeof(record)))
		return -EFAULT;
	return count;
}

static long in_bytes(long frames)
{
	return frames < 0 ? frames : frames * LACUNA_SOUND_FRAME;
}

static long sound_ioctl(struct lacuna_session *session, unsigned int command,
			unsigned long argument)
{
	switch (command) {
	case LACUNA_ATTACH_CARD:
		return attach(session, argument);
	case LACUNA_DETACH_CARDS:
		mixer_detach(session);
		rings_wait_until_closed();
		return 0;
	case LACUNA_HOLD_SOCKET:
		return hold_socket(session, argument);
	case LACUNA_SET_SOUND_GAIN:
		return mixer_set_gain(session, argument);
	case LACUNA_PLAY_HOST_SOUND:
		return in_bytes(play_host(session, (void __user *)argument));
	case LACUNA_START_SOUND:
	case LACUNA_STOP_SOUND:
		return mixer_set_running(session, argument, command == LACUNA_START_SOUND);
	case LACUNA_SOUND_BACKLOG:
		return in_bytes(mixer_backlog(session));
	case LACUNA_PLAY:
	case LACUNA_RECORD:
		return in_bytes(transfer(session, command == LACUNA_PLAY, (void __user *)argument));
	default:
		return -ENOTTY;
	}
}

static const struct lacuna_channel_ops operations = {
	.owner = THIS_MODULE,
	.ioctl = sound_ioctl,
	.erase = mixer_detach,
};

static int __init lacuna_snd_init(void)
{
	int error = rings_init();

	if (!error)
		lacuna_set_channel(LACUNA_SOUND, &operations);
	return error;
}
module_init(lacuna_snd_init);

static void __exit lacuna_snd_exit(void)
{
	lacuna_set_channel(LACUNA_SOUND, NULL);
	mixer_exit();
	rings_exit();
}
module_exit(lacuna_snd_exit);

MODULE_DESCRIPTION("Decrypts and mixes private sessions' sound in the card's own buffer");
MODULE_LICENSE("GPL");
