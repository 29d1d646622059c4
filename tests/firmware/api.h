/* What the tests of the C API share. Each failed check prints its line and ends the program. */
#include "dataflag.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define GIVES(status, call) gives(__FILE__, __LINE__, DATAFLAG_##status, call)
#define OK(call) GIVES(OK, call)

static inline void fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    exit(1);
}

static inline void gives(const char *file, int line, dataflag_status expected, dataflag_status seen)
{
    if (seen != expected)
        fail(file, line, dataflag_status_name(seen));
}

enum { SIZE = 1 << 16, SLOT = 1500 };
static alignas(128) unsigned char memory[2][SIZE];
static unsigned char data[SLOT + 8], buf[SLOT];
static size_t len;

typedef struct {
    dataflag_attach attach;
    dataflag_sender tx;
    dataflag_receiver rx;
} end;
static end a, b;

static inline dataflag_window window_on(void *base)
{
    return (dataflag_window){.struct_size = sizeof(dataflag_window), .base = base, .size = SIZE};
}

static inline dataflag_layout layout_of(uint32_t protocol)
{
    dataflag_layout layout = {.struct_size = sizeof layout, .protocol = protocol, .slots = 2, .slot_size = SLOT};
    if (protocol == DATAFLAG_PROTOCOL_FLAGGED)
        layout.block_size = 256, layout.flag_size = 16;
    return layout;
}

static inline dataflag_config config_of(uint32_t side, const dataflag_window *window, const dataflag_window *outbox)
{
    return (dataflag_config){.struct_size = sizeof(dataflag_config), .side = side, .window = window, .outbox = outbox};
}

static inline void connect_both(dataflag_config for_a, dataflag_config for_b)
{
    dataflag_status left = DATAFLAG_AGAIN, right = DATAFLAG_AGAIN;
    OK(dataflag_attach_init(&a.attach, &for_a));
    OK(dataflag_attach_init(&b.attach, &for_b));
    for (int round = 0; round < 10; round++) {
        if (left == DATAFLAG_AGAIN)
            left = dataflag_connect(&a.attach, &a.tx, &a.rx, NULL);
        if (right == DATAFLAG_AGAIN)
            right = dataflag_connect(&b.attach, &b.tx, &b.rx, NULL);
    }
    OK(left);
    OK(right);
}

static inline void open_link(dataflag_window window, uint32_t protocol)
{
    dataflag_layout layout = layout_of(protocol);
    OK(dataflag_format(&window, &layout));
    connect_both(config_of(DATAFLAG_SIDE_A, &window, NULL), config_of(DATAFLAG_SIDE_B, &window, NULL));
}

static inline void exchange(void)
{
    for (size_t size = 0; size <= SLOT; size += 1 + size / 9) {
        OK(dataflag_send(&a.tx, data + size % 7, size, NULL));
        OK(dataflag_recv(&b.rx, buf, sizeof buf, &len, NULL));
        OK(dataflag_send(&b.tx, buf, len, NULL));
        memset(buf, 0, sizeof buf);
        OK(dataflag_recv(&a.rx, buf, sizeof buf, &len, NULL));
        CHECK(len == size && memcmp(buf, data + size % 7, size) == 0);
    }
}

static inline void fill_data(void)
{
    for (size_t index = 0; index < sizeof data; index++)
        data[index] = (unsigned char)(index * 131 + index / 7);
}
