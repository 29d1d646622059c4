/* The smallest whole echo: it formats, attaches, sends, receives, and attaches again after a fault. */
#include "board.h"
#include "dataflag.h"

static dataflag_attach attach;
static dataflag_sender tx;
static dataflag_receiver rx;
static char buf[4096];

static dataflag_status spin(void *context, uint32_t round)
{
    (void)context, (void)round;
    return DATAFLAG_OK;
}

static const dataflag_window window = {.struct_size = sizeof window, .base = WINDOW_BASE, .size = WINDOW_SIZE};
static const dataflag_layout layout = {.struct_size = sizeof layout, .slots = 4, .slot_size = sizeof buf};
static const dataflag_config config = {.struct_size = sizeof config, .window = &window, .side = DATAFLAG_SIDE_B};
static const dataflag_wait wait = {.struct_size = sizeof wait, .pause = spin};

int main(void)
{
    dataflag_status status = dataflag_format(&window, &layout);
    while (!status && !(status = dataflag_attach_init(&attach, &config))) {
        size_t len;
        dataflag_status ended = dataflag_connect(&attach, &tx, &rx, &wait);
        while (!ended && !(ended = dataflag_recv(&rx, buf, sizeof buf, &len, &wait)))
            ended = dataflag_send(&tx, buf, len, &wait);
    }
    return status;
}
