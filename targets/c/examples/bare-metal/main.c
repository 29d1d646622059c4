/* Runs the echo with no operating system and no C library, on Cortex-M or RISC-V. */
#include "../echo.h"

/* From link.ld and the board's memory map. */
extern char _window_start[], _window_end[], _stack_top[];
extern uint32_t _data_start[], _data_end[], _data_image[], _bss_start[], _bss_end[];

/* For a debugger to read. */
const char *volatile last_status;

void echo_log(const char *text)
{
    last_status = text;
}

static dataflag_status spin(void *context, uint32_t round)
{
    (void)context, (void)round;
    return DATAFLAG_OK;
}

_Noreturn static void halt(void)
{
    for (;;)
        __asm__ volatile("wfi");
}

_Noreturn void start(void)
{
    for (uint32_t *to = _data_start, *from = _data_image; to < _data_end;)
        *to++ = *from++;
    for (uint32_t *to = _bss_start; to < _bss_end;)
        *to++ = 0;

    /* Static, since the compiler would clear one on the stack with the C library's memset. */
    static dataflag_window window = {.struct_size = sizeof window, .base = _window_start};
    window.size = (uintptr_t)_window_end - (uintptr_t)_window_start;
    static const dataflag_wait wait = {.struct_size = sizeof wait, .pause = spin};
    echo_log(dataflag_status_name(echo_serve(&window, &wait)));
    halt();
}

#ifdef __riscv
__asm__(".section .entry, \"ax\"\n"
        ".global reset\n"
        "reset: la sp, _stack_top\n"
        "       tail start\n");
#else
_Noreturn void reset(void)
{
#ifdef __ARM_FP
    /* Code for a hard-float target may use the FPU's registers anywhere. */
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb; isb");
#endif
    start();
}

__attribute__((section(".entry"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {_stack_top, reset, halt, halt};
#endif
