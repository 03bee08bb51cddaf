// SPDX-License-Identifier: GPL-2.0
/* Passes a session's sound ioctls, and its end, on to lacuna_snd. */
#include <linux/module.h>

#include "core.h"

static DEFINE_MUTEX(ops_lock);
static const struct lacuna_sound_ops *sound_ops;

void lacuna_set_sound(const struct lacuna_sound_ops *ops)
{
	guard(mutex)(&ops_lock);
	sound_ops = ops;
}
EXPORT_SYMBOL_GPL(lacuna_set_sound);

/* A module that is being unloaded has no card of any session's. */
static const struct lacuna_sound_ops *get_ops(void)
{
	guard(mutex)(&ops_lock);
	return sound_ops && try_module_get(sound_ops->owner) ? sound_ops : NULL;
}

long lacuna_sound_ioctl(struct lacuna_session *session, unsigned int command,
			unsigned long argument)
{
	bool is_set_up = command == LACUNA_ATTACH_CARD || command == LACUNA_DETACH_CARDS;
	const struct lacuna_sound_ops *ops;
	long result;

	if (!is_set_up && !lacuna_is_member(session))
		return -EPERM;
	ops = get_ops();
	if (!ops)
		return -ENOPKG;
	result = ops->ioctl(session, command, argument);
	module_put(ops->owner);
	return result;
}

void lacuna_erase_sound(struct lacuna_session *session)
{
	const struct lacuna_sound_ops *ops = get_ops();

	if (!ops)
		return;
	ops->erase(session);
	module_put(ops->owner);
}
