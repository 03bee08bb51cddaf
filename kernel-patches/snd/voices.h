/* SPDX-License-Identifier: GPL-2.0 */
/* A voice is one session's share of a ring. Each function locks for itself. */
#ifndef LACUNA_VOICES_H
#define LACUNA_VOICES_H

#include "lacuna.h"
#include "ring.h"

void voices_exit(void);

int voices_attach(struct lacuna_session *session, const struct path *node);
void voices_detach(struct lacuna_session *session);
int voices_set_running(struct lacuna_session *session, unsigned long direction, bool is_running);

/* These count in frames. */
long voices_backlog(struct lacuna_session *session);
long voices_play(struct lacuna_session *session, const struct frame *frames, size_t count);
long voices_record(struct lacuna_session *session, struct frame *frames, size_t room);

#endif
