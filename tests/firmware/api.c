/* Tests of the C API, as C sees it. */
#include "api.h"

/* The test that builds this passes in the crate's version. */
#if DATAFLAG_VERSION_MAJOR != CRATE_MAJOR || DATAFLAG_VERSION_MINOR != CRATE_MINOR || \
    DATAFLAG_VERSION_PATCH != CRATE_PATCH
#error "the version in targets/c/src/lib.rs is not the crate's"
#endif

static void every_protocol_on_both_kinds_of_memory(void)
{
    for (uint32_t protocol = DATAFLAG_PROTOCOL_AUTO; protocol <= DATAFLAG_PROTOCOL_SIGNAL; protocol++) {
        dataflag_window window = window_on(memory[0]);
        for (; window.memory <= DATAFLAG_MEMORY_COHERENT; window.memory++) {
            dataflag_info info = {.struct_size = sizeof info};
            open_link(window, protocol);
            exchange();
            OK(dataflag_receiver_info(&b.rx, &info));
            CHECK(info.protocol == protocol && info.capacity == SLOT && info.messages > 50);
        }
    }
}

/* A NIC that queues puts, and lands each batch last first. */
typedef struct {
    unsigned char *remote;
    struct {
        size_t offset;
        unsigned char word[4];
    } queue[SIZE / 4];
    size_t queued;
    int broken;
} nic;

static int32_t fence(void *context)
{
    nic *self = context;
    while (self->queued > 0) {
        self->queued--;
        memcpy(self->remote + self->queue[self->queued].offset, self->queue[self->queued].word, 4);
    }
    return self->broken;
}

static int32_t put(void *context, size_t offset, const void *bytes, size_t size)
{
    nic *self = context;
    CHECK(offset % 4 == 0 && size % 4 == 0 && offset + size <= SIZE);
    for (size_t at = 0; at < size; at += 4) {
        /* Writes to one address keep their order. */
        size_t index = 0;
        while (index < self->queued && self->queue[index].offset != offset + at)
            index++;
        self->queued += index == self->queued;
        self->queue[index].offset = offset + at;
        memcpy(self->queue[index].word, (const char *)bytes + at, 4);
    }
    return self->broken;
}

static void ring_when_landed(void *context)
{
    CHECK(((nic *)context)->queued == 0);
}

static void a_window_of_callbacks(void)
{
    static nic to_a = {.remote = memory[0]}, to_b = {.remote = memory[1]};
    const uint32_t sound[] = {DATAFLAG_PROTOCOL_AUTO, DATAFLAG_PROTOCOL_LL, DATAFLAG_PROTOCOL_CHECKSUM,
                              DATAFLAG_PROTOCOL_SENTINEL, DATAFLAG_PROTOCOL_SIGNAL};
    dataflag_window in_a = window_on(memory[0]), in_b = window_on(memory[1]), out_a = window_on(NULL), out_b;
    out_a.memory = DATAFLAG_MEMORY_CALLBACKS, out_a.put = put, out_a.fence = fence, out_a.context = &to_b;
    in_a.atomic = in_b.atomic = out_a.atomic = 8;
    out_b = out_a, out_b.context = &to_a, out_b.notify = ring_when_landed;
    dataflag_config for_a = config_of(DATAFLAG_SIDE_A, &in_a, &out_a);

    for (size_t index = 0; index < sizeof sound / sizeof *sound; index++) {
        dataflag_layout layout = layout_of(sound[index]);
        OK(dataflag_format_inbox(&in_a, DATAFLAG_SIDE_A, &layout));
        OK(dataflag_format_inbox(&out_a, DATAFLAG_SIDE_B, &layout));
        connect_both(for_a, config_of(DATAFLAG_SIDE_B, &in_b, &out_b));
        exchange();
    }
    to_b.broken = 1;
    GIVES(ERROR_WINDOW, dataflag_send(&a.tx, data, 8, NULL));
    GIVES(ERROR_ABANDONED, dataflag_send(&a.tx, data, 8, NULL));

    dataflag_layout tff = layout_of(DATAFLAG_PROTOCOL_TFF);
    OK(dataflag_format_inbox(&in_a, DATAFLAG_SIDE_A, &tff));
    OK(dataflag_attach_init(&a.attach, &for_a));
    GIVES(ERROR_UNSOUND, dataflag_connect(&a.attach, &a.tx, &a.rx, NULL));
    for_a.flags = DATAFLAG_CONFIG_FORCE_UNSOUND | DATAFLAG_CONFIG_SLEEPS;
    to_b.broken = 0;
    OK(dataflag_attach_init(&a.attach, &for_a));
    GIVES(AGAIN, dataflag_connect(&a.attach, &a.tx, &a.rx, NULL));
    for_a.window = &out_a;
    GIVES(ERROR_INVALID, dataflag_attach_init(&a.attach, &for_a));
}

