#ifndef BOARD_H
#define BOARD_H

/* The RAM that the peer sees, as link.ld sets it aside. */
#define WINDOW_BASE ((void *)0x21000000)
#define WINDOW_SIZE (8 << 20)

#endif
