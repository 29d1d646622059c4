//! Groups: formatting, joining, and what ended one.

pub mod collective;

use crate::built::Built;
use crate::layout::{self, dataflag_layout};
use crate::link::{Policy, config, dataflag_wait};
use crate::pointer::{self, Settings, handle};
use crate::status::*;
use crate::window::{AccessError, Checked, dataflag_window};
use core::ffi::c_void;
use dataflag_core::group::{self, Cause, Error, Header, Layout, Watch};
use dataflag_core::window::{Guarantees, Window};
use dataflag_core::{Error as LinkError, wait::Stop};

/// The most ranks that this build has room for.
const MAX_RANKS: usize = match option_env!("DATAFLAG_MAX_RANKS") {
    None if cfg!(target_os = "none") => 8,
    None => 32,
    Some(text) => match usize::from_str_radix(text, 10) {
        Ok(ranks @ 2..=Layout::MAX_RANKS) => ranks,
        _ => panic!("DATAFLAG_MAX_RANKS must be from 2 to 256"),
    },
};

type Joining = group::Join<Checked, Built, MAX_RANKS>;
type Rank = group::Group<Checked, Built, MAX_RANKS>;

/// What the caller's storage holds.
struct Storage {
    join: Joining,
    group: Option<Rank>,
    rank: usize,
    ranks: usize,
    /// What ended the join.
    failure: Option<group::Failure>,
}

const STORAGE_SIZE: usize = size_of::<Storage>() + align_of::<Storage>();
// This is `DATAFLAG_GROUP_STORAGE`, in cbindgen.toml.
const _: () = assert!(STORAGE_SIZE <= 7168 + MAX_RANKS * (768 + 224 * size_of::<usize>()));

/// It made another call than the rank that found out.
pub const DATAFLAG_CAUSE_DISAGREES: u32 = 1;
/// It had not called the operation when the deadline passed.
pub const DATAFLAG_CAUSE_ABSENT: u32 = 2;
/// It had called the operation, but not done its part when the deadline passed.
pub const DATAFLAG_CAUSE_STALLED: u32 = 3;
/// It cancelled the operation, or aborted.
pub const DATAFLAG_CAUSE_ABANDONED: u32 = 4;
/// It died or restarted, or the link to it failed.
pub const DATAFLAG_CAUSE_BROKEN: u32 = 5;
/// Something that this header has no name for.
pub const DATAFLAG_CAUSE_OTHER: u32 = 6;

/// A handle on one rank's membership of a group. Its state lies in `storage`.
#[repr(C)]
pub struct dataflag_group {
    opaque: [u64; 4],
}
handle!(dataflag_group => StoragePointer, b"DFgr");

pub(crate) struct StoragePointer(*mut Storage);

/// How a rank joins.
#[repr(C)]
pub struct dataflag_group_config {
    /// `sizeof(dataflag_group_config)`.
    pub struct_size: usize,
    /// Memory for the rank's state, at any address. It must outlive the handle, and must not move.
    pub storage: *mut c_void,
    /// Its size: `DATAFLAG_GROUP_STORAGE` of the most ranks that the library was built for, or
    /// what `dataflag_group_storage_size` gives, which is a little less.
    pub storage_size: usize,
    /// The window that holds every rank's inbox or, if there are `outboxes`, this rank's.
    pub window: *const dataflag_window,
    /// Optional: a window on each rank's inbox, in rank order, where those lie in other memory.
    /// They are never read, and this rank's entry is ignored.
    pub outboxes: *const *const dataflag_window,
    /// This rank's number, from 0.
    pub rank: u32,
    /// How many ranks there are.
    pub ranks: u32,
    /// Any of `DATAFLAG_CONFIG_*`.
    pub flags: u32,
    /// A random number, if you have one, to tell this start from earlier ones.
    pub entropy: u64,
    /// It joins only ranks of the same job.
    pub job: u64,
}

impl Settings for dataflag_group_config {}

/// The state of a rank.
#[repr(C)]
#[derive(Default)]
pub struct dataflag_rank_info {
    /// `sizeof(dataflag_rank_info)`, which you set.
    pub struct_size: usize,
    /// This rank's number.
    pub rank: u32,
    /// How many ranks there are.
    pub ranks: u32,
    /// Zero, or one of `DATAFLAG_CAUSE_*` once the group has failed.
    pub cause: u32,
    /// The rank to blame for that. During the join, the first rank that is still missing.
    pub blamed: u32,
    /// The rank that found the failure.
    pub witness: u32,
    /// During the join: how many ranks are still missing.
    pub missing: u32,
}

