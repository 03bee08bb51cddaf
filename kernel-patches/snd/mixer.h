/* SPDX-License-Identifier: GPL-2.0 */
/* A stream is one session's share of a ring. Each function locks for itself. */
#ifndef LACUNA_MIXER_H
#define LACUNA_MIXER_H

#include "lacuna.h"
#include "ring.h"

void mixer_exit(void);

int mixer_attach(struct lacuna_session *session, const struct path *node);
void mixer_detach(struct lacuna_session *session);
int mixer_hold_socket(struct lacuna_session *session, struct file *socket);
int mixer_set_gain(struct lacuna_session *session, unsigned long gain);
int mixer_set_running(struct lacuna_session *session, unsigned long direction, bool is_running);

/* These count in frames. */
long mixer_backlog(struct lacuna_session *session);
long mixer_play(struct lacuna_session *session, const struct frame *frames, size_t count);
long mixer_play_host(struct lacuna_session *session, const struct frame *frames, size_t count);
long mixer_record(struct lacuna_session *session, struct frame *frames, size_t room);

#endif
