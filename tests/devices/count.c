// Preloaded into a command, this counts its accesses to a BAR, and prints the counts at exit.
//
// The BAR is the mapping of a file named resource2_wc or of a VFIO device. It is kept inaccessible,
// and each instruction that faults on it is counted and then run in a single step. The counts start
// with the first store to the ring, at offsets from $RING_START to $RING_END, and stop with the last.

#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { TRAP_FLAG = 0x100, WRITE_FAULT = 2, PAGE = 4096 };

static char *bar, *page;
static size_t bar_size, ring_start, ring_end;
static unsigned long ring_stores, reads_before, reads, reads_among_stores;

static void on_fault(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    size_t offset = (size_t)((char *)fault->si_addr - bar);
    if (offset >= bar_size) {
        signal(number, SIG_DFL);
        return;
    }
    if (!(registers[REG_ERR] & WRITE_FAULT)) {
        ++*(ring_stores ? &reads : &reads_before);
    } else if (offset >= ring_start && offset < ring_end) {
        ring_stores++;
        reads_among_stores = reads;
    }
    page = bar + offset / PAGE * PAGE;
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    registers[REG_EFL] |= TRAP_FLAG;
}

static void on_step(int number, siginfo_t *trap, void *context) {
    (void)number;
    (void)trap;
    mprotect(page, PAGE, PROT_NONE);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static void report(void) {
    fprintf(stderr, "counted %lu %lu %lu\n", ring_stores, reads_before, reads_among_stores);
}

void *mmap64(void *address, size_t size, int access, int flags, int file, off64_t offset) {
    char *memory = (char *)syscall(SYS_mmap, address, size, access, flags, file, offset);
    char link[32], name[256] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (bar || memory == MAP_FAILED || readlink(link, name, sizeof name - 1) < 0) return memory;
    if (!strstr(name, "resource2_wc") && !strstr(name, "vfio-device")) return memory;
    bar = memory;
    bar_size = size;
    ring_start = strtoul(getenv("RING_START"), NULL, 0);
    ring_end = strtoul(getenv("RING_END"), NULL, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    mprotect(bar, size, PROT_NONE);
    atexit(report);
    return memory;
}
