/* The last rank of a group whose other ranks are on the host: see examples/device_all_reduce.rs. */
#include "board.h"
#include "dataflag.h"

enum { RANKS = 3, COUNT = 1000 };

static dataflag_group group;
static unsigned char storage[DATAFLAG_GROUP_STORAGE(DATAFLAG_MAX_RANKS)];
static float values[COUNT];

static dataflag_status spin(void *context, uint32_t round)
{
    (void)context, (void)round;
    return DATAFLAG_OK;
}

static const dataflag_wait wait = {.struct_size = sizeof wait, .pause = spin};
static const dataflag_window window = {.struct_size = sizeof window, .base = WINDOW_BASE, .size = WINDOW_SIZE};
static const dataflag_layout layout = {.struct_size = sizeof layout, .slots = 4, .slot_size = 1024};
static const dataflag_group_config config = {
    .struct_size = sizeof config,
    .storage = storage,
    .storage_size = sizeof storage,
    .window = &window,
    .rank = RANKS - 1,
    .ranks = RANKS,
};
static const dataflag_collective sum = {
    .struct_size = sizeof sum,
    .op = DATAFLAG_OP_ALL_REDUCE,
    .element = &dataflag_f32,
    .send = values,
    .recv = values,
    .recv_count = COUNT,
};

/* Adds each index to the first sum, and half of each sum to the next, until the group fails. */
static void take_part(void)
{
    for (int index = 0; index < COUNT; index++)
        values[index] = (float)index;
    while (dataflag_group_run(&group, &sum, &wait) == DATAFLAG_OK)
        for (int index = 0; index < COUNT; index++)
            values[index] /= 2;
}

int main(void)
{
    dataflag_status status = dataflag_group_format(&window, RANKS, &layout);
    while (status == DATAFLAG_OK && (status = dataflag_group_init(&group, &config)) == DATAFLAG_OK)
        if (dataflag_group_join(&group, &wait) == DATAFLAG_OK)
            take_part();
    return status;
}
