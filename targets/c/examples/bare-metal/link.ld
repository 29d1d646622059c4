/* Goes after a memory map from targets/firmware/memory, which names FLASH, RAM and the window. */
ENTRY(reset)

SECTIONS
{
  .text : { KEEP(*(.entry)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) } > FLASH
  .data : ALIGN(4) {
    _data_start = .;
    *(.data .data.* .sdata .sdata.*)
    . = ALIGN(4);
    _data_end = .;
  } > RAM AT > FLASH
  .bss (NOLOAD) : ALIGN(4) {
    _bss_start = .;
    *(.bss .bss.* .sbss .sbss.*)
    . = ALIGN(4);
    _bss_end = .;
  } > RAM
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab.* .eh_frame) }
}

_data_image = LOADADDR(.data);
_stack_top = ORIGIN(RAM) + LENGTH(RAM);
