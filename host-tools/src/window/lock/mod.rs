//! File locks that give each end an exclusive claim, and reveal its death at once.
//!
//! Holding a lock and looking at one use different open files. A [`Held`] lock belongs to this
//! process alone and lasts as long as it does. A [`Descriptor`] only looks, so it can be lost or
//! inherited without harm.

#[cfg(unix)]
mod anchor;
#[cfg(unix)]
mod held;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(super) use held::Held;
#[cfg(unix)]
pub use held::keep_claims;
#[cfg(unix)]
use unix as sys;
#[cfg(windows)]
use windows::{self as sys, Held};

use crate::{Error, ErrorKind, Result, Side};
use dataflag_core::wire::{self, LOCK_ANNOUNCED, LOCK_FORMATTING};
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};
use std::{collections::BTreeMap, io, thread};
use sys::Descriptor;

/// How long a lock must stay held for its end to count as in use. A free end's lock can be held for
/// a moment: by a process that is exiting, by a child that has yet to `exec`, or by a look on Windows.
const GRACE: Duration = Duration::from_millis(500);
/// How long to wait for a process that formats the file. One that takes longer is probably stopped.
const FORMAT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(2);

/// The file behind a window, and where the window starts in it.
#[derive(Clone, Debug)]
pub struct Backing {
    path: PathBuf,
    identity: sys::Identity,
    offset: u64,
    regular: bool,
    read_only: bool,
}

impl Backing {
    pub(crate) fn new(path: &Path, metadata: &Metadata, offset: u64) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let identity = sys::identity(metadata);
        Self { path, identity, offset, regular: metadata.is_file(), read_only: false }
    }

    /// The same backing, of a window that may be open for reading only.
    pub(super) fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// The backing of device memory, even where its file looks like a regular one, as in sysfs.
    pub(super) fn of_device(path: &Path, metadata: &Metadata, offset: u64) -> Self {
        Self { regular: false, ..Self::new(path, metadata, offset) }
    }

    /// The backing of a window that starts `bytes` further on.
    pub(crate) fn further(&self, bytes: u64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self.clone() }
    }

    /// Where the window starts in the file.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// How far after this window the `other` starts, if both lie in one file.
    pub(crate) fn distance_to(&self, other: &Self) -> Option<i64> {
        (self.identity == other.identity).then(|| other.offset.wrapping_sub(self.offset) as i64)
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether every process that shares the memory sees the same locks. Behind a device file the
    /// peer may be on another machine, so there locks only keep this host's processes apart.
    pub(crate) fn reveals_death(&self) -> bool {
        self.regular
    }

    /// Fails if the path no longer leads to this file, so that no peer will ever find it.
    pub(crate) fn check_still_there(&self) -> Result<()> {
        if self.path.metadata().is_ok_and(|now| sys::identity(&now) == self.identity) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Io, format!("{} was deleted or replaced", self.path.display())))
    }

    /// Claims `side` of the link, unless another process has.
    pub(crate) fn lock_side(&self, side: Side) -> Result<Claim> {
        self.claim(side as u8)?.lock(format_args!("side {side}"))
    }

    /// Tells the ends in these files that their sides are locked only to be formatted, so that they
    /// wait. The result must outlive the locks of the sides.
    pub(crate) fn lock_for_formatting(backings: &[Self]) -> Result<Vec<Claim>> {
        // Each file is locked once, and all processes lock them in the same order.
        let files: BTreeMap<_, _> = backings.iter().map(|file| (file.identity, file)).collect();
        let lock = |file: &Self| {
            let claim = file.claim_byte(LOCK_FORMATTING)?;
            if retry(FORMAT_TIMEOUT, || claim.try_lock())? {
                Ok(claim)
            } else {
                Err(file.being_formatted())
            }
        };
        files.into_values().map(lock).collect()
    }

    fn being_formatted(&self) -> Error {
        Error::usage(format!("another process is still formatting {}", self.path.display()))
    }

    /// A handle on the claim of `end`, a side or a rank. It holds nothing yet.
    #[doc(hidden)]
    pub fn claim(&self, end: u8) -> Result<Claim> {
        self.claim_byte(wire::lock_byte(self.offset, end))
    }

    fn claim_byte(&self, byte: u64) -> Result<Claim> {
        let descriptor = self.open(&self.path, false).and_then(Descriptor::new);
        let descriptor = descriptor.map_err(|error| self.cannot("lock", error))?;
        let descriptor = RwLock::new(descriptor);
        Ok(Claim { backing: self.clone(), byte, descriptor, locks: Mutex::default() })
    }

    /// Allocates the window's first `len` bytes, if they lie in a regular file.
    pub(crate) fn reserve(&self, len: usize) -> Result<()> {
        if !self.regular || self.read_only || len == 0 {
            return Ok(());
        }
        let range = self.offset..self.offset + len as u64;
        let reserved =
            self.open(&self.path, true).and_then(|file| super::allocate::allocate(&file, range));
        reserved.map_err(|error| self.cannot("allocate", error))
    }

    /// Opens `path`, if it leads to this file.
    fn open(&self, path: &Path, write: bool) -> io::Result<File> {
        let check = |metadata: Metadata| match sys::identity(&metadata) == self.identity {
            true => Ok(()),
            false => Err(io::Error::other("it was deleted or replaced")),
        };
        // Opening something else could block, as a pipe does.
        check(path.metadata()?)?;
        let file = File::options().read(true).write(write).open(path)?;
        check(file.metadata()?)?;
        Ok(file)
    }

    /// Opens the file by its path, or else by any other that still leads to it.
    fn reopen(&self, descriptor: &Descriptor, write: bool) -> io::Result<File> {
        self.open(&self.path, write).or_else(|error| {
            let mut paths = descriptor.other_paths().into_iter();
            paths.find_map(|path| self.open(&path, write).ok()).ok_or(error)
        })
    }

    fn cannot(&self, action: &str, error: io::Error) -> Error {
        Error::io(format!("cannot {action} {}", self.path.display()))(error)
    }
}

