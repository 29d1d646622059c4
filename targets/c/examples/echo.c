#include "echo.h"

enum { SLOT_SIZE = 4096 };

static dataflag_attach attach;
static dataflag_sender tx;
static dataflag_receiver rx;
static unsigned char message[SLOT_SIZE];

/* Attaches, however long the header does not suit. */
static void meet_peer(const dataflag_wait *wait)
{
    dataflag_status status, reported = DATAFLAG_OK;

    while ((status = dataflag_connect(&attach, &tx, &rx, wait)) != DATAFLAG_OK) {
        if (status != reported)
            echo_log(dataflag_status_name(reported = status));
        wait->pause(wait->context, UINT32_MAX);
    }
}

/* Returns every message until the session ends, and says why it did. */
static dataflag_status session(const dataflag_wait *wait)
{
    dataflag_status status;
    size_t len;

    do {
        status = dataflag_recv(&rx, message, sizeof message, &len, wait);
        if (status == DATAFLAG_OK)
            status = dataflag_send(&tx, message, len, wait);
    } while (status == DATAFLAG_OK);

    if (status == DATAFLAG_ERROR_CLOSED)
        dataflag_close(&tx);
    return status;
}

dataflag_status echo_serve(const dataflag_window *window, const dataflag_wait *wait)
{
    const dataflag_layout layout = {
        .struct_size = sizeof layout,
        .slots = 4,
        .slot_size = SLOT_SIZE,
    };
    /* The host may format again with another protocol, but messages must fit the buffer. */
    const dataflag_layout insist = {.struct_size = sizeof insist, .slot_size = SLOT_SIZE};
    const dataflag_config config = {
        .struct_size = sizeof config,
        .window = window,
        .insist = &insist,
        .side = DATAFLAG_SIDE_B,
    };
    dataflag_status status = dataflag_format(window, &layout);

    while (status == DATAFLAG_OK && (status = dataflag_attach_init(&attach, &config)) == DATAFLAG_OK) {
        meet_peer(wait);
        echo_log(dataflag_status_name(session(wait)));
    }
    return status;
}
