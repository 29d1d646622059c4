/* Arm's MPS2 (AN385 and AN386). The peer sees the 16 MiB at 0x21000000. */
MEMORY
{
  FLASH  : ORIGIN = 0x00000000, LENGTH = 1M
  /* No section lies here, so start-up code leaves the window as it is. */
  WINDOW : ORIGIN = 0x21000000, LENGTH = 8M
  /* The log's buffer is in here, where the host can read it. */
  RAM    : ORIGIN = 0x21800000, LENGTH = 256K
}

_window_start = ORIGIN(WINDOW);
_window_end = ORIGIN(WINDOW) + LENGTH(WINDOW);
