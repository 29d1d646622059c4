/* Runs the echo in a new file, for `dataflag ping FILE` to talk to. */
#define _POSIX_C_SOURCE 200809L

#include "echo.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { WINDOW_SIZE = 16 << 20 };

/* Spins while the peer is busy, and sleeps otherwise. */
static dataflag_status idle(void *context, uint32_t round)
{
    (void)context;
    if (round > 100000)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return DATAFLAG_OK;
}

void echo_log(const char *text)
{
    fprintf(stderr, "echo: %s\n", text);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s NEW_FILE\n", argv[0]);
        return 2;
    }
    int file = open(argv[1], O_RDWR | O_CREAT | O_EXCL, 0600);
    void *base = MAP_FAILED;
    if (file >= 0 && ftruncate(file, WINDOW_SIZE) == 0)
        base = mmap(NULL, WINDOW_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (base == MAP_FAILED) {
        perror(argv[1]);
        return 1;
    }

    const dataflag_window window = {
        .struct_size = sizeof window,
        .base = base,
        .size = WINDOW_SIZE,
        .memory = DATAFLAG_MEMORY_COHERENT,
    };
    const dataflag_wait wait = {.struct_size = sizeof wait, .pause = idle};
    fprintf(stderr, "error: %s\n", dataflag_status_name(echo_serve(&window, &wait)));
    return 1;
}