/// The lock of one end of a window. Dropping it, or dying, lets go of it.
#[derive(Debug)]
#[doc(hidden)]
pub struct Claim {
    backing: Backing,
    byte: u64,
    descriptor: RwLock<Descriptor>,
    /// The locks of this handle with their bytes, the latest first.
    locks: Mutex<Vec<(u64, Held)>>,
}

impl Claim {
    /// Locks the end, which the error calls `name` if another handle has it.
    pub(crate) fn lock(self, name: std::fmt::Arguments<'_>) -> Result<Self> {
        let start = Instant::now();
        let mut last_formatting = start;
        while !self.try_lock()? {
            if self.is_byte_locked(LOCK_FORMATTING)? {
                if start.elapsed() > FORMAT_TIMEOUT {
                    return Err(self.backing.being_formatted());
                }
                last_formatting = Instant::now();
            } else if last_formatting.elapsed() > GRACE {
                // This thread may not have run for most of that time.
                if self.try_lock()? {
                    break;
                }
                let path = self.backing.path.display();
                return Err(Error::usage(format!("{name} of {path} is already in use")));
            }
            thread::sleep(RETRY);
        }
        Ok(self)
    }

    /// Locks the end if it is free, and says whether it was.
    pub fn try_lock(&self) -> Result<bool> {
        self.try_lock_byte(self.byte)
    }

    /// Like [`Claim::try_lock`], but waits out a lock that is held only for a moment.
    pub(crate) fn lock_unless_in_use(&self) -> Result<bool> {
        retry(GRACE, || self.try_lock())
    }

    /// Whether the end is free, or becomes so in a moment. It takes no lock.
    pub(crate) fn is_free_soon(&self) -> Result<bool> {
        retry(GRACE, || Ok(!self.is_locked()?))
    }

