/* Runs the echo. */
#include "../echo.h"
#include "board.h"

/* For a debugger to read. */
const char *volatile last_status;

void echo_log(const char *text)
{
    last_status = text;
}

static dataflag_status spin(void *context, uint32_t round)
{
    (void)context, (void)round;
    return DATAFLAG_OK;
}

int main(void)
{
    const dataflag_window window = {.struct_size = sizeof window, .base = WINDOW_BASE, .size = WINDOW_SIZE};
    const dataflag_wait wait = {.struct_size = sizeof wait, .pause = spin};
    return echo_serve(&window, &wait);
}
