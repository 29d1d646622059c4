#include "echo.h"

enum { SLOT_SIZE = 4096 };
/* After this many polls in a row, the peer counts as idle. */
enum { IDLE_ROUNDS = 1000 };

static dataflag_attach attach;
static dataflag_sender tx;
static dataflag_receiver rx;
static dataflag_qualify qualify;
static unsigned char message[SLOT_SIZE];

/* The platform's wait policy, which also follows `dataflag qualify` while the peer is idle. */
static dataflag_status pause_or_qualify(void *context, uint32_t round)
{
    const dataflag_wait *platform = context;
    dataflag_status status = DATAFLAG_OK;

    if (round >= IDLE_ROUNDS)
        while ((status = dataflag_qualify_step(&qualify)) == DATAFLAG_AGAIN) {}
    return status == DATAFLAG_OK ? platform->pause(platform->context, round) : DATAFLAG_ERROR_CANCELLED;
}

/* Attaches, however long the header does not suit. */
static dataflag_status meet_peer(const dataflag_wait *wait)
{
    dataflag_status status, reported = DATAFLAG_OK;

    while ((status = dataflag_connect(&attach, &tx, &rx, wait)) != DATAFLAG_OK) {
        if (status == DATAFLAG_ERROR_CANCELLED)
            return status;
        if (status == DATAFLAG_ERROR_MISMATCH)
            dataflag_refuse(&attach);
        if (status != reported)
            echo_log(dataflag_status_name(reported = status));
        if ((status = wait->pause(wait->context, UINT32_MAX)) != DATAFLAG_OK)
            return status;
    }
    return status;
}

/* Returns every message until the session ends, and says why it did. */
static dataflag_status session(const dataflag_wait *wait)
{
    dataflag_status status = meet_peer(wait);
    size_t len;

    while (status == DATAFLAG_OK) {
        status = dataflag_recv(&rx, message, sizeof message, &len, wait);
        if (status == DATAFLAG_OK)
            status = dataflag_send(&tx, message, len, wait);
    }
    if (status == DATAFLAG_ERROR_CLOSED)
        dataflag_close(&tx);
    return status;
}

dataflag_status echo_serve(const dataflag_window *window, const dataflag_wait *platform)
{
    static const dataflag_layout layout = {.struct_size = sizeof layout, .slots = 4, .slot_size = SLOT_SIZE};
    /* The host may format again with another protocol, but messages must fit the buffer. */
    static const dataflag_layout insist = {.struct_size = sizeof insist, .slot_size = SLOT_SIZE};
    static dataflag_config config = {.struct_size = sizeof config, .insist = &insist, .side = DATAFLAG_SIDE_B};
    static dataflag_wait wait = {.struct_size = sizeof wait, .pause = pause_or_qualify};

    config.window = window;
    wait.context = (void *)platform;
    dataflag_status status = dataflag_format(window, &layout);
    if (status == DATAFLAG_OK)
        status = dataflag_qualify_init(&qualify, &config);
    while (status == DATAFLAG_OK && (status = dataflag_attach_init(&attach, &config)) == DATAFLAG_OK)
        echo_log(dataflag_status_name(session(&wait)));
    return status;
}
