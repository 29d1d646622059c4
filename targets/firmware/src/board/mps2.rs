//! Arm's MPS2, with a Cortex-M3 (AN385) or M4 (AN386).

pub use cortex_m::asm::wfi as wait_for_interrupt;
pub use cortex_m_rt::entry;

use cortex_m::peripheral::{NVIC, SYST};
use cortex_m_rt::exception;

const CLOCK_HZ: u32 = 25_000_000;

// UART 0, whose receiver is interrupt 0.
pub const DOORBELL: *mut u32 = 0x4000_4000 as _;
const UART_CONTROL: *mut u32 = 0x4000_4008 as _;
const UART_CLEAR: *mut u32 = 0x4000_400C as _;

/// Lets this core ring its peer, and be interrupted by it.
pub fn enable_doorbell() {
    // SAFETY: nothing else uses the UART or its interrupt.
    unsafe {
        // Transmitter, receiver, and the receiver's interrupt.
        UART_CONTROL.write_volatile(0b1011);
        // A read tells the emulator that the receiver has room.
        DOORBELL.read_volatile();
        (*NVIC::PTR).iser[0].write(1);
    }
}

/// Interrupts this core every millisecond, for peers that cannot ring it.
pub fn enable_tick() {
    // SAFETY: nothing else uses the timer.
    unsafe {
        (*SYST::PTR).rvr.write(CLOCK_HZ / 1000 - 1);
        (*SYST::PTR).csr.write(0b111);
    }
}

#[exception]
fn SysTick() {
    crate::tasks::wake();
}

#[exception]
unsafe fn DefaultHandler(_interrupt: i16) {
    // SAFETY: this acknowledges the one interrupt that is enabled.
    unsafe {
        UART_CLEAR.write_volatile(0b10);
        DOORBELL.read_volatile();
    }
    // Acknowledge before any task polls, or a ring that comes after the poll could be cleared.
    // Pairs with the peer's barrier between its data and its ring.
    cortex_m::asm::dsb();
    crate::tasks::wake();
}