/* A cache: the library works on memory[0], and only these hooks move bytes to and from memory[1]. */
static void clean(void *context, void *address, size_t size)
{
    (void)context;
    memcpy(memory[1] + ((unsigned char *)address - memory[0]), address, size);
}

static void invalidate(void *context, void *address, size_t size)
{
    (void)context;
    memcpy(address, memory[1] + ((unsigned char *)address - memory[0]), size);
}

static void ring(void *context)
{
    ++*(int *)context;
}

static void cache_hooks_and_a_doorbell(void)
{
    int rings = 0;
    dataflag_layout layout = layout_of(DATAFLAG_PROTOCOL_LINE);
    dataflag_window cached = window_on(memory[0]), direct = window_on(memory[1]);
    cached.cache_line = 32, cached.clean = clean, cached.invalidate = invalidate;
    cached.notify = ring, cached.context = &rings;
    OK(dataflag_format(&cached, &layout));
    connect_both(config_of(DATAFLAG_SIDE_A, &cached, NULL), config_of(DATAFLAG_SIDE_B, &direct, NULL));
    exchange();
    rings = 0;
    OK(dataflag_send(&a.tx, data, 1, NULL));
    CHECK(rings == 1);

    /* Short messages take a way of their own through coherent memory, and ring all the same. */
    direct.memory = DATAFLAG_MEMORY_COHERENT, direct.notify = ring, direct.context = &rings;
    open_link(direct, DATAFLAG_PROTOCOL_LINE);
    rings = 0;
    OK(dataflag_send(&a.tx, data, 1, NULL));
    CHECK(rings == 1);
    OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
    CHECK(rings == 2);
}

static void a_beat_moves_the_heartbeat(void)
{
    /* That of side a's receiver: see docs/wire-format.md. */
    const unsigned char *heartbeat = memory[0] + 192 + 12;
    open_link(window_on(memory[0]), 0);
    const unsigned char expected = *heartbeat + 1;
    OK(dataflag_beat(&a.rx));
    CHECK(*heartbeat == expected);
    GIVES(ERROR_NULL, dataflag_beat(NULL));
    OK(dataflag_receiver_abort(&a.rx, 0));
    GIVES(ERROR_ABORTED, dataflag_beat(&a.rx));
}

static void some_codes_end_the_session(void)
{
    for (dataflag_status status = DATAFLAG_ERROR_CLOSED; status <= DATAFLAG_AGAIN; status++)
        CHECK(!DATAFLAG_SESSION_ENDED(status));
    for (dataflag_status status = DATAFLAG_ERROR_ABANDONED; status <= DATAFLAG_ERROR_PEER_GONE; status++)
        CHECK(DATAFLAG_SESSION_ENDED(status));
    open_link(window_on(memory[0]), 0);
    OK(dataflag_sender_abort(&a.tx, 0));
    CHECK(DATAFLAG_SESSION_ENDED(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL)));
}

static dataflag_status three_rounds(void *context, uint32_t round)
{
    return round < 3 ? DATAFLAG_OK : *(dataflag_status *)context;
}

static void waits_and_the_ends_of_a_session(void)
{
    dataflag_status verdict = DATAFLAG_ERROR_TIMEOUT;
    const dataflag_wait wait = {.struct_size = sizeof wait, .context = &verdict, .pause = three_rounds};
    dataflag_window window = window_on(memory[0]);
    dataflag_info info = {.struct_size = sizeof info};
    uint32_t value;

    open_link(window, DATAFLAG_PROTOCOL_SIGNAL);
    GIVES(AGAIN, dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
    GIVES(ERROR_TIMEOUT, dataflag_recv(&b.rx, buf, sizeof buf, &len, &wait));
    GIVES(ERROR_TOO_LONG, dataflag_send(&a.tx, data, SLOT + 1, NULL));
    OK(dataflag_send_immediate(&a.tx, data, 100, 42, NULL));
    OK(dataflag_send(&a.tx, data, 9, NULL));
    GIVES(AGAIN, dataflag_send(&a.tx, data, 1, NULL));
    verdict = DATAFLAG_ERROR_CANCELLED;
    GIVES(ERROR_CANCELLED, dataflag_flush(&a.tx, &wait));
    OK(dataflag_close(&a.tx));
    GIVES(ERROR_TOO_LONG, dataflag_recv(&b.rx, buf, 99, &len, NULL));
    CHECK(len == 100);
    OK(dataflag_recv_immediate(&b.rx, buf, 100, &len, &value, NULL));
    CHECK(value == 42 && memcmp(buf, data, 100) == 0);
    OK(dataflag_read(&b.rx, buf, 5, &len, NULL));
    OK(dataflag_read(&b.rx, buf + 5, 5, &len, NULL));
    CHECK(len == 4 && memcmp(buf, data, 9) == 0);
    GIVES(ERROR_CLOSED, dataflag_read(&b.rx, buf, 5, &len, NULL));
    OK(dataflag_flush(&a.tx, NULL));
    OK(dataflag_sender_info(&a.tx, &info));
    CHECK(info.messages == 2 && info.consumed == 2);

    OK(dataflag_receiver_abort(&b.rx, 7));
    GIVES(ERROR_PEER_ABORTED, dataflag_recv(&a.rx, buf, sizeof buf, &len, NULL));
    OK(dataflag_receiver_info(&a.rx, &info));
    CHECK(info.abort_code == 7);

    open_link(window, DATAFLAG_PROTOCOL_LINE);
    GIVES(ERROR_NO_IMMEDIATE, dataflag_send_immediate(&a.tx, data, 1, 1, NULL));
    dataflag_config again = config_of(DATAFLAG_SIDE_A, &window, NULL);
    OK(dataflag_attach_init(&a.attach, &again));
    GIVES(AGAIN, dataflag_connect(&a.attach, &a.tx, &a.rx, NULL));
    GIVES(ERROR_RESTARTED, dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));

    dataflag_layout other = {.struct_size = sizeof other, .slots = 3};
    again.insist = &other;
    OK(dataflag_attach_init(&a.attach, &again));
    GIVES(ERROR_MISMATCH, dataflag_connect(&a.attach, &a.tx, &a.rx, NULL));
}

