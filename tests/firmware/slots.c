/* Tests of messages that are written and read in pieces, or in place. */
#include "api.h"

static dataflag_reservation slot;
static dataflag_payload payload = {.struct_size = sizeof payload};

static void receives(size_t size)
{
    OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
    CHECK(len == size && memcmp(buf, data, size) == 0);
}

static void pieces_cross_every_protocol(void)
{
    for (uint32_t protocol = DATAFLAG_PROTOCOL_AUTO; protocol <= DATAFLAG_PROTOCOL_SIGNAL; protocol++) {
        open_link(window_on(memory[0]), protocol);
        const dataflag_piece pieces[] = {{data, 3}, {NULL, 0}, {data + 3, 700}, {data + 703, 797}};
        OK(dataflag_send_vectored(&a.tx, pieces, 4, NULL));
        receives(SLOT);
        OK(dataflag_send_vectored(&a.tx, NULL, 0, NULL));
        receives(0);

        OK(dataflag_reserve(&a.tx, &slot, SLOT, NULL, NULL));
        for (size_t at = 0; at < SLOT; at += 75)
            OK(dataflag_append(&a.tx, &slot, data + at, 75));
        GIVES(ERROR_TOO_LONG, dataflag_append(&a.tx, &slot, data, 1));
        GIVES(AGAIN, dataflag_release(&b.rx, NULL));
        OK(dataflag_commit(&a.tx, &slot));

        OK(dataflag_peek(&b.rx, &payload, NULL));
        CHECK(payload.len == SLOT);
        memset(buf, 0, sizeof buf);
        for (size_t at = 0; at < SLOT; at += len)
            OK(dataflag_peek_at(&b.rx, at, buf + at, 101 < SLOT - at ? 101 : SLOT - at, &len, NULL));
        CHECK(memcmp(buf, data, SLOT) == 0);
        OK(dataflag_peek_at(&b.rx, SLOT, buf, 1, &len, NULL));
        CHECK(len == 0);
        OK(dataflag_release(&b.rx, NULL));
        GIVES(AGAIN, dataflag_peek(&b.rx, &payload, NULL));
        exchange();
    }
}

static void blocks_are_read_before_the_message_is_whole(void)
{
    open_link(window_on(memory[0]), DATAFLAG_PROTOCOL_LINE);
    /* What was read of one message says nothing about the next. */
    OK(dataflag_send(&a.tx, data, SLOT, NULL));
    OK(dataflag_peek_at(&b.rx, 0, buf, sizeof buf, &len, NULL));
    receives(SLOT);

    OK(dataflag_reserve(&a.tx, &slot, 200, &payload, NULL));
    CHECK(!payload.raw);
    OK(dataflag_append(&a.tx, &slot, data, 120));
    GIVES(AGAIN, dataflag_release(&b.rx, NULL));
    OK(dataflag_peek_at(&b.rx, 0, buf, sizeof buf, &len, NULL));
    CHECK(len == 112 && memcmp(buf, data, len) == 0);
    GIVES(AGAIN, dataflag_peek_at(&b.rx, 112, buf, sizeof buf, &len, NULL));
    OK(dataflag_append(&a.tx, &slot, data + 120, 80));
    OK(dataflag_commit(&a.tx, &slot));
    OK(dataflag_release(&b.rx, NULL));
}

static void a_slot_is_filled_and_drained_in_place(void)
{
    const uint32_t protocols[] = {DATAFLAG_PROTOCOL_AUTO, DATAFLAG_PROTOCOL_SIGNAL};
    dataflag_window window = window_on(memory[0]);
    for (size_t run = 0; run < 4; run++) {
        window.memory = run / 2;
        open_link(window, protocols[run % 2]);
        OK(dataflag_reserve(&a.tx, &slot, SLOT, &payload, NULL));
        CHECK(payload.raw && payload.len == SLOT && (uintptr_t)payload.data % 32 == 0);
        void *filled = memcpy(payload.data, data, 999);
        if (run % 2)
            OK(dataflag_set_immediate(&a.tx, &slot, 42));
        else
            GIVES(ERROR_NO_IMMEDIATE, dataflag_set_immediate(&a.tx, &slot, 42));
        GIVES(AGAIN, dataflag_peek(&b.rx, &payload, NULL));
        OK(dataflag_commit_raw(&a.tx, &slot, 999));

        OK(dataflag_peek(&b.rx, &payload, NULL));
        CHECK(payload.raw && payload.data == filled && payload.len == 999);
        CHECK(payload.immediate == (run % 2 ? 42 : 0) && memcmp(payload.data, data, 999) == 0);
        OK(dataflag_beat(&b.rx));
        GIVES(AGAIN, dataflag_flush(&a.tx, NULL));
        OK(dataflag_release(&b.rx, NULL));
        OK(dataflag_flush(&a.tx, NULL));
    }
}

static void misuse_is_refused(void)
{
    dataflag_reservation other;
    open_link(window_on(memory[0]), DATAFLAG_PROTOCOL_LINE);
    GIVES(ERROR_TOO_LONG, dataflag_reserve(&a.tx, &slot, SLOT + 1, NULL, NULL));
    GIVES(ERROR_NULL, dataflag_reserve(&a.tx, NULL, 1, NULL, NULL));
    GIVES(ERROR_STRUCT_SIZE, dataflag_peek(&b.rx, &(dataflag_payload){0}, NULL));
    GIVES(ERROR_NULL, dataflag_send_vectored(&a.tx, &(dataflag_piece){NULL, 1}, 1, NULL));
    GIVES(ERROR_TOO_LONG, dataflag_send_vectored(&a.tx, (dataflag_piece[]){{data, SLOT}, {data, 1}}, 2, NULL));

    OK(dataflag_reserve(&a.tx, &slot, 100, NULL, NULL));
    GIVES(ERROR_STATE, dataflag_send(&a.tx, data, 1, NULL));
    GIVES(ERROR_STATE, dataflag_reserve(&a.tx, &other, 1, NULL, NULL));
    GIVES(ERROR_STATE, dataflag_commit(&b.tx, &slot));
    GIVES(ERROR_INCOMPLETE, dataflag_commit(&a.tx, &slot));
    GIVES(ERROR_STATE, dataflag_commit(&a.tx, &slot));
    OK(dataflag_reserve(&a.tx, &slot, 100, NULL, NULL));
    GIVES(ERROR_NOT_RAW, dataflag_commit_raw(&a.tx, &slot, 100));
    OK(dataflag_reserve(&a.tx, &slot, 100, NULL, NULL));
    OK(dataflag_cancel_reservation(&a.tx, &slot));
    exchange();

    /* A reservation of a former session writes nothing. */
    OK(dataflag_reserve(&a.tx, &slot, 100, NULL, NULL));
    open_link(window_on(memory[0]), DATAFLAG_PROTOCOL_LINE);
    OK(dataflag_reserve(&a.tx, &other, 100, NULL, NULL));
    GIVES(ERROR_STATE, dataflag_append(&a.tx, &slot, data, 100));
    GIVES(AGAIN, dataflag_peek(&b.rx, &payload, NULL));

    OK(dataflag_append(&a.tx, &other, data, 60));
    OK(dataflag_cancel_reservation(&a.tx, &other));
    GIVES(ERROR_ABANDONED, dataflag_send(&a.tx, data, 1, NULL));
    GIVES(ERROR_PEER_ABORTED, dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
}

int main(void)
{
    fill_data();
    pieces_cross_every_protocol();
    blocks_are_read_before_the_message_is_whole();
    a_slot_is_filled_and_drained_in_place();
    misuse_is_refused();
    puts("passed");
    return 0;
}
