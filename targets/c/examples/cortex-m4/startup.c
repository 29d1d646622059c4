#include <stdint.h>

extern char _stack_top[], _data_start[], _data_end[], _data_image[], _bss_start[], _bss_end[];

int main(void);

_Noreturn static void halt(void)
{
    for (;;)
        __asm__ volatile("wfi");
}

_Noreturn void reset(void)
{
    /* Code for a hard-float target may use the FPU's registers anywhere. */
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb; isb");
    for (volatile char *to = _data_start, *from = _data_image; to < _data_end;)
        *to++ = *from++;
    for (volatile char *to = _bss_start; to < _bss_end;)
        *to++ = 0;
    main();
    halt();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {_stack_top, reset, halt, halt};
