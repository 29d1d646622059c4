//! An endpoint: one inbox that peers may write to, and puts to theirs.

use super::ffi::{self, fid, fid_av, fid_cq, fid_domain, fid_ep, fid_fabric, fid_mr};
use super::provider::{Info, Provider, Traits};
use crate::window::{Mapped, Window};
use crate::{Error, ErrorKind, Result};
use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, RandomState};
use std::{mem, ptr};

/// The most runs of bytes in one put.
pub(crate) const MOST_RUNS: usize = 4;
/// The longest name of an endpoint.
const LONGEST_NAME: usize = 256;

/// Calls an entry of one of an object's tables, with the object as its first argument.
macro_rules! call {
    ($object:expr, $($table:ident).+ => $entry:ident($($argument:expr),*)) => {
        ((*(*$object).$($table).+).$entry)($object.cast(), $($argument),*)
    };
}

/// What a peer needs to put to an endpoint's inbox.
#[derive(Clone, Debug)]
pub(crate) struct Card {
    pub name: Vec<u8>,
    pub base: u64,
    pub key: u64,
}

/// A peer's inbox.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    address: u64,
    base: u64,
    key: u64,
}

/// Consecutive bytes of an inbox.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Run {
    pub offset: usize,
    pub len: usize,
}

/// Registered memory to put from. Only [`Endpoint::buffer`] makes one.
pub(crate) struct Buffer {
    /// Room for the provider while a put is under way. Its address names that put.
    context: Box<ffi::fi_context2>,
    descriptor: *mut c_void,
    bytes: Box<[u8]>,
}

// SAFETY: its pointers are only ever handed to libfabric, by the endpoint.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    fn context(&mut self) -> *mut c_void {
        (&raw mut *self.context).cast()
    }
}

/// When a put counts as done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Completion {
    SourceFree,
    Delivered,
}

/// What [`Endpoint::progress`] reports.
pub(crate) enum Event {
    /// A put to `peer` is done, or has failed.
    Done { peer: usize, failed: bool },
    /// A put that carried this announcement has landed in the inbox.
    Arrived(u32),
}

/// A reliable endpoint, with all that belongs to it.
pub(crate) struct Endpoint {
    pub traits: Traits,
    info: Info,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    table: *mut fid_av,
    queue: *mut fid_cq,
    endpoint: *mut fid_ep,
    regions: Vec<*mut fid_mr>,
    /// The descriptor that is readable when there is progress to make, if there is one.
    pub descriptor: Option<c_int>,
    /// The buffers of puts that are under way, each with its peer, and those that are free.
    busy: Vec<(Buffer, usize)>,
    free: Vec<Buffer>,
    /// It stays mapped for as long as peers can write to it.
    inbox: Mapped,
}

// SAFETY: libfabric lets any thread use a domain's objects, one at a time, and all take `&mut self`.
unsafe impl Send for Endpoint {}

impl Endpoint {
    /// Opens an endpoint for up to `peers`, and lets those that have its card write to `inbox`.
    pub(crate) fn open(provider: Provider, peers: usize, inbox: Mapped) -> Result<(Self, Card)> {
        let mut this = Self {
            traits: provider.traits,
            info: provider.info,
            fabric: ptr::null_mut(),
            domain: ptr::null_mut(),
            table: ptr::null_mut(),
            queue: ptr::null_mut(),
            endpoint: ptr::null_mut(),
            regions: Vec::new(),
            descriptor: None,
            busy: Vec::new(),
            free: Vec::new(),
            inbox,
        };
        this.open_objects(peers)?;
        let card = this.expose_inbox()?;
        Ok((this, card))
    }

    fn open_objects(&mut self, peers: usize) -> Result<()> {
        let Info { library, first: info } = self.info;
        let none = ptr::null_mut();
        // SAFETY: each object is used only once the call that makes it has succeeded, and zeros are
        // the defaults of attributes.
        unsafe {
            let code = (library.fabric)((*info).fabric_attr, &raw mut self.fabric, none);
            library.check(code, "open the fabric")?;
            let code = call!(self.fabric, ops => domain(info, &raw mut self.domain, none));
            library.check(code, "open the device")?;

            let mut table = ffi::fi_av_attr { count: peers, ..mem::zeroed() };
            let code =
                call!(self.domain, ops => av_open(&raw mut table, &raw mut self.table, none));
            library.check(code, "make a table of addresses")?;

            let mut open_queue = |wait_obj| {
                let format = ffi::FI_CQ_FORMAT_DATA;
                let mut queue = ffi::fi_cq_attr { size: 4096, format, wait_obj, ..mem::zeroed() };
                call!(self.domain, ops => cq_open(&raw mut queue, &raw mut self.queue, none))
            };
            let can_sleep = open_queue(ffi::FI_WAIT_FD) == 0;
            if !can_sleep {
                library.check(open_queue(ffi::FI_WAIT_NONE), "make a completion queue")?;
            }

            let code = call!(self.domain, ops => endpoint(info, &raw mut self.endpoint, none));
            library.check(code, "make an endpoint")?;
            let sends = ffi::FI_TRANSMIT | ffi::FI_SELECTIVE_COMPLETION;
            let queue = self.queue.cast();
            for (object, flags) in [(self.table.cast(), 0), (queue, sends), (queue, ffi::FI_RECV)] {
                let code = call!(self.endpoint, fid.ops => bind(object, flags));
                library.check(code, "set up its endpoint")?;
            }
            let code = call!(self.endpoint, fid.ops => control(ffi::FI_ENABLE, none));
            library.check(code, "enable its endpoint")?;

            let mut descriptor: c_int = -1;
            let into = (&raw mut descriptor).cast();
            if can_sleep && call!(self.queue, fid.ops => control(ffi::FI_GETWAIT, into)) == 0 {
                self.descriptor = Some(descriptor);
            }
        }
        Ok(())
    }

