//! `dataflag init`.

use crate::end::LayoutArgs;
use crate::error::{bail, fail, usage};
use crate::output::{out, plain};
use crate::parse;
use crate::window::{GuaranteeArgs, WindowArgs};
use anyhow::Result;
use dataflag::core::link::Header;
use dataflag::window::{AnyWindow, Spec, Window};
use dataflag::{Layout, Options, Side};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    layout: LayoutArgs,
    /// The epoch of each session's first message
    #[arg(long, value_name = "E", default_value_t = 1, value_parser = parse::size::<u32>)]
    start_epoch: u32,
    /// The width of an epoch; narrow ones make it wrap often, for tests
    #[arg(long, value_name = "N", default_value_t = 32)]
    epoch_bits: u8,
    /// With --peer-window: the side whose inbox WINDOW is
    #[arg(long, default_value = "a", value_parser = parse::side, requires = "peer_window")]
    side: Side,
    /// Overwrite a file that is not a window, or a link that is in use
    #[arg(long)]
    force: bool,
    /// Do not look for other links in the same file or device, and overwrite any that are in the way
    #[arg(long)]
    ignore_neighbours: bool,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    guarantees: GuaranteeArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let options = args.layout.options();
    let layout = options.layout().with_epochs(args.epoch_bits, args.start_epoch);
    let mut options = options.with_layout(layout);
    if args.force {
        options = options.overwrite();
    } else {
        args.window.refuse_dump()?;
    }
    if args.ignore_neighbours {
        options = options.ignore_neighbours();
    }
    if args.layout.slots.is_none() && args.epoch_bits < 32 {
        // Messages in flight need epochs of their own.
        let cycle = (1usize << args.epoch_bits).saturating_sub(2);
        let slots = options.layout().slots.min(cycle);
        options = options.slots(slots);
    }
    options.layout().check().map_err(dataflag::Error::from)?;
    let guarantees = args.guarantees.of_file();
    let options = options.configure(|config| config.guarantees(guarantees));

    let layout = match args.window.whole_file().filter(|path| !is_image(path)) {
        Some(path) => options.format_file(path).map(|()| options.layout()).map_err(with_hint)?,
        None => format_memory(args, options)?,
    };
    let Layout { protocol, slots, slot_size, .. } = layout;
    let name = plain(&args.window.window.to_string());
    let size = layout.window_size();
    Ok(out!("{name}: {protocol} link, {slots} slots of {slot_size} B each way, {size} B in all")?)
}

/// Whether a file is longer than the link at its start, as a firmware's RAM is.
fn is_image(path: &std::path::Path) -> bool {
    dataflag::window::Mapped::open(path).is_ok_and(|file| {
        let header = Header::read(&file);
        header.is_ok_and(|header| header.layout.window_size() < file.size())
    })
}

/// Formats memory whose size is given.
fn format_memory(args: &Args, options: Options) -> Result<Layout> {
    if args.window.peer_window.is_some() {
        let options = surviving_layout(args)
            .map_or(options.clone(), |old| adopting(args, options.clone(), old));
        // An inbox may be a file of its own, which is made if it is missing.
        let inboxes = [
            (Some(&args.window.window), args.window.offset),
            (args.window.peer_window.as_ref(), args.window.peer_offset),
        ];
        for (inbox, side) in inboxes.into_iter().zip([args.side, args.side.other()]) {
            if let (Some(Spec::Path(path)), None) = inbox {
                let layout = options.layout();
                dataflag::window::Mapped::create(path, layout.inbox_size(), |window| {
                    Ok(dataflag::core::link::format_inbox(window, side, &layout)?)
                })?;
            }
        }
    }
    // Where memory has no known end, only the user or a link that is there says how much to take.
    let needed = |options: &Options| {
        args.layout.slots.and(args.layout.slot_size).map(|_| {
            match args.window.peer_window.is_some() || args.window.is_card() {
                true => options.layout().inbox_size(),
                false => options.layout().window_size(),
            }
        })
    };
    let (mut window, mut peer) = args.window.open_for(needed(&options), false)?;
    let old = old_layout(&window, peer.as_ref());
    if args.window.write_only && old.is_none() && needed(&options).is_none() {
        bail!(Usage, "the peer's geometry cannot be read: give --slots and --slot-size");
    }
    let adopted = old.map_or(options.clone(), |old| adopting(args, options.clone(), old));
    if needed(&adopted) != needed(&options) {
        // A probe can be open only once.
        drop((window, peer));
        (window, peer) = args.window.open_for(needed(&adopted), false)?;
    }
    let needed = needed(&adopted);
    let specs = [
        Some(&args.window.window).filter(|_| args.window.size.is_none()),
        args.window.peer_window.as_ref(),
    ];
    for (spec, memory) in specs.into_iter().zip([Some(&window), peer.as_ref()]) {
        let endless = spec.filter(|spec| !spec.has_size() || matches!(spec, Spec::Probe { .. }));
        if let (Some(spec), Some(memory), None) = (endless, memory, needed)
            && let Err(dataflag::core::Error::Header(_)) = Header::read(memory)
        {
            bail!(Usage, "say how much of {spec} is free: give --slots and --slot-size, or --size");
        }
    }
    // Shrinking to fit this end's memory would replace the geometry that the peer has.
    let keeps_peers = peer.as_ref().is_some_and(|peer| Header::read(peer).is_ok())
        && Header::read(&window).is_err();
    let options = if keeps_peers { adopted } else { fitted(args, adopted, &window, peer.as_ref()) };
    // Do not outgrow the old link unasked: a firmware may use the memory that follows it.
    let bounded = args.force || needed.or(args.window.size).is_some();
    let size = options.layout().window_size();
    if let Some(old) = old.map(|old| old.window_size()).filter(|&old| size > old && !bounded) {
        bail!(
            Usage,
            "the link there has {old} B, and this one needs {size} B; say that so much is free \
             with --slots and --slot-size, --size or --force"
        );
    }
    args.guarantees.check_alignment([&window].into_iter().chain(&peer))?;
    let guarantees = args.guarantees.over(window.guarantees());
    options.layout().protocol.check(guarantees).map_err(usage)?;
    let formatted = match (&peer, args.side) {
        (None, _) if args.window.is_card() => options.format_inbox(&window, Side::B),
        (None, _) => options.format(&window),
        (Some(peer), Side::A) => options.format_split(&window, peer),
        (Some(peer), Side::B) => options.format_split(peer, &window),
    };
    formatted.map(|()| options.layout()).map_err(with_hint)
}

