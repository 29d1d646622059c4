/* Counts what a message costs through callbacks, and tests puts that complete later. */
#include "api.h"

#include <stddef.h>

/* A NIC whose puts wait in a queue, and read their data only when they are started. */
typedef struct {
    unsigned char *remote;
    struct {
        size_t offset, len;
        const void *data;
    } queue[1024];
    size_t queued;
    int defers, puts, fences, reclaims, rings;
} nic;
static nic to_a, to_b;
static unsigned char staging[2][4097];

static int32_t finish(void *context)
{
    nic *self = context;
    for (size_t index = 0; index < self->queued; index++)
        memcpy(self->remote + self->queue[index].offset, self->queue[index].data, self->queue[index].len);
    self->queued = 0;
    return 0;
}

static int32_t put(void *context, size_t offset, const void *bytes, size_t size)
{
    nic *self = context;
    CHECK(offset % 4 == 0 && size % 4 == 0 && size != 0 && offset + size <= SIZE && self->queued < 1024);
    self->puts++;
    self->queue[self->queued].offset = offset;
    self->queue[self->queued].len = size;
    self->queue[self->queued++].data = bytes;
    if (!self->defers)
        return finish(self);
    const unsigned char *own = staging[self == &to_a];
    CHECK((const unsigned char *)bytes >= own && (const unsigned char *)bytes + size <= own + sizeof *staging);
    return 0;
}

static int32_t fence(void *context)
{
    ((nic *)context)->fences++;
    return finish(context);
}

static int32_t flush(void *context)
{
    (void)context;
    return 0;
}

static int32_t reclaim(void *context)
{
    ((nic *)context)->reclaims++;
    return finish(context);
}

static void ring(void *context)
{
    ((nic *)context)->rings++;
}

static dataflag_window callbacks(uint32_t atomic, uint32_t order)
{
    dataflag_window out = window_on(NULL);
    out.memory = DATAFLAG_MEMORY_CALLBACKS, out.atomic = atomic, out.order = order;
    out.put = put, out.fence = fence, out.flush = flush;
    return out;
}

static dataflag_window staged(dataflag_window out, size_t size)
{
    out.staging_size = size;
    return out;
}

/* Connects a and b, each of which writes through `out`. */
static void open_split(uint32_t protocol, dataflag_window out)
{
    dataflag_window in_a = window_on(memory[0]), in_b = window_on(memory[1]), out_a = out, out_b = out;
    dataflag_layout layout = layout_of(protocol);
    dataflag_status left = DATAFLAG_AGAIN, right = DATAFLAG_AGAIN;

    to_a = (nic){.remote = memory[0], .defers = out.reclaim != NULL};
    to_b = (nic){.remote = memory[1], .defers = out.reclaim != NULL};
    out_a.context = &to_b, out_b.context = &to_a;
    if (out.staging_size != 0)
        out_a.staging = staging[0] + 1, out_b.staging = staging[1];
    in_a.atomic = in_b.atomic = out.atomic;
    OK(dataflag_format_inbox(&in_a, DATAFLAG_SIDE_A, &layout));
    OK(dataflag_format_inbox(&out_a, DATAFLAG_SIDE_B, &layout));
    dataflag_config for_a = config_of(DATAFLAG_SIDE_A, &in_a, &out_a), for_b = config_of(DATAFLAG_SIDE_B, &in_b, &out_b);
    OK(dataflag_attach_init(&a.attach, &for_a));
    OK(dataflag_attach_init(&b.attach, &for_b));
    for (int round = 0; round < 10; round++) {
        if (left == DATAFLAG_AGAIN)
            left = dataflag_connect(&a.attach, &a.tx, &a.rx, NULL);
        if (right == DATAFLAG_AGAIN)
            right = dataflag_connect(&b.attach, &b.tx, &b.rx, NULL);
        finish(&to_a), finish(&to_b);
    }
    OK(left);
    OK(right);
    to_a.puts = to_a.fences = to_a.reclaims = to_a.rings = 0;
    to_b.puts = to_b.fences = to_b.reclaims = to_b.rings = 0;
}

/* Checks what one message of `size` bytes costs, and that its credit is one put. */
#define COSTS(protocol, out, size, puts, fences) costs(__LINE__, DATAFLAG_PROTOCOL_##protocol, out, size, puts, fences)
static void costs(int line, uint32_t protocol, dataflag_window out, size_t size, int puts, int fences)
{
    open_split(protocol, out);
    OK(dataflag_send(&a.tx, data, size, NULL));
    OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
    CHECK(len == size && memcmp(buf, data, size) == 0 && to_a.puts == 1);
    if (to_b.puts != puts || to_b.fences + to_a.fences != fences) {
        fprintf(stderr, "%d puts and %d fences\n", to_b.puts, to_b.fences + to_a.fences);
        fail(__FILE__, line, "another cost");
    }
}