static void bad_arguments_are_refused(void)
{
    static dataflag_sender never_set_up;
    dataflag_window window = window_on(memory[0]), wrong = window;
    dataflag_layout layout = layout_of(0);
    open_link(window, 0);

    GIVES(ERROR_NULL, dataflag_format(NULL, &layout));
    GIVES(ERROR_NULL, dataflag_format(&window, NULL));
    GIVES(ERROR_NULL, dataflag_send(NULL, data, 1, NULL));
    GIVES(ERROR_NULL, dataflag_send(&a.tx, NULL, 1, NULL));
    GIVES(ERROR_NULL, dataflag_recv(&a.rx, buf, 1, NULL, NULL));
    GIVES(ERROR_NULL, dataflag_flush(&a.tx, &(dataflag_wait){.struct_size = sizeof(dataflag_wait)}));
    GIVES(ERROR_ALIGNMENT, dataflag_close((void *)((char *)&a.tx + 1)));
    GIVES(ERROR_ALIGNMENT, dataflag_inbox_size(&layout, (void *)(memory[1] + 1)));
    GIVES(ERROR_STATE, dataflag_close(&never_set_up));
    GIVES(ERROR_STATE, dataflag_close((void *)&a.rx));
    GIVES(ERROR_STATE, dataflag_connect(&a.attach, &a.tx, &a.rx, NULL));
    wrong.base = NULL;
    GIVES(ERROR_NULL, dataflag_format(&wrong, &layout));
    wrong.base = memory[0] + 2;
    GIVES(ERROR_ALIGNMENT, dataflag_format(&wrong, &layout));
    wrong = window, wrong.size = 1024;
    GIVES(ERROR_SHORT, dataflag_format(&wrong, &layout));
    wrong = window, wrong.atomic = 12;
    GIVES(ERROR_INVALID, dataflag_format(&wrong, &layout));
    wrong = window, wrong.cache_line = 32;
    GIVES(ERROR_INVALID, dataflag_format(&wrong, &layout));
    wrong = window, wrong.struct_size = 0;
    GIVES(ERROR_STRUCT_SIZE, dataflag_format(&wrong, &layout));
    dataflag_config sideless = config_of(0, &window, NULL);
    GIVES(ERROR_INVALID, dataflag_attach_init(&a.attach, &sideless));
    GIVES(ERROR_INVALID, dataflag_format_inbox(&window, 0, &layout));
    GIVES(ERROR_STRUCT_SIZE, dataflag_sender_info(&a.tx, &(dataflag_info){0}));
    layout.cache_line = 48;
    GIVES(ERROR_INVALID, dataflag_format(&window, &layout));
    layout = layout_of(99);
    GIVES(ERROR_INVALID, dataflag_format(&window, &layout));
    /* None of that has harmed the link. */
    exchange();

    struct {
        dataflag_layout known;
        uint64_t later;
    } grown = {layout_of(DATAFLAG_PROTOCOL_LINE), 0};
    grown.known.struct_size = sizeof grown;
    OK(dataflag_inbox_size(&grown.known, &len));
    CHECK(len == 4096);
    grown.later = 1;
    GIVES(ERROR_STRUCT_SIZE, dataflag_inbox_size(&grown.known, &len));

    CHECK(strcmp(dataflag_status_name(DATAFLAG_ERROR_WIPED), "DATAFLAG_ERROR_WIPED") == 0);
    CHECK(strcmp(dataflag_status_name(1234), "unknown") == 0);
}

