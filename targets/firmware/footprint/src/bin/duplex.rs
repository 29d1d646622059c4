//! A whole echo on `line`: it formats, attaches, receives, sends, and attaches again after a fault.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;
use dataflag_core::link::{self, Attach, Config, Halves, Layout, Side};
use dataflag_core::protocol::{Fixed, Line};
use dataflag_core::{Error, window::Mmio};

type Link = Fixed<Line, 4, 256>;
const LAYOUT: Layout = Link::LAYOUT;

#[cortex_m_rt::entry]
fn main() -> ! {
    // A static, so that the endpoints count towards the RAM that is measured.
    static mut HALVES: MaybeUninit<Option<Halves<Mmio<'static>, Link>>> = MaybeUninit::uninit();

    // SAFETY: the memory map sets this RAM aside, and only windows touch it.
    let window = unsafe { Mmio::from_raw(0x2100_0000 as _, const { LAYOUT.window_size() }) };
    let _ = link::format(&window, &LAYOUT);
    loop {
        let mut attach = Attach::new(window, Side::B, Config::new());
        let halves = HALVES.write(None);
        while halves.is_none() && attach.try_connect_into(halves).is_ok() {}
        // As if another task took them over: the compiler may assume nothing about them.
        if let Some(halves) = core::hint::black_box(halves) {
            let _ = echo(halves);
        }
    }
}

fn echo((tx, rx): &mut Halves<Mmio<'static>, Link>) -> Result<(), Error> {
    let mut buf = [0; LAYOUT.slot_size];
    loop {
        if let Some(message) = rx.try_recv(&mut buf)?.and_then(|len| buf.get(..len)) {
            while !tx.try_send(message)? {}
        }
    }
}

/// The image fails to link if anything in it can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn something_can_panic() -> !;
    }
    something_can_panic()
}