static void only_signal_fences_and_adjacent_writes_merge(void)
{
    const uint32_t fenced = DATAFLAG_ORDER_FENCED, ordered = DATAFLAG_ORDER_ORDERED;
    const dataflag_window ascending = callbacks(4, DATAFLAG_ORDER_ASCENDING);

    COSTS(LL, callbacks(8, fenced), 8, 1, 0);
    COSTS(LINE, callbacks(64, fenced), 9, 1, 0);
    COSTS(LINE, callbacks(64, ordered), 9, 1, 0);
    COSTS(LINE, ascending, 9, 1, 0);
    COSTS(LINE, callbacks(4, ordered), 9, 2, 0);
    COSTS(AUTO, callbacks(8, fenced), 9, 1, 0);
    COSTS(AUTO, callbacks(64, fenced), 9, 1, 0);
    COSTS(LL128, callbacks(128, fenced), 9, 1, 0);
    COSTS(TFF, callbacks(512, fenced), 9, 1, 0);
    COSTS(CHECKSUM, callbacks(4, fenced), 9, 2, 0);
    COSTS(CHECKSUM_MARKERS, callbacks(512, fenced), 9, 2, 0);
    COSTS(SENTINEL, callbacks(4, fenced), 9, 2, 0);
    COSTS(SIGNAL, ascending, 9, 2, 0);
    COSTS(SIGNAL, callbacks(4, fenced), 9, 3, 1);

    COSTS(LINE, callbacks(4, ordered), 1500, 28, 0);
    COSTS(LINE, callbacks(64, fenced), 1500, 4, 0);
    COSTS(LINE, staged(callbacks(64, fenced), 4096), 1500, 1, 0);
    COSTS(LINE, staged(ascending, 4096), 1500, 1, 0);
    COSTS(SIGNAL, ascending, 1500, 2, 0);
}

static void a_fence_still_flushes_where_nothing_else_does(void)
{
    dataflag_window out = callbacks(64, DATAFLAG_ORDER_FENCED);
    /* A doorbell must not overtake its data. */
    out.notify = ring;
    COSTS(LINE, out, 9, 1, 2);
    CHECK(to_b.rings == 1 && to_a.rings == 1);
    out.order = DATAFLAG_ORDER_ORDERED;
    COSTS(LINE, out, 9, 1, 0);

    /* A caller whose header ends the struct before `flush`. */
    out.notify = NULL, out.struct_size = offsetof(dataflag_window, flush);
    COSTS(LINE, out, 9, 1, 2);
    out.struct_size += sizeof(size_t);
    GIVES(ERROR_STRUCT_SIZE, dataflag_format(&out, &(dataflag_layout){.struct_size = sizeof(dataflag_layout)}));
}

static void puts_may_complete_later(void)
{
    dataflag_window out = staged(callbacks(512, DATAFLAG_ORDER_ORDERED), 4096);
    out.reclaim = reclaim;

    open_split(DATAFLAG_PROTOCOL_LINE, out);
    memcpy(buf, "first", 5);
    OK(dataflag_send(&a.tx, buf, 5, NULL));
    memcpy(buf, "other", 5);
    OK(dataflag_send(&a.tx, buf, 5, NULL));
    CHECK(to_b.queued == 2 && to_b.reclaims == 0);
    GIVES(AGAIN, dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
    finish(&to_b);
    OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
    CHECK(memcmp(buf, "first", 5) == 0);

    /* Two messages at a time wait in staging memory that is smaller than either. */
    out.staging_size = DATAFLAG_MIN_STAGING;
    for (uint32_t protocol = DATAFLAG_PROTOCOL_AUTO; protocol <= DATAFLAG_PROTOCOL_SIGNAL; protocol++) {
        open_split(protocol, out);
        for (size_t size = 0; size <= SLOT; size += 1 + size / 9) {
            OK(dataflag_send(&a.tx, data, size, NULL));
            OK(dataflag_send(&a.tx, data + 3, SLOT - size, NULL));
            finish(&to_b);
            OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
            CHECK(len == size && memcmp(buf, data, len) == 0);
            OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
            CHECK(len == SLOT - size && memcmp(buf, data + 3, len) == 0);
            finish(&to_a);
        }
        CHECK(to_a.reclaims > 0 && to_b.reclaims > 0);
    }

    dataflag_layout layout = layout_of(0);
    GIVES(ERROR_NULL, dataflag_format(&out, &layout));
    out.staging = staging[0], out.staging_size = DATAFLAG_MIN_STAGING - 1;
    GIVES(ERROR_SHORT, dataflag_format(&out, &layout));
    dataflag_window plain = window_on(memory[0]);
    plain.order = DATAFLAG_ORDER_ASCENDING;
    GIVES(ERROR_INVALID, dataflag_format(&plain, &layout));
    plain.order = 0, plain.flush = flush;
    GIVES(ERROR_INVALID, dataflag_format(&plain, &layout));
}

static void the_callers_own_put_fills_a_slot(void)
{
    dataflag_reservation slot;
    dataflag_payload payload = {.struct_size = sizeof payload};

    open_split(DATAFLAG_PROTOCOL_SIGNAL, callbacks(4, DATAFLAG_ORDER_FENCED));
    OK(dataflag_reserve(&a.tx, &slot, 1000, &payload, NULL));
    CHECK(payload.raw && payload.data == NULL);
    put(&to_b, payload.offset, data, 1000);
    OK(dataflag_commit_raw(&a.tx, &slot, 1000));
    CHECK(to_b.fences == 1);
    OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
    CHECK(len == 1000 && memcmp(buf, data, len) == 0);
}

int main(void)
{
    fill_data();
    only_signal_fences_and_adjacent_writes_merge();
    a_fence_still_flushes_where_nothing_else_does();
    puts_may_complete_later();
    the_callers_own_put_fills_a_slot();
    puts("passed");
    return 0;
}
