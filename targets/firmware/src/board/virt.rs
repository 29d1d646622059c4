//! QEMU's RISC-V `virt`, with 32 or 64 bits.

pub use riscv::asm::wfi as wait_for_interrupt;
pub use riscv_rt::entry;

use riscv::interrupt::{self, Interrupt};
use riscv_rt::core_interrupt;

const CLOCK_HZ: u64 = 10_000_000;
const TIME: *mut u32 = 0x0200_BFF8 as _;
const ALARM: *mut u32 = 0x0200_4000 as _;

// A 16550 UART.
pub const DOORBELL: *mut u32 = 0x1000_0000 as _;
const UART_INTERRUPTS: *mut u8 = 0x1000_0001 as _;
const UART_SOURCE: usize = 10;

const PLIC_PRIORITIES: *mut u32 = 0x0C00_0000 as _;
const PLIC_ENABLE: *mut u32 = 0x0C00_2000 as _;
const PLIC_CLAIM: *mut u32 = 0x0C20_0004 as _;

/// Lets this core ring its peer, and be interrupted by it.
pub fn enable_doorbell() {
    // SAFETY: nothing else uses the UART or the interrupt controller.
    unsafe {
        PLIC_PRIORITIES.add(UART_SOURCE).write_volatile(1);
        PLIC_ENABLE.write_volatile(1 << UART_SOURCE);
        UART_INTERRUPTS.write_volatile(1);
        interrupt::enable_interrupt(Interrupt::MachineExternal);
        interrupt::enable();
    }
}

/// Interrupts this core every millisecond, for peers that cannot ring it.
pub fn enable_tick() {
    // SAFETY: nothing else uses the timer.
    unsafe {
        interrupt::enable_interrupt(Interrupt::MachineTimer);
        interrupt::enable();
    }
}

#[core_interrupt(Interrupt::MachineTimer)]
fn tick() {
    // SAFETY: nothing else uses the timer. A carry between the two reads only makes a tick early.
    unsafe {
        let now = u64::from(TIME.add(1).read_volatile()) << 32 | u64::from(TIME.read_volatile());
        let next = now + CLOCK_HZ / 1000;
        ALARM.write_volatile(next as u32);
        ALARM.add(1).write_volatile((next >> 32) as u32);
    }
    crate::tasks::wake();
}

#[core_interrupt(Interrupt::MachineExternal)]
fn doorbell() {
    // SAFETY: this acknowledges the one source that is enabled.
    unsafe {
        let source = PLIC_CLAIM.read_volatile();
        DOORBELL.read_volatile();
        PLIC_CLAIM.write_volatile(source);
        // Acknowledge before any task polls, or a ring that comes after the poll could be cleared.
        // Pairs with the peer's barrier between its data and its ring.
        core::arch::asm!("fence iorw, iorw");
    }
    crate::tasks::wake();
}
