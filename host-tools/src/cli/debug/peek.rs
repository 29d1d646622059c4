//! `dataflag peek` and `dataflag poke`.

use crate::error::{bail, usage};
use crate::output::out;
use crate::{parse, window::WindowArgs};
use anyhow::Result;
use dataflag::window::{AnyWindow, Width, Window};

const ROW: usize = 16;

#[derive(Debug, clap::Args)]
pub(crate) struct PeekArgs {
    #[command(flatten)]
    window: WindowArgs,
    /// Where to read, in bytes from --offset
    #[arg(default_value_t = 0, value_parser = parse::size::<usize>)]
    at: usize,
    /// How many numbers to read; a single one is printed bare
    #[arg(short = 'n', long, default_value_t = 1, value_parser = parse::count::<usize>)]
    count: usize,
    /// The bits of each access: 8, 16, 32 or 64
    #[arg(short, long, value_name = "BITS", default_value = "32", value_parser = width)]
    width: Width,
}

#[derive(Debug, clap::Args)]
pub(crate) struct PokeArgs {
    #[command(flatten)]
    window: WindowArgs,
    /// Where to write, in bytes from --offset
    #[arg(value_parser = parse::size::<usize>)]
    at: usize,
    /// The numbers to write there, one after another
    #[arg(value_name = "VALUE", required = true, value_parser = value)]
    values: Vec<u64>,
    /// The bits of each access: 8, 16, 32 or 64
    #[arg(short, long, value_name = "BITS", default_value = "32", value_parser = width)]
    width: Width,
}

fn width(text: &str) -> Result<Width, String> {
    let widths =
        [("8", Width::Byte), ("16", Width::Half), ("32", Width::Word), ("64", Width::Double)];
    parse::name(text, &widths)
}

fn value(text: &str) -> Result<u64, String> {
    parse::size(text).map_err(|_| "expected a number of up to 64 bits, such as 42 or 0x2a".into())
}

/// Opens a window that holds `count` numbers at `at`, and says where in it they are.
fn open(
    args: &WindowArgs,
    mut at: usize,
    count: usize,
    width: Width,
    read_only: bool,
) -> Result<(AnyWindow, usize)> {
    if args.peer_window.is_some() {
        bail!(Usage, "peek and poke take one window; drop --peer-window");
    }
    let mut args = args.clone();
    // Of memory with no known end, no more is mapped than is asked for.
    if args.size.is_none() && !args.window.has_size() {
        args.offset = Some(args.offset.unwrap_or(0).saturating_add(at as u64 & !3));
        at %= 4;
    }
    let end = count.checked_mul(width as usize).and_then(|len| len.checked_add(at));
    let mapped = end.and_then(|end| end.checked_next_multiple_of(4));
    let (end, mapped) = end.zip(mapped).ok_or_else(|| usage("the range is too large"))?;
    let (window, _) = args.open_for(Some(mapped), read_only)?;
    if end > window.size() {
        bail!(Io, "{} has {} B here, so {end:#x} is past its end", args.window, window.size());
    }
    Ok((window, at))
}

pub(super) fn peek(args: &PeekArgs) -> Result<()> {
    let (window, at) = open(&args.window, args.at, args.count, args.width, true)?;
    let bytes = args.width as usize;
    let digits = 2 * bytes;
    if args.count == 1 {
        return Ok(out!("0x{:0digits$x}", window.peek(at, args.width)?)?);
    }
    let len = args.count * bytes;
    for row in (0..len).step_by(ROW) {
        let (mut numbers, mut text) = (String::new(), String::new());
        for offset in (row..len.min(row + ROW)).step_by(bytes) {
            let value = window.peek(at + offset, args.width)?;
            numbers += &format!(" {value:0digits$x}");
            let shown =
                |&byte: &u8| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' };
            text.extend(value.to_le_bytes()[..bytes].iter().map(shown));
        }
        let full = ROW / bytes * (digits + 1);
        out!("{:08x}:{numbers:<full$}  |{text}|", args.at + row)?;
    }
    Ok(())
}

pub(super) fn poke(args: &PokeArgs) -> Result<()> {
    let bits = 8 * args.width as u32;
    if let Some(value) = args.values.iter().find(|value| value.unbounded_shr(bits) != 0) {
        bail!(Usage, "{value:#x} does not fit in {bits} bits");
    }
    let (window, at) = open(&args.window, args.at, args.values.len(), args.width, false)?;
    for (index, &value) in args.values.iter().enumerate() {
        window.poke(at + index * args.width as usize, args.width, value)?;
    }
    Ok(())
}
