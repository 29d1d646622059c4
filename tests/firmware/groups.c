/* Tests of groups, with a thread for each rank. */
#include "api.h"

#include <pthread.h>
#include <sched.h>

enum { RANKS = 3, COUNT = 3000, PART = COUNT / RANKS, INBOX = SIZE / 2 };

static dataflag_group groups[RANKS];
static unsigned char storage[RANKS][DATAFLAG_GROUP_STORAGE(32) + 1];
static unsigned char *const shared = (unsigned char *)memory;

static dataflag_status yield(void *context, uint32_t round)
{
    (void)context, (void)round;
    sched_yield();
    return DATAFLAG_OK;
}

static dataflag_status give_up(void *context, uint32_t round)
{
    (void)context;
    return round < 3 ? DATAFLAG_OK : DATAFLAG_ERROR_TIMEOUT;
}

static const dataflag_wait patient = {.struct_size = sizeof patient, .pause = yield};
static const dataflag_wait impatient = {.struct_size = sizeof impatient, .pause = give_up};

static dataflag_group_config config_for(uint32_t rank, const dataflag_window *window)
{
    return (dataflag_group_config){
        .struct_size = sizeof(dataflag_group_config),
        .storage = storage[rank] + 1,
        .storage_size = sizeof *storage - 1,
        .window = window,
        .rank = rank,
        .ranks = RANKS,
    };
}

static dataflag_rank_info state_of(uint32_t rank)
{
    dataflag_rank_info state = {.struct_size = sizeof state};
    OK(dataflag_group_info(&groups[rank], &state));
    return state;
}

static void join_all(void)
{
    dataflag_status status[RANKS] = {DATAFLAG_AGAIN, DATAFLAG_AGAIN, DATAFLAG_AGAIN};
    for (int round = 0; round < 20 * RANKS; round++)
        if (status[round % RANKS] == DATAFLAG_AGAIN)
            status[round % RANKS] = dataflag_group_join(&groups[round % RANKS], NULL);
    for (int rank = 0; rank < RANKS; rank++)
        OK(status[rank]);
}

static void *every_collective(void *argument)
{
    dataflag_group *group = argument;
    const int rank = (int)(group - groups), next = (rank + 1) % RANKS, before = (rank + 2) % RANKS;
    int32_t in[COUNT], out[COUNT];
    for (int index = 0; index < COUNT; index++)
        in[index] = rank * COUNT + index;

#define RUN(name, sent, received, ...)                                                                    \
    memset(out, 0xFF, sizeof out);                                                                        \
    OK(dataflag_group_run(group, &(dataflag_collective){sizeof(dataflag_collective), DATAFLAG_OP_##name, \
        .element = &dataflag_i32, .send = in, .send_count = sent, .recv = out, .recv_count = received, __VA_ARGS__}, &patient))
#define EACH(count, expected)         \
    for (int i = 0; i < (count); i++) \
    CHECK(out[i] == (expected))

    for (uint32_t algorithm = 0; algorithm <= DATAFLAG_ALGORITHM_TWO_SHOT; algorithm++) {
        RUN(ALL_REDUCE, COUNT, COUNT, .algorithm = algorithm);
        EACH(COUNT, 3 * COUNT + 3 * i);
    }
    RUN(ALL_REDUCE, COUNT, COUNT, .reduction = DATAFLAG_REDUCTION_MAX);
    EACH(COUNT, 2 * COUNT + i);
    RUN(ALL_REDUCE, COUNT, COUNT, .reduction = DATAFLAG_REDUCTION_MIN);
    EACH(COUNT, i);
    RUN(ALL_REDUCE, COUNT, COUNT, .reduction = DATAFLAG_REDUCTION_AVG);
    EACH(COUNT, COUNT + i);
    RUN(ALL_REDUCE, 2, 2, .reduction = DATAFLAG_REDUCTION_PROD);
    EACH(2, i * (COUNT + i) * (2 * COUNT + i));
    RUN(SENDRECV, COUNT, COUNT, .to = next, .from = before);
    EACH(COUNT, before * COUNT + i);
    RUN(SENDRECV, rank == 0, rank == 2, .to = rank == 0 ? 2 : DATAFLAG_NO_RANK, .from = rank == 2 ? 0 : DATAFLAG_NO_RANK);
    EACH(1, rank == 2 ? 0 : -1);
    RUN(ALL_GATHER, PART, COUNT, .root = 0);
    EACH(COUNT, i / PART * COUNT + i % PART);
    RUN(REDUCE_SCATTER, COUNT, PART, .root = 0);
    EACH(PART, 3 * COUNT + 3 * (rank * PART + i));
    RUN(ALLTOALL, COUNT, COUNT, .root = 0);
    EACH(COUNT, i / PART * COUNT + rank * PART + i % PART);
    const dataflag_range sends[] = {{5, 2}, {6, 2}, {7, 2}}, recvs[] = {{4, 2}, {2, 2}, {0, 2}};
    RUN(ALLTOALLV, COUNT, 6, .sends = sends, .recvs = recvs);
    EACH(6, (2 - i / 2) * COUNT + 5 + rank + i % 2);
    RUN(BROADCAST, COUNT, COUNT, .root = 1);
    EACH(COUNT, COUNT + i);
    RUN(REDUCE, COUNT, COUNT, .root = 2);
    EACH(rank == 2 ? COUNT : 0, 3 * COUNT + 3 * i);
    RUN(GATHER, PART, COUNT, .root = 1);
    EACH(rank == 1 ? COUNT : 0, i / PART * COUNT + i % PART);
    RUN(SCATTER, COUNT, PART, .root = 2);
    EACH(PART, 2 * COUNT + rank * PART + i);

    double value = rank + 0.5;
    dataflag_collective call = {
        sizeof call, DATAFLAG_OP_ALL_REDUCE, .element = &dataflag_f64, .send = &value, .recv = &value, .recv_count = 1};
    OK(dataflag_group_run(group, &call, &patient));
    CHECK(value == 4.5);
    OK(dataflag_group_run(group, &(dataflag_collective){sizeof call, .op = DATAFLAG_OP_BARRIER}, &patient));

    /* A rank whose call was refused does not pair its next with its peers' present one. */
    if (rank == 1) {
        call.element = NULL;
        GIVES(ERROR_NULL, dataflag_group_run(group, &call, &patient));
        call.element = &dataflag_f64;
    }
    GIVES(ERROR_GROUP_FAILED, dataflag_group_run(group, &call, &patient));
    CHECK(state_of(rank).cause == DATAFLAG_CAUSE_DISAGREES);
    return NULL;
}