/// The layout of the link that was there. A device's counts first, since it may have no other.
fn old_layout(window: &AnyWindow, peer: Option<&AnyWindow>) -> Option<Layout> {
    let mut windows: Vec<_> = [window].into_iter().chain(peer).collect();
    windows.sort_by_key(|window| matches!(window, AnyWindow::File(_)));
    windows.into_iter().find_map(|window| Header::read(window).ok()).map(|header| header.layout)
}

/// The layout of one inbox of a split link, if the file of the other is missing.
fn surviving_layout(args: &Args) -> Option<Layout> {
    let is_missing = |spec: &Spec| matches!(spec, Spec::Path(path) if !path.exists());
    let mut alone = args.window.clone();
    let peer = alone.peer_window.take()?;
    if is_missing(&alone.window) && !alone.write_only {
        (alone.window, alone.offset, alone.size) = (peer, alone.peer_offset, None);
    } else if !is_missing(&peer) {
        return None;
    }
    old_layout(&alone.open_for(None, true).ok()?.0, None)
}

/// Adds the flag that helps to a refusal to format.
fn with_hint(error: dataflag::Error) -> anyhow::Error {
    if let dataflag::Error::Neighbour { .. } = error {
        return fail(error.kind(), format!("{error}; --ignore-neighbours overwrites it"));
    }
    let dataflag::Error::Occupied { in_use, .. } = error else { return error.into() };
    let effect = if in_use { "ends" } else { "overwrites" };
    fail(error.kind(), format!("{error}; --force {effect} it"))
}

/// Fills in what the user left out from the `old` link.
fn adopting(args: &Args, options: Options, old: Layout) -> Options {
    let LayoutArgs { protocol, slots, slot_size } = args.layout;
    let layout = options.layout().with_cache_line(old.cache_line);
    (options.with_layout(layout).protocol(protocol.unwrap_or(old.protocol)))
        .slots(slots.unwrap_or(old.slots))
        .slot_size(slot_size.unwrap_or(old.slot_size))
}

/// Shrinks the geometry that the user left out until it fits.
fn fitted(
    args: &Args,
    mut options: Options,
    window: &AnyWindow,
    peer: Option<&AnyWindow>,
) -> Options {
    let LayoutArgs { slots, slot_size, .. } = args.layout;
    let alone = if args.window.is_card() { window.size() } else { window.size() / 2 };
    let room = peer.map_or(alone, |peer| peer.size().min(window.size()));
    loop {
        let layout = options.layout();
        options = match (slots, slot_size) {
            _ if layout.inbox_size() <= room => return options,
            (None, _) if layout.slots > 4 => options.slots(layout.slots / 2),
            (_, None) if layout.slot_size > 64 => options.slot_size(layout.slot_size / 2),
            (None, _) if layout.slots > 1 => options.slots(layout.slots / 2),
            _ => return options,
        };
    }
}
