//! Runs firmware logic on the simulated fabric: here, a device that doubles every byte.
//!
//! Give a seed as the argument to replay a run. A panic prints the seed and the last accesses.

use dataflag::core::Error;
use dataflag::core::link::{self, Attach, Halves};
use dataflag::sim::{Fabric, Profile};
use dataflag::window::{Guarantees, Order, Window};
use dataflag::{Config, Layout, Protocol, Side};

/// One turn of the firmware's main loop. It is generic, so the same code runs on the chip.
fn serve<W: Window>((tx, rx): &mut Halves<W>) -> Result<(), Error<W::Error>> {
    let mut request = [0; 256];
    // Receive a request only when the reply is sure to have a slot.
    if tx.try_flush()?
        && let Some(len) = rx.try_recv(&mut request)?
    {
        request.iter_mut().for_each(|byte| *byte = byte.wrapping_mul(2));
        tx.try_send(&request[..len])?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let seed = std::env::args().nth(1).map_or(Ok(1), |seed| seed.parse())?;
    let layout = Layout::new(Protocol::Auto, 4, 256);
    let fabric = Fabric::new(seed, layout.window_size());
    let host = Guarantees::new(8, Order::Fenced);
    let device = Guarantees::new(4, Order::None);

    let device_port = fabric.port(Profile::new(device));
    link::format(&device_port, &layout)?;
    let mut a =
        Attach::new(fabric.port(Profile::new(host)), Side::A, Config::new().inbound(device));
    let mut b = Attach::new(device_port, Side::B, Config::new().inbound(host));
    let (mut host, mut device): (Option<Halves<_>>, Option<Halves<_>>) = (None, None);
    let ((mut tx, mut rx), mut device) = loop {
        match (host.take().or(a.try_connect()?), device.take().or(b.try_connect()?)) {
            (Some(host), Some(device)) => break (host, device),
            not_yet => (host, device) = not_yet,
        }
    };

    let mut reply = [0; 256];
    for value in 0..100 {
        while !tx.try_send(&[value; 200])? {}
        while rx.try_recv(&mut reply)?.is_none() {
            serve(&mut device)?;
        }
        assert_eq!(reply[..200], [value * 2; 200]);
    }
    println!("100 right answers with seed {seed}: {:?}", fabric.counts());
    Ok(())
}