/// The caller's policy as a group needs it, which blames a rank for a timeout.
fn watch(policy: &Policy) -> impl Watch {
    |round| {
        policy.ask(round).map_err(|stop| match status(|| Err(stop)) {
            DATAFLAG_ERROR_TIMEOUT => Stop::Timeout,
            DATAFLAG_ERROR_PEER_GONE => Stop::PeerGone,
            _ => Stop::Cancelled,
        })
    }
}

impl<E: Into<Self>> From<Error<E>> for Failure {
    fn from(error: Error<E>) -> Self {
        match error {
            Error::Link(error) => error.into(),
            Error::NotJoined { .. } => Self::new(DATAFLAG_ERROR_TIMEOUT),
            Error::Failed(_) => Self::new(DATAFLAG_ERROR_GROUP_FAILED),
            Error::OtherJob { .. } => Self::new(DATAFLAG_ERROR_OTHER_JOB),
            _ => INVALID,
        }
    }
}

unsafe fn storage<'a>(group: *mut dataflag_group) -> Result<&'a mut Storage> {
    // SAFETY: `dataflag_group_init` filled the storage, which outlives the handle.
    unsafe { Ok(&mut *pointer::value(group)?.0) }
}

/// The group in `handle`, once it has joined.
unsafe fn joined<'a>(handle: *mut dataflag_group) -> Result<&'a mut Rank> {
    // SAFETY: the caller keeps the header's rules.
    unsafe { storage(handle) }?.group.as_mut().ok_or(Failure::new(DATAFLAG_ERROR_STATE))
}

unsafe fn group_layout(ranks: u32, links: *const dataflag_layout) -> Result<Layout> {
    // SAFETY: the caller keeps the header's rules.
    let link = unsafe { layout::checked(links) }?;
    let mut layout = Layout::new(ranks as usize, link.protocol);
    layout.link = link;
    layout.check()?;
    Ok(layout)
}

/// Gives the bytes of one rank's inbox, with links of `layout`: at least 2 slots of 32 B.
///
/// A window that holds every rank's needs `ranks` times as many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_inbox_size(
    ranks: u32,
    layout: *const dataflag_layout,
    size: *mut usize,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        pointer::output(size)?.write(group_layout(ranks, layout)?.inbox_size());
        Ok(())
    })
}

/// The least `storage_size` of a `dataflag_group_config`, in this build of the library.
#[unsafe(no_mangle)]
pub extern "C" fn dataflag_group_storage_size() -> usize {
    STORAGE_SIZE
}

/// Formats `window` as a group: every rank's inbox, in rank order. One rank formats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_format(
    window: *const dataflag_window,
    ranks: u32,
    layout: *const dataflag_layout,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { Ok(group::format(&Checked::new(window)?, &group_layout(ranks, layout)?)?) })
}

/// Formats `window` as the inbox of `rank`, for a group whose inboxes lie in different memories.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_format_inbox(
    window: *const dataflag_window,
    rank: u32,
    ranks: u32,
    layout: *const dataflag_layout,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe {
        let (window, layout) = (Checked::new(window)?, group_layout(ranks, layout)?);
        Ok(group::format_inbox(&window, rank as usize, &layout)?)
    })
}

/// Starts the join that `given` describes.
unsafe fn start_join(given: &dataflag_group_config) -> Result<Joining> {
    let (rank, ranks) = (given.rank as usize, given.ranks as usize);
    ensure(rank < ranks && ranks <= Layout::MAX_RANKS, DATAFLAG_ERROR_INVALID)?;
    ensure(ranks <= MAX_RANKS, DATAFLAG_ERROR_NOT_BUILT)?;
    // SAFETY: the caller keeps the header's rules.
    let window = unsafe { Checked::readable(given.window) }?;
    let Header { rank: owner, layout, .. } = Header::read(&window)?;
    let is_split = !given.outboxes.is_null();
    let first = if is_split { rank } else { 0 };
    ensure(layout.ranks == ranks && owner == first, DATAFLAG_ERROR_MISMATCH)?;

    let size = layout.inbox_size();
    let mut inboxes = [window; MAX_RANKS];
    for (peer, inbox) in inboxes.iter_mut().enumerate().take(ranks) {
        if !is_split {
            let part = window.part(peer.saturating_mul(size), size);
            *inbox = part.ok_or(Failure::new(DATAFLAG_ERROR_SHORT))?;
        } else if peer != rank {
            // SAFETY: the caller gives one for each rank.
            *inbox = unsafe { Checked::new(pointer::array(given.outboxes, ranks)?[peer]) }?;
        }
    }
    #[cfg(feature = "callbacks")]
    for (peer, inbox) in inboxes.iter().enumerate() {
        let is_shared = inboxes.iter().take(peer).any(|other| other.shares_queue_with(inbox));
        ensure(!is_shared, DATAFLAG_ERROR_INVALID)?;
    }
    let own = if is_split { window } else { window.part(rank * size, size).ok_or(INVALID)? };
    let header = Header::read(&own)?;
    ensure(header.rank == rank && header.layout == layout, DATAFLAG_ERROR_HEADER)?;
    let outbox = |peer: usize| inboxes.get(peer).copied().unwrap_or(window);
    let peers = (0..ranks).filter(|&peer| peer != rank).map(|peer| outbox(peer).outbound());
    let weakest = peers.reduce(Guarantees::weaker).unwrap_or(own.outbound());
    let mut join =
        Joining::split(own, outbox, config(given.flags, given.entropy)?.outbound(weakest))?;
    join.set_job(given.job);
    Ok(join)
}