static uint64_t checksum(uint32_t epoch, size_t split)
{
    dataflag_checksum batch;
    uint64_t sum;
    OK(dataflag_checksum_init(&batch, epoch, 99));
    OK(dataflag_checksum_add(&batch, split, data + split, 99 - split));
    OK(dataflag_checksum_add(&batch, 0, data, split));
    OK(dataflag_checksum_finish(&batch, &sum));
    return sum;
}

static void the_codecs_stand_alone(void)
{
    dataflag_window window = window_on(memory[0]);
    dataflag_epochs epochs;
    uint32_t epoch, scrub, word, mask, block[16] = {0};

    OK(dataflag_epochs_init(&epochs, 4, 14));
    OK(dataflag_epochs_next(&epochs, 2, &epoch, &scrub));
    CHECK(epoch == 14 && scrub);
    OK(dataflag_epochs_next(&epochs, 2, &epoch, &scrub));
    CHECK(epoch == 1 && !scrub);

    OK(dataflag_block_encode(block, 64, 8, "hello", 5, 5, 7));
    CHECK(memcmp(block, "hello\0\0", 8) == 0 && block[14] == 5 && block[15] == 7);
    OK(dataflag_block_decode(block, 64, 8, 7, &word));
    CHECK(word == 5);
    GIVES(AGAIN, dataflag_block_decode(block, 64, 8, 8, &word));
    GIVES(ERROR_TOO_LONG, dataflag_block_encode(block, 64, 8, data, 57, 57, 7));
    GIVES(ERROR_INVALID, dataflag_block_encode(block, 48, 8, data, 1, 1, 7));

    CHECK(checksum(1, 0) == checksum(1, 40) && checksum(1, 0) != checksum(2, 0));

    /* The payload is the sentinel itself. */
    OK(dataflag_sentinel_reset(&window, 64, 64, 4));
    memcpy(block, memory[0] + 64, 64);
    word = block[0];
    OK(dataflag_sentinel_escape(block, 64, 4, &mask));
    memcpy(memory[0] + 64, block, 60);
    GIVES(AGAIN, dataflag_sentinel_read(&window, 64, buf, 64, 4));
    memcpy(memory[0] + 64, block, 64);
    OK(dataflag_sentinel_read(&window, 64, buf, 64, 4));
    OK(dataflag_sentinel_unescape(buf, 64, 4, mask));
    CHECK(memcmp(buf + 60, &word, 4) == 0);
    GIVES(ERROR_INVALID, dataflag_sentinel_escape(block, 64, 3, &mask));
    GIVES(ERROR_SHORT, dataflag_sentinel_reset(&window, SIZE - 4, 64, 4));
}

static void rings_need_no_link(void)
{
    dataflag_window window = window_on(memory[0]);
    dataflag_layout layout = layout_of(DATAFLAG_PROTOCOL_CHECKSUM);
    dataflag_ring_reader reader;
    dataflag_ring_writer writer;
    OK(dataflag_ring_size(&layout, &window.size));
    OK(dataflag_ring_reader_init(&reader, &window, &layout));
    OK(dataflag_ring_writer_init(&writer, &window, &layout));
    GIVES(AGAIN, dataflag_ring_read(&reader, buf, sizeof buf, &len));
    OK(dataflag_ring_write(&writer, data, 700));
    OK(dataflag_ring_read(&reader, buf, sizeof buf, &len));
    CHECK(len == 700 && memcmp(buf, data, len) == 0);

    dataflag_foreign_format format = {
        .struct_size = sizeof format, .block_size = 16, .flag_offset = 14, .flag_size = 2, .first = 1};
    dataflag_foreign_reader foreign;
    window.size = 64;
    OK(dataflag_foreign_init(&foreign, &window, &format));
    OK(dataflag_foreign_reset(&foreign));
    GIVES(AGAIN, dataflag_foreign_read(&foreign, buf, 16));
    memcpy(memory[0], "from hardware.\1", 16);
    GIVES(ERROR_TOO_LONG, dataflag_foreign_read(&foreign, buf, 15));
    OK(dataflag_foreign_read(&foreign, buf, 16));
    CHECK(memcmp(buf, "from hardware.", 14) == 0);
    format.flag_offset = 0;
    GIVES(ERROR_UNSOUND, dataflag_foreign_init(&foreign, &window, &format));
}

int main(void)
{
    fill_data();
    every_protocol_on_both_kinds_of_memory();
    a_window_of_callbacks();
    cache_hooks_and_a_doorbell();
    a_beat_moves_the_heartbeat();
    some_codes_end_the_session();
    waits_and_the_ends_of_a_session();
    bad_arguments_are_refused();
    the_codecs_stand_alone();
    rings_need_no_link();
    puts("passed");
    return 0;
}
