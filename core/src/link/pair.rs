//! Both ends of a link at once.

use super::{Attach, Config, Halves, Layout, Side, format};
use crate::{Error, window::Window};

/// How often each end runs its handshake before writes that have not arrived count as lost.
const TURNS: usize = 1_000_000;

/// Formats a link and attaches both its ends, for a test or for two threads of one program.
///
/// `windows` are side `a`'s view of the whole link, and side `b`'s. The ends come in that order.
///
/// ```
/// use dataflag_core::link::{self, Layout};
/// use dataflag_core::{Error, protocol::Protocol, wait::Polls, window::Memory};
///
/// const LAYOUT: Layout = Layout::new(Protocol::Auto, 2, 64);
/// let memory = Memory::<{ LAYOUT.window_size() }>::new();
/// let [(mut tx, _), (_, mut rx)] = link::pair([memory.window(); 2], &LAYOUT)?;
///
/// let mut buf = [0; 64];
/// tx.send(b"hello", &mut Polls(100))?;
/// tx.close()?;
/// assert_eq!(rx.recv(&mut buf, &mut Polls(100)), Ok(5));
/// assert_eq!(rx.recv(&mut buf, &mut Polls(100)), Err(Error::Closed));
/// # Ok::<(), Error>(())
/// ```
pub fn pair<W: Window>(
    windows: [W; 2],
    layout: &Layout,
) -> Result<[Halves<W>; 2], Error<W::Error>> {
    let [a, b] = windows;
    format(&a, layout)?;
    let mut a = Attach::new(a, Side::A, Config::new());
    let mut b = Attach::new(b, Side::B, Config::new());
    let mut ends = (None, None);
    for _ in 0..TURNS {
        a.try_connect_into(&mut ends.0)?;
        b.try_connect_into(&mut ends.1)?;
        if let (Some(a), Some(b)) = ends {
            return Ok([a, b]);
        }
    }
    Err(Error::Timeout(if ends.0.is_none() { a.stall() } else { b.stall() }))
}