    /// Locks again what this handle has lost, if it is free: a forked child has lost every lock.
    /// It usually makes no system call.
    pub(crate) fn renew(&self) {
        // Waiting could last for ever in a child, which lacks the thread that was here at the fork.
        let Ok(mut locks) = self.locks.try_lock() else { return };
        for (byte, held) in locks.iter_mut().rev().filter(|(_, held)| !held.is_certain()) {
            // An end that cannot have its lock back still works, until its peer looks at the lock.
            let Ok(Some(renewed)) = self.hold(*byte) else { return };
            *held = renewed;
        }
    }

    /// Whether any handle, in any process, holds the lock. It takes two system calls.
    ///
    /// # Errors
    ///
    /// If this process has closed the handle's descriptor, and the file cannot be opened again.
    pub fn is_locked(&self) -> Result<bool> {
        self.is_byte_locked(self.byte)
    }

    /// Like [`Claim::is_locked`], for any `end` of the same window.
    pub(crate) fn is_end_locked(&self, end: u8) -> Result<bool> {
        self.is_byte_locked(self.byte_of(end))
    }

    /// Takes a second lock, which says that the window now shows this holder's state, and no longer
    /// that of an earlier holder.
    pub(crate) fn announce(&self) -> Result<()> {
        match self.try_lock_byte(self.byte ^ LOCK_ANNOUNCED) {
            // The lock is for newcomers, and none finds a file that has lost its name.
            Err(_) if self.backing.check_still_there().is_err() => Ok(()),
            locked => locked.map(drop),
        }
    }

    /// Whether a handle holds `end`, and has [announced](Claim::announce) itself.
    pub(crate) fn is_end_announced(&self, end: u8) -> Result<bool> {
        self.is_byte_locked(self.byte_of(end) ^ LOCK_ANNOUNCED)
    }

    fn byte_of(&self, end: u8) -> u64 {
        self.byte & !0xFF | u64::from(end)
    }

    fn descriptor(&self) -> RwLockReadGuard<'_, Descriptor> {
        self.descriptor.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_byte_locked(&self, byte: u64) -> Result<bool> {
        let look = || {
            let descriptor = self.descriptor();
            let locked = descriptor.is_locked(byte);
            // Checked afterwards, so that an answer about another file never counts.
            if descriptor.is_intact() {
                return locked;
            }
            let reopened = Descriptor::new(self.backing.reopen(&descriptor, false)?)?;
            drop(descriptor);
            let locked = reopened.is_locked(byte);
            // As in `renew`, waiting could last for ever in a child.
            if let Ok(mut descriptor) = self.descriptor.try_write() {
                *descriptor = reopened;
            }
            locked
        };
        look().map_err(|error| self.backing.cannot("look at the locks of", error))
    }

    fn try_lock_byte(&self, byte: u64) -> Result<bool> {
        let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
        if locks.iter().any(|(own, held)| *own == byte && held.is_certain()) {
            return Ok(true);
        }
        let Some(held) = self.hold(byte)? else { return Ok(false) };
        locks.insert(0, (byte, held));
        Ok(true)
    }

    fn hold(&self, byte: u64) -> Result<Option<Held>> {
        // A look is cheaper than opening the file, and has no effect on a device.
        if self.is_byte_locked(byte)? {
            return Ok(None);
        }
        let descriptor = self.descriptor();
        let open = || self.backing.reopen(&descriptor, true);
        let held = Held::try_lock(open, byte, self.backing.regular);
        held.map_err(|error| self.backing.cannot("lock", error))
    }
}

/// Repeats `attempt` until it succeeds or `patience` has passed, and says whether it succeeded.
fn retry(patience: Duration, attempt: impl Fn() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while start.elapsed() < patience {
        if attempt()? {
            return Ok(true);
        }
        thread::sleep(RETRY);
    }
    // This thread may not have run for most of that time.
    attempt()
}
