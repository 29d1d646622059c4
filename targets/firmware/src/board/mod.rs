//! All that depends on the board. To port the firmware, adapt one file here and one in `memory/`.
//!
//! Neither emulated board has a mailbox, so a UART stands in for one: a write to its data register
//! raises an interrupt on whatever is wired to the other end.

#![allow(unsafe_code)]

#[cfg_attr(target_arch = "arm", path = "mps2.rs")]
#[cfg_attr(not(target_arch = "arm"), path = "virt.rs")]
mod chip;

pub use chip::{enable_doorbell, enable_tick, entry};

use dataflag_core::window::{Doorbell, Mmio, Register};

/// The type of the shared window.
pub type Shared = Doorbell<Mmio<'static>, Register>;

/// The memory that the peer shares, with the register that wakes it.
pub fn window() -> Shared {
    unsafe extern "C" {
        static mut _window_start: u8;
        static mut _window_end: u8;
    }
    let (start, end) = (&raw mut _window_start, &raw mut _window_end);
    // SAFETY: the memory map sets this RAM aside, and only windows touch it.
    let memory = unsafe { Mmio::from_raw(start, end.addr() - start.addr()) };
    // SAFETY: a write to this register does nothing but interrupt the peer.
    Doorbell::new(memory, unsafe { Register::new(chip::DOORBELL, 1) })
}

/// Sleeps until the next interrupt, unless `busy` says that one has already brought work.
pub fn sleep_unless(busy: impl FnOnce() -> bool) {
    // A masked interrupt still ends the sleep, so none is lost between the check and the sleep.
    critical_section::with(|_| {
        if !busy() {
            chip::wait_for_interrupt();
        }
    });
}
