/* Arm's MPS2 with the AN386 image. The peer sees the 16 MiB at 0x21000000. */
MEMORY
{
  FLASH  : ORIGIN = 0x00000000, LENGTH = 1M
  /* No section lies here, so start-up code leaves the window as it is. */
  WINDOW : ORIGIN = 0x21000000, LENGTH = 8M
  RAM    : ORIGIN = 0x21800000, LENGTH = 256K
}

ENTRY(reset)

SECTIONS
{
  .text : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) } > FLASH
  .data : ALIGN(4) { _data_start = .; *(.data .data.*) _data_end = .; } > RAM AT > FLASH
  .bss (NOLOAD) : ALIGN(4) { _bss_start = .; *(.bss .bss.* COMMON) _bss_end = .; } > RAM
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }
}

_data_image = LOADADDR(.data);
_stack_top = ORIGIN(RAM) + LENGTH(RAM);