/// Sets `group` up to join. Do so again, on every rank, after the group has failed.
///
/// Until the window is formatted it returns `DATAFLAG_ERROR_HEADER`, and can be called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_init(
    group: *mut dataflag_group,
    config: *const dataflag_group_config,
) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules, and the storage has room once it is aligned.
    status(|| unsafe {
        pointer::check(group)?;
        let given = pointer::settings(config)?;
        let bytes = given.storage.cast::<u8>();
        pointer::check(bytes)?;
        ensure(given.storage_size >= STORAGE_SIZE, DATAFLAG_ERROR_SHORT)?;
        let storage = bytes.add(bytes.align_offset(align_of::<Storage>())).cast::<Storage>();
        // Field by field, so that the whole is never on the stack.
        (&raw mut (*storage).join).write(start_join(&given)?);
        (&raw mut (*storage).group).write(None);
        (&raw mut (*storage).rank).write(given.rank as usize);
        (&raw mut (*storage).ranks).write(given.ranks as usize);
        (&raw mut (*storage).failure).write(None);
        pointer::store(group, StoragePointer(storage))
    })
}

/// Joins the other ranks, in any order. `wait` is optional.
///
/// After `DATAFLAG_AGAIN`, `DATAFLAG_ERROR_TIMEOUT` or `DATAFLAG_ERROR_CANCELLED` it can be called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_join(
    group: *mut dataflag_group,
    wait: *const dataflag_wait,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (storage, wait) = unsafe { (storage(group)?, Policy::new(wait)?) };
        ensure(storage.group.is_none(), DATAFLAG_ERROR_STATE)?;
        let joined = storage.join.join_into(&mut storage.group, &mut watch(&wait));
        joined.map_err(|error: Error<AccessError>| match error {
            Error::Link(LinkError::Cancelled) if !wait.waits() => Failure::new(DATAFLAG_AGAIN),
            Error::Failed(failure) => {
                storage.failure = Some(failure);
                error.into()
            }
            _ => error.into(),
        })
    })
}

/// Ends the group, so that the other ranks' operations fail and name this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_abort(group: *mut dataflag_group) -> dataflag_status {
    // SAFETY: the caller keeps the header's rules.
    status(|| unsafe { joined(group) }.map(Rank::abort))
}

/// Describes the rank: whom its join waits for, or why its group has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dataflag_group_info(
    group: *mut dataflag_group,
    state: *mut dataflag_rank_info,
) -> dataflag_status {
    status(|| {
        // SAFETY: the caller keeps the header's rules.
        let (storage, struct_size) = unsafe { (storage(group)?, pointer::report_size(state)?) };
        let (rank, ranks) = (storage.rank as u32, storage.ranks as u32);
        let mut filled = dataflag_rank_info { struct_size, rank, ranks, ..Default::default() };
        if let Some(failure) = storage.group.as_ref().map_or(storage.failure, Rank::failure) {
            filled.blamed = failure.rank as u32;
            filled.witness = failure.witness as u32;
            filled.cause = match failure.cause {
                Cause::Disagrees(_) => DATAFLAG_CAUSE_DISAGREES,
                Cause::Absent => DATAFLAG_CAUSE_ABSENT,
                Cause::Stalled(_) => DATAFLAG_CAUSE_STALLED,
                Cause::Abandoned => DATAFLAG_CAUSE_ABANDONED,
                Cause::Broken(_) => DATAFLAG_CAUSE_BROKEN,
                _ => DATAFLAG_CAUSE_OTHER,
            };
        } else if storage.group.is_none() {
            filled.blamed = storage.join.missing().next().unwrap_or(0) as u32;
            filled.missing = storage.join.missing().count() as u32;
        }
        // SAFETY: its address and size were checked.
        unsafe { state.write(filled) };
        Ok(())
    })
}
