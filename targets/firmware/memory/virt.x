/* QEMU's RISC-V `virt`. The peer sees the 16 MiB at 0x80000000.
   RAM avoids the offsets that mps2.x uses, so that the two boards can share their RAM. */
MEMORY
{
  /* defmt's strings have addresses near 0, which 64-bit code reaches only from the first 2 GiB. */
  FLASH  : ORIGIN = 0x20000000, LENGTH = 1M
  /* No section lies here, so start-up code leaves the window as it is. */
  WINDOW : ORIGIN = 0x80000000, LENGTH = 8M
  /* The log's buffer is in here, where the host can read it. */
  RAM    : ORIGIN = 0x80900000, LENGTH = 256K
}

REGION_ALIAS("REGION_TEXT", FLASH);
REGION_ALIAS("REGION_RODATA", FLASH);
REGION_ALIAS("REGION_DATA", RAM);
REGION_ALIAS("REGION_BSS", RAM);
REGION_ALIAS("REGION_HEAP", RAM);
REGION_ALIAS("REGION_STACK", RAM);

_window_start = ORIGIN(WINDOW);
_window_end = ORIGIN(WINDOW) + LENGTH(WINDOW);
