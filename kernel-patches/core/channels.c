// SPDX-License-Identifier: GPL-2.0
/* Passes a channel's ioctls, and each session's end, on to the module that serves it. */
#include <linux/module.h>

#include "core.h"
#include "lacuna_input_uapi.h"

static DEFINE_MUTEX(ops_lock);
static const struct lacuna_channel_ops *channel_ops[LACUNA_CHANNELS];

void lacuna_set_channel(enum lacuna_channel channel, const struct lacuna_channel_ops *ops)
{
	guard(mutex)(&ops_lock);
	channel_ops[channel] = ops;
}
EXPORT_SYMBOL_GPL(lacuna_set_channel);

/* A module that is being unloaded has nothing of any session's. */
static const struct lacuna_channel_ops *get_ops(enum lacuna_channel channel)
{
	const struct lacuna_channel_ops *ops;

	guard(mutex)(&ops_lock);
	ops = channel_ops[channel];
	return ops && try_module_get(ops->owner) ? ops : NULL;
}

long lacuna_channel_ioctl(struct lacuna_session *session, enum lacuna_channel channel,
			  unsigned int command, unsigned long argument)
{
	bool is_set_up = command == LACUNA_ATTACH_CARD || command == LACUNA_DETACH_CARDS ||
			 command == LACUNA_HOLD_SOCKET || command == LACUNA_SET_SOUND_GAIN ||
			 command == LACUNA_PLAY_HOST_SOUND ||
			 command == LACUNA_ATTACH_PORT || command == LACUNA_BORROW_USB ||
			 command == LACUNA_DESCRIBE_INPUT || channel == LACUNA_DISPLAY;
	const struct lacuna_channel_ops *ops;
	long result;

	if (!is_set_up && !lacuna_is_member(session))
		return -EPERM;
	ops = get_ops(channel);
	if (!ops)
		return -ENOPKG;
	result = ops->ioctl(session, command, argument);
	module_put(ops->owner);
	return result;
}

void lacuna_erase_channels(struct lacuna_session *session)
{
	for (enum lacuna_channel channel = 0; channel < LACUNA_CHANNELS; channel++) {
		const struct lacuna_channel_ops *ops = get_ops(channel);

		if (!ops)
			continue;
		ops->erase(session);
		module_put(ops->owner);
	}
}