    fn requires(&self, mode: c_int) -> bool {
        // SAFETY: a description from libfabric has all its attributes.
        unsafe { (*(*self.info.first).domain_attr).mr_mode & mode != 0 }
    }

    fn expose_inbox(&mut self) -> Result<Card> {
        let start = self.inbox.as_ptr();
        // SAFETY: the inbox stays mapped until its region is closed, and is only used as a window.
        let key = unsafe { self.register(start, self.inbox.size(), ffi::FI_REMOTE_WRITE) }?.key;
        let mut name = vec![0; LONGEST_NAME];
        let mut len = name.len();
        // SAFETY: the endpoint is enabled, and `name` has room for `len` bytes.
        let code =
            unsafe { call!(self.endpoint, cm => getname(name.as_mut_ptr().cast(), &raw mut len)) };
        self.info.library.check(code, "name its endpoint")?;
        name.truncate(len);
        let base = if self.requires(ffi::FI_MR_VIRT_ADDR) { start.addr() as u64 } else { 0 };
        Ok(Card { name, base, key })
    }

    /// Registers memory, under a random key unless the provider picks its own.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated for as long as the provider may use it.
    unsafe fn register(&mut self, start: *mut u8, len: usize, access: u64) -> Result<&fid_mr> {
        let library = self.info.library;
        let mut region = ptr::null_mut();
        // SAFETY: the objects are open, and the caller vouches for the memory.
        unsafe {
            let key_bytes = (*(*self.info.first).domain_attr).mr_key_size.clamp(1, 8);
            // All ones means "no key", so the lowest bit stays clear.
            let key = RandomState::new().hash_one(start) >> (64 - 8 * key_bytes) & !1;
            let (start, into, none) = (start.cast(), &raw mut region, ptr::null_mut());
            let code = call!(self.domain, mr => reg(start, len, access, 0, key, 0, into, none));
            library.check(code, "register memory (see `ulimit -l`)")?;
            self.regions.push(region);
            if self.requires(ffi::FI_MR_ENDPOINT) {
                let code = call!(region, fid.ops => bind(self.endpoint.cast(), 0));
                library.check(code, "bind memory to its endpoint")?;
                let code = call!(region, fid.ops => control(ffi::FI_ENABLE, none));
                library.check(code, "enable memory")?;
            }
            Ok(&*region)
        }
    }

    /// Looks up the peer that has `card`.
    pub(crate) fn target(&mut self, card: &Card) -> Result<Target> {
        // The provider reads as much as the name's format implies, or a string.
        let mut name = card.name.clone();
        name.resize(LONGEST_NAME, 0);
        name.push(0);
        let mut address = 0;
        let (name, none) = (name.as_ptr().cast(), ptr::null_mut());
        // SAFETY: the table is open, and the name is padded to the longest.
        match unsafe { call!(self.table, ops => insert(name, 1, &raw mut address, 0, none)) } {
            1 => Ok(Target { address, base: card.base, key: card.key }),
            _ => Err(Error::new(ErrorKind::Io, "libfabric does not accept a peer's address")),
        }
    }

    /// Registers one more free buffer of `len` bytes.
    pub(crate) fn add_buffer(&mut self, len: usize) -> Result<()> {
        let mut bytes = vec![0; len].into_boxed_slice();
        // SAFETY: the provider uses the bytes only during a put, while `busy` holds them.
        let descriptor = unsafe { self.register(bytes.as_mut_ptr(), len, ffi::FI_WRITE) }?.mem_desc;
        let context = Box::new(ffi::fi_context2 { internal: [ptr::null_mut(); 8] });
        self.free.push(Buffer { context, descriptor, bytes });
        Ok(())
    }

    /// The buffer that was freed last, and so is likeliest to be in the cache.
    #[inline]
    pub(crate) fn buffer(&mut self) -> Option<Buffer> {
        self.free.pop()
    }

    /// Takes back a buffer that will not be put.
    pub(crate) fn release(&mut self, buffer: Buffer) {
        self.free.push(buffer);
    }