static void run_all(void)
{
    pthread_t threads[RANKS];
    join_all();
    for (int rank = 0; rank < RANKS; rank++)
        CHECK(pthread_create(&threads[rank], NULL, every_collective, &groups[rank]) == 0);
    for (int rank = 0; rank < RANKS; rank++)
        CHECK(pthread_join(threads[rank], NULL) == 0);
}

static void init_all(const dataflag_window *window)
{
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        dataflag_group_config config = config_for(rank, window);
        OK(dataflag_group_init(&groups[rank], &config));
    }
}

static void in_one_window(void)
{
    dataflag_window window = window_on(shared);
    dataflag_layout layout = layout_of(0);
    dataflag_group_config config = config_for(0, &window);
    const dataflag_collective barrier = {sizeof barrier, .op = DATAFLAG_OP_BARRIER};
    window.size = sizeof memory;

    GIVES(ERROR_HEADER, dataflag_group_init(&groups[0], &config));
    OK(dataflag_group_format(&window, RANKS, &layout));
    config.ranks = 2;
    GIVES(ERROR_MISMATCH, dataflag_group_init(&groups[0], &config));
    config.ranks = 33;
    GIVES(ERROR_NOT_BUILT, dataflag_group_init(&groups[0], &config));
    config.ranks = config.rank = RANKS;
    GIVES(ERROR_INVALID, dataflag_group_init(&groups[0], &config));
    config.rank = 0, config.storage_size = dataflag_group_storage_size() - 1;
    GIVES(ERROR_SHORT, dataflag_group_init(&groups[0], &config));

    init_all(&window);
    GIVES(ERROR_STATE, dataflag_group_run(&groups[0], &barrier, &patient));
    GIVES(ERROR_TIMEOUT, dataflag_group_join(&groups[0], &impatient));
    CHECK(state_of(0).missing == 2 && state_of(0).blamed == 1);
    run_all();

    init_all(&window);
    join_all();
    GIVES(ERROR_NULL, dataflag_group_run(&groups[0], &barrier, NULL));
    GIVES(ERROR_GROUP_FAILED, dataflag_group_run(&groups[0], &barrier, &impatient));
    CHECK(state_of(0).cause == DATAFLAG_CAUSE_ABSENT && state_of(0).blamed != 0);

    init_all(&window);
    join_all();
    OK(dataflag_group_abort(&groups[2]));
    GIVES(ERROR_GROUP_FAILED, dataflag_group_run(&groups[0], &barrier, &patient));
    CHECK(state_of(0).cause == DATAFLAG_CAUSE_ABANDONED && state_of(0).blamed == 2);
}

static int32_t put(void *inbox, size_t offset, const void *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += 4) {
        uint32_t word;
        memcpy(&word, (const char *)bytes + at, 4);
        __atomic_store_n((uint32_t *)((char *)inbox + offset + at), word, __ATOMIC_RELEASE);
    }
    return 0;
}

static void through_callbacks(void)
{
    static unsigned char staging[RANKS][RANKS][DATAFLAG_MIN_STAGING];
    dataflag_layout layout = layout_of(DATAFLAG_PROTOCOL_LINE);
    OK(dataflag_group_inbox_size(RANKS, &layout, &len));
    CHECK(len <= INBOX);

    for (uint32_t rank = 0; rank < RANKS; rank++) {
        dataflag_window inbox = window_on(shared + rank * INBOX), outboxes[RANKS];
        const dataflag_window *list[RANKS] = {NULL};
        for (uint32_t peer = 0; peer < RANKS; peer++) {
            outboxes[peer] = window_on(NULL);
            outboxes[peer].memory = DATAFLAG_MEMORY_CALLBACKS, outboxes[peer].order = DATAFLAG_ORDER_ASCENDING;
            outboxes[peer].put = put, outboxes[peer].context = shared + peer * INBOX;
            if (rank != 0)
                outboxes[peer].staging = staging[rank][peer], outboxes[peer].staging_size = DATAFLAG_MIN_STAGING;
            if (peer != rank)
                list[peer] = &outboxes[peer];
        }
        dataflag_group_config config = config_for(rank, &inbox);
        config.outboxes = list;
        OK(dataflag_group_format_inbox(&inbox, rank, RANKS, &layout));
        if (rank == RANKS - 1) {
            outboxes[1].staging = outboxes[0].staging;
            CHECK(dataflag_group_init(&groups[rank], &config) == DATAFLAG_ERROR_INVALID);
            outboxes[1].staging = staging[rank][1];
        }
        OK(dataflag_group_init(&groups[rank], &config));
    }
    run_all();
}

int main(void)
{
    in_one_window();
    through_callbacks();
    puts("passed");
    return 0;
}
