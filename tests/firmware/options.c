/* Tests a library that was built with `line`, coherent memory, 16-bit floats and two ranks. */
#include <dataflag.h>

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

static _Alignas(128) unsigned char memory[1 << 16];
static dataflag_window window = {sizeof window, memory, sizeof memory, DATAFLAG_MEMORY_COHERENT};
static const uint32_t ranks[] = {0, 1};

static dataflag_status yield(void *context, uint32_t round)
{
    sched_yield();
    return DATAFLAG_OK;
}

static void *add_halves(void *rank)
{
    unsigned char storage[DATAFLAG_GROUP_STORAGE(DATAFLAG_MAX_RANKS)];
    dataflag_group_config config = {sizeof config, storage, sizeof storage, &window, NULL, *(uint32_t *)rank, 2};
    dataflag_wait wait = {sizeof wait, NULL, yield};
    dataflag_group group;
    /* 1.5 in each format. */
    uint16_t half = 0x3E00, bfloat = 0x3FC0;
    dataflag_collective sum = {sizeof sum, DATAFLAG_OP_ALL_REDUCE, .recv_count = 1};

    assert(dataflag_group_init(&group, &config) == DATAFLAG_OK && dataflag_group_join(&group, &wait) == DATAFLAG_OK);
    sum.element = &dataflag_f16, sum.send = sum.recv = &half;
    assert(dataflag_group_run(&group, &sum, &wait) == DATAFLAG_OK && half == 0x4200);
    sum.element = &dataflag_bf16, sum.send = sum.recv = &bfloat;
    assert(dataflag_group_run(&group, &sum, &wait) == DATAFLAG_OK && bfloat == 0x4040);
    return NULL;
}

int main(void)
{
    dataflag_layout layout = {sizeof layout, DATAFLAG_PROTOCOL_TFF, 2, 256};
    pthread_t other;

    assert(dataflag_format(&window, &layout) == DATAFLAG_ERROR_NOT_BUILT);
    layout.protocol = 0;
    window.memory = DATAFLAG_MEMORY_DEVICE;
    assert(dataflag_format(&window, &layout) == DATAFLAG_ERROR_NOT_BUILT);
    window.memory = DATAFLAG_MEMORY_COHERENT;

    assert(dataflag_group_format(&window, 2, &layout) == DATAFLAG_OK);
    assert(pthread_create(&other, NULL, add_halves, (void *)&ranks[1]) == 0);
    add_halves((void *)&ranks[0]);
    assert(pthread_join(other, NULL) == 0);
    puts("passed");
    return 0;
}
