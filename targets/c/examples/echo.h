/* An echo for side b, which runs unchanged on a host and on bare metal. */
#ifndef ECHO_H
#define ECHO_H

#include "dataflag.h"

/* Formats the window and serves one peer after another. Returns only if the set-up is wrong. */
dataflag_status echo_serve(const dataflag_window *window, const dataflag_wait *wait);

/* The platform's way to say why a session ended, or cannot start. */
void echo_log(const char *text);

#endif
