//! A lock that belongs to one process on Unix.
//!
//! The system's lock lasts as long as any descriptor or mapping of the open file that set it. A
//! forked child inherits descriptors, and the program may close them. So where it can, this module
//! keeps the file open through an [`Anchor`] alone. Elsewhere it keeps the descriptor, and a fork
//! handler closes the child's copy.

#![allow(unsafe_code)]

use super::{anchor::Anchor, unix::Descriptor};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{cell::Cell, collections::BTreeMap, fs::File, io, mem::ManuallyDrop, process};

/// Runs `fork`, and lets each child that it forks share the claims of this process's ends and ranks.
///
/// A side or a rank is claimed by the process that opened it, and a forked child does not keep the
/// claim alive. Use this where the child is to carry on in its parent's place, as a daemon does. A
/// peer then sees a death once every process that shares the claim has exited or dropped the end.
/// Only one of them may use the end. An end on a network or with a DMA inbox cannot be handed over.
///
/// ```no_run
/// # #![allow(deprecated)]
/// use dataflag::{Options, Side};
///
/// let (mut tx, _rx) = Options::new().open("/dev/shm/link", Side::A)?;
/// // SAFETY: the program has one thread.
/// dataflag::window::keep_claims(|| unsafe { libc::daemon(0, 0) });
/// tx.send(b"from the daemon")?;
/// # Ok::<(), dataflag::Error>(())
/// ```
pub fn keep_claims<T>(fork: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            KEEPS_CLAIMS.set(self.0);
        }
    }
    let _restore = Restore(KEEPS_CLAIMS.replace(true));
    fork()
}

/// A lock on one byte. Dropping it lets go, except in a forked child, which never had it.
#[derive(Debug)]
pub(crate) struct Held {
    key: u64,
}

impl Held {
    /// Locks `byte` of the file that `open` opens, if it is free. `mappable` is false of a device.
    pub(super) fn try_lock(
        open: impl FnOnce() -> io::Result<File>,
        byte: u64,
        mappable: bool,
    ) -> io::Result<Option<Self>> {
        handle_forks()?;
        let mut table = table();
        let descriptor = Descriptor::new(open()?)?;
        if !descriptor.try_lock(byte)? {
            return Ok(None);
        }
        let anchor = mappable.then(|| Anchor::new(descriptor.file())).flatten();
        let is_anchored = anchor.as_ref().is_some_and(Anchor::is_reliable);
        let descriptor = (!is_anchored).then_some(descriptor);
        Ok(Some(table.insert(Entry { anchor, is_claim: true, ..Entry::new(descriptor, byte) })))
    }

    /// Like [`Held::try_lock`], for a folder. That allows only shared locks, so this sets one and
    /// then checks that nobody else has one too.
    pub(crate) fn try_lock_folder(
        open: impl FnOnce() -> io::Result<File>,
        byte: u64,
    ) -> io::Result<Option<Self>> {
        handle_forks()?;
        let mut table = table();
        let folder = Descriptor::new(open()?)?;
        if folder.is_locked(byte)? {
            return Ok(None);
        }
        folder.share_lock(byte)?;
        if folder.is_locked(byte)? {
            return folder.unlock(byte).map(|()| None);
        }
        Ok(Some(table.insert(Entry::new(Some(folder), byte))))
    }

    /// Whether this process is sure to have the lock still.
    pub(super) fn is_certain(&self) -> bool {
        table().entries.get(&self.key).is_some_and(|entry| match &entry.descriptor {
            Some(descriptor) => descriptor.is_intact(),
            None => entry.anchor.is_some(),
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut table = table();
        let Some(mut entry) = table.entries.remove(&self.key) else { return };
        if entry.owner != process::id() {
            // This is a child that ran no fork handlers.
            entry.disown();
        }
        if let Some(descriptor) = &entry.descriptor
            && !entry.is_shared
            && descriptor.is_intact()
        {
            // A child that has yet to `exec` has the descriptor too. If this fails, closing remains.
            let _ = descriptor.unlock(entry.byte);
        }
    }
}

/// Every lock of this process. No fork happens while it is borrowed.
struct Table {
    entries: BTreeMap<u64, Entry>,
    last_key: u64,
}

impl Table {
    fn insert(&mut self, entry: Entry) -> Held {
        self.last_key += 1;
        self.entries.insert(self.last_key, entry);
        Held { key: self.last_key }
    }
}

struct Entry {
    descriptor: Option<Descriptor>,
    anchor: Option<Anchor>,
    byte: u64,
    owner: u32,
    /// Whether [`keep_claims`] applies to it.
    is_claim: bool,
    /// Whether [`keep_claims`] has given it to another process too.
    is_shared: bool,
}

impl Entry {
    fn new(descriptor: Option<Descriptor>, byte: u64) -> Self {
        let owner = process::id();
        Self { descriptor, anchor: None, byte, owner, is_claim: false, is_shared: false }
    }

    /// Forgets the parent's lock, in a child.
    fn disown(&mut self) {
        self.descriptor = None;
        if let Some(anchor) = self.anchor.take() {
            anchor.forget();
        }
    }

    fn goes_to_child(&self) -> bool {
        self.is_claim && KEEPS_CLAIMS.get()
    }

    fn set_inherited(&self, inherited: bool) {
        if let Some(anchor) = &self.anchor {
            anchor.set_inherited(inherited);
        }
    }
}

type Guard = MutexGuard<'static, Table>;

thread_local! {
    /// Whether this thread is inside [`keep_claims`].
    static KEEPS_CLAIMS: Cell<bool> = const { Cell::new(false) };
    /// The table, while this thread forks.
    static FORKING: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

fn table() -> Guard {
    static TABLE: Mutex<Table> = Mutex::new(Table { entries: BTreeMap::new(), last_key: 0 });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers the fork handlers. A `Once` could be left locked in a child, so threads that race each
/// register them, and a handler that runs twice does no harm.
fn handle_forks() -> io::Result<()> {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if REGISTERED.load(Ordering::Acquire) {
        return Ok(());
    }
    // SAFETY: the handlers do not unwind. In the child they only make system calls and unlock.
    let code = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    if code != 0 {
        return Err(io::Error::from_raw_os_error(code));
    }
    REGISTERED.store(true, Ordering::Release);
    Ok(())
}

extern "C" fn before_fork() {
    let mut table = FORKING.take().unwrap_or_else(|| ManuallyDrop::new(table()));
    for entry in table.entries.values_mut().filter(|entry| entry.goes_to_child()) {
        entry.is_shared = true;
        entry.set_inherited(true);
    }
    FORKING.set(Some(table));
}

extern "C" fn in_parent() {
    let Some(table) = FORKING.take().map(ManuallyDrop::into_inner) else { return };
    for entry in table.entries.values().filter(|entry| entry.goes_to_child()) {
        entry.set_inherited(false);
    }
}

extern "C" fn in_child() {
    let Some(mut table) = FORKING.take().map(ManuallyDrop::into_inner) else { return };
    for entry in table.entries.values_mut() {
        if entry.goes_to_child() {
            entry.owner = process::id();
            entry.set_inherited(false);
        } else {
            entry.disown();
        }
    }
}