    /// Whether any put is under way.
    pub(crate) fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Puts the start of `buffer` to the `runs` of `peer`'s inbox, one after the other.
    ///
    /// It says whether an [`Event::Done`] will follow. An error gives the buffer back if the put is
    /// to be tried again.
    #[inline]
    pub(crate) fn put(
        &mut self,
        (peer, target): (usize, Target),
        mut buffer: Buffer,
        runs: &[Run],
        announcement: u32,
        completion: Completion,
    ) -> Result<bool, Option<Buffer>> {
        let remote: [_; MOST_RUNS] = std::array::from_fn(|index| {
            let Run { offset, len } = runs.get(index).copied().unwrap_or_default();
            ffi::fi_rma_iov { addr: target.base.wrapping_add(offset as u64), len, key: target.key }
        });
        let source = &mut buffer.bytes[..remote.iter().map(|run| run.len).sum()];
        let local = ffi::iovec { iov_base: source.as_mut_ptr().cast(), iov_len: source.len() };
        let mut flags = match completion {
            Completion::SourceFree if local.iov_len <= self.traits.longest_inject => ffi::FI_INJECT,
            Completion::SourceFree => ffi::FI_COMPLETION | ffi::FI_INJECT_COMPLETE,
            Completion::Delivered => ffi::FI_COMPLETION | ffi::FI_DELIVERY_COMPLETE,
        };
        let completes = flags != ffi::FI_INJECT;
        if self.traits.announces {
            flags |= ffi::FI_REMOTE_CQ_DATA;
        }
        let mut descriptor = buffer.descriptor;
        let message = ffi::fi_msg_rma {
            msg_iov: &raw const local,
            desc: &raw mut descriptor,
            iov_count: 1,
            addr: target.address,
            rma_iov: remote.as_ptr(),
            rma_iov_count: runs.len().min(MOST_RUNS),
            context: if completes { buffer.context() } else { ptr::null_mut() },
            data: announcement.into(),
        };
        // SAFETY: the message is read during the call. So is the source if it is injected, and
        // otherwise `busy` keeps it and the context untouched until the put is done.
        let code = unsafe { call!(self.endpoint, rma => writemsg(&raw const message, flags)) };
        match code {
            _ if code == -ffi::FI_EAGAIN as isize => return Err(Some(buffer)),
            0 if completes => self.busy.push((buffer, peer)),
            _ => self.free.push(buffer),
        }
        if code == 0 { Ok(completes) } else { Err(None) }
    }

    /// Moves data both ways, and gives `handle` all that has happened.
    #[inline]
    pub(crate) fn progress(&mut self, mut handle: impl FnMut(Event)) {
        const BATCH: usize = 16;
        let mut entries = mem::MaybeUninit::<[ffi::fi_cq_data_entry; BATCH]>::uninit();
        let first = entries.as_mut_ptr().cast();
        loop {
            // SAFETY: the queue is open, and there is room for a batch in its format.
            let count = unsafe { call!(self.queue, ops => read(first, BATCH)) };
            if count == -ffi::FI_EAVAIL as isize {
                return self.read_error().into_iter().for_each(handle);
            }
            // SAFETY: it has filled in that many.
            for entry in unsafe { std::slice::from_raw_parts(first, count.max(0) as usize) } {
                if let Some(peer) = self.finish(entry.op_context) {
                    handle(Event::Done { peer, failed: false });
                } else if entry.flags & ffi::FI_REMOTE_CQ_DATA != 0 {
                    handle(Event::Arrived(entry.data as u32));
                }
            }
            if count != BATCH as isize {
                return;
            }
        }
    }

    #[cold]
    fn read_error(&mut self) -> Option<Event> {
        // SAFETY: the queue is open, and zeros ask for no further detail.
        let context = unsafe {
            let mut entry: ffi::fi_cq_err_entry = mem::zeroed();
            call!(self.queue, ops => readerr(&raw mut entry, 0));
            entry.op_context
        };
        self.finish(context).map(|peer| Event::Done { peer, failed: true })
    }

    /// Frees the buffer of the put that has `context`, if there is one, and gives its peer.
    fn finish(&mut self, context: *mut c_void) -> Option<usize> {
        let index = self.busy.iter_mut().position(|(buffer, _)| buffer.context() == context)?;
        let (buffer, peer) = self.busy.swap_remove(index);
        self.free.push(buffer);
        Some(peer)
    }

    /// Whether the descriptor will show the next event. If not, there is progress to make first.
    pub(crate) fn may_sleep(&mut self) -> bool {
        let mut queue = self.queue.cast::<fid>();
        // SAFETY: both are open.
        unsafe { call!(self.fabric, ops => trywait(&raw mut queue, 1)) == 0 }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let regions = self.regions.iter().map(|region| region.cast::<fid>());
        let rest = [self.queue.cast(), self.table.cast(), self.domain.cast(), self.fabric.cast()];
        let objects = [self.endpoint.cast()].into_iter().chain(regions).chain(rest);
        for object in objects.filter(|object: &*mut fid| !object.is_null()) {
            // SAFETY: each is open, and is closed after all that use it. The memory goes later.
            unsafe { call!(object, ops => close()) };
        }
    }
}
