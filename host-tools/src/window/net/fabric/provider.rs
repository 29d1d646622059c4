//! Choosing a provider, and asking it what it guarantees.
//!
//! No provider says in what order the bytes of one put land, or that any two land together. So all
//! that we build on is that one put lands before the next. Either the provider promises that, or it
//! reports when each has been delivered, and the next waits for that. Any other is refused.

use super::ffi::{self, fi_info};
use super::library::Library;
use crate::{Error, ErrorKind, Result};
use std::ffi::{CStr, CString};
use std::{env, net::IpAddr, ptr};

/// What libfabric offers that is never the best way to another host. These run only if named.
const LAST_RESORTS: [&str; 4] = ["shm", "sm2", "sockets", "udp"];
/// Whether to ask for puts in order, and for events at their target: the best first.
const WISHES: [[bool; 2]; 4] = [[true, true], [true, false], [false, true], [false, false]];
/// The least that a put must be able to carry.
const LEAST_PUT: usize = 4096;

/// What a provider says of itself.
#[derive(Clone, Debug)]
pub(crate) struct Traits {
    pub name: String,
    /// Whether it lands puts in order. If not, each must be delivered before the next starts.
    pub ordered: bool,
    /// The most bytes in a put, and in one whose source is free as soon as the call returns.
    pub longest_put: usize,
    pub longest_inject: usize,
    /// How many separate runs of bytes one put can write.
    pub runs: usize,
    /// Whether a put can hand its target 32 bits, as an event.
    pub announces: bool,
}

/// One provider on one device, ready to be opened.
pub(crate) struct Provider {
    pub(super) info: Info,
    pub traits: Traits,
}

/// A list of descriptions that libfabric has allocated.
pub(super) struct Info {
    pub library: &'static Library,
    pub first: *mut fi_info,
}

impl Info {
    /// A copy of one description, or for null an empty one.
    ///
    /// # Safety
    ///
    /// `of` must be null, or a description from libfabric.
    unsafe fn copy(library: &'static Library, of: *const fi_info) -> Result<Self> {
        // SAFETY: the caller vouches for `of`.
        let first = unsafe { (library.dupinfo)(of) };
        match first.is_null() {
            true => Err(Error::new(ErrorKind::Io, "libfabric is out of memory")),
            false => Ok(Self { library, first }),
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: libfabric allocated the list, and nothing refers to it any more.
        unsafe { (self.library.freeinfo)(self.first) };
    }
}

/// One question to libfabric.
#[derive(Clone, Copy)]
struct Query<'a> {
    name: Option<&'a CStr>,
    /// The address to listen on, for providers whose addresses are those of IP.
    source: Option<&'a CStr>,
    ordered: bool,
    announces: bool,
}

impl Provider {
    /// The provider `name`, or else the best. If it listens on an IP address, that is `address`.
    pub(crate) fn choose(name: Option<&str>, address: IpAddr) -> Result<Self> {
        let library = Library::get()?;
        let text = |text: String| CString::new(text).map_err(|_| unavailable(name, address));
        let wanted = name.map(|name| text(name.into())).transpose()?;
        let source = text(address.to_string())?;
        let is_named = name.is_some() || env::var_os("FI_PROVIDER").is_some();
        let is_basic = env::var_os("DATAFLAG_NET_BASIC").is_some_and(|value| value == "1");
        let wishes = &WISHES[if is_basic { WISHES.len() - 1 } else { 0 }..];
        // Devices that have addresses of their own, as EFA and Slingshot do, come before IP.
        for source in [None, Some(&*source)] {
            for &[ordered, announces] in wishes {
                let query = Query { name: wanted.as_deref(), source, ordered, announces };
                let mut found = Self::find(library, query)?;
                found.retain(|provider| is_named || !LAST_RESORTS.contains(&provider.core_name()));
                // Over datagrams, verbs starts a name server on a port of its own, which can hang on closing.
                found.retain(|provider| provider.traits.name != "verbs;ofi_rxd");
                // In 1.17 `net` is the faster form of `tcp`, whose name it took in 1.18.
                let has_net = found.iter().any(|provider| provider.traits.name == "net");
                found.retain(|provider| !has_net || !provider.is_layered_tcp());
                if let Some(best) = found.into_iter().next() {
                    return Ok(best);
                }
            }
        }
        Err(unavailable(name, address))
    }

    fn core_name(&self) -> &str {
        self.traits.name.split(';').next().unwrap_or_default()
    }

    fn is_layered_tcp(&self) -> bool {
        matches!(&*self.traits.name, "tcp;ofi_rxm" | "net;ofi_rxm")
    }

    /// The providers that answer `query`, best first.
    fn find(library: &'static Library, query: Query<'_>) -> Result<Vec<Self>> {
        let mut list = Info { library, first: ptr::null_mut() };
        // SAFETY: an empty description has all its attributes. It only borrows the name for the
        // call, since libfabric would free that with it.
        unsafe {
            let hints = Info::copy(library, ptr::null())?;
            query.describe(&mut *hints.first);
            let name = &raw mut (*(*hints.first).fabric_attr).prov_name;
            *name = query.name.map_or(ptr::null(), CStr::as_ptr).cast_mut();
            let node = query.source.map_or(ptr::null(), CStr::as_ptr);
            let flags = if node.is_null() { 0 } else { ffi::FI_SOURCE };
            let first = &raw mut list.first;
            // An error means that no provider answers, and leaves the list empty.
            (library.getinfo)(ffi::VERSION, node, ptr::null(), flags, hints.first, first);
            *name = ptr::null_mut();
        }
        let mut found = Vec::new();
        let mut next = list.first;
        // SAFETY: the list is libfabric's, and lives until this function returns.
        while let Some(info) = unsafe { next.as_ref() } {
            next = info.next;
            let is_ip = info.addr_format <= ffi::FI_SOCKADDR_IB;
            // SAFETY: as above.
            let (traits, info) = unsafe { (query.traits(info), Info::copy(library, info)?) };
            if is_ip == query.source.is_some() && traits.longest_put >= LEAST_PUT {
                found.push(Self { info, traits });
            }
        }
        Ok(found)
    }
}

impl Query<'_> {
    /// # Safety
    ///
    /// `hints` must have all its attributes.
    unsafe fn describe(self, hints: &mut fi_info) {
        // SAFETY: the caller vouches for them, and each is an allocation of its own.
        let (tx, rx, endpoint, domain) = unsafe {
            (&mut *hints.tx_attr, &mut *hints.rx_attr, &mut *hints.ep_attr, &mut *hints.domain_attr)
        };
        hints.caps = ffi::FI_RMA | ffi::FI_WRITE | ffi::FI_REMOTE_WRITE | ffi::FI_REMOTE_COMM;
        hints.mode = ffi::FI_CONTEXT | ffi::FI_CONTEXT2;
        endpoint.r#type = ffi::FI_EP_RDM;
        domain.threading = ffi::FI_THREAD_DOMAIN;
        domain.data_progress = ffi::FI_PROGRESS_MANUAL;
        domain.resource_mgmt = ffi::FI_RM_ENABLED;
        domain.mr_mode = ffi::FI_MR_LOCAL
            | ffi::FI_MR_VIRT_ADDR
            | ffi::FI_MR_ALLOCATED
            | ffi::FI_MR_PROV_KEY
            | ffi::FI_MR_ENDPOINT;
        domain.cq_data_size = if self.announces { 4 } else { 0 };
        if self.ordered {
            tx.msg_order = ffi::FI_ORDER_RMA_WAW;
            rx.msg_order = ffi::FI_ORDER_RMA_WAW;
        } else {
            tx.op_flags = ffi::FI_DELIVERY_COMPLETE;
        }
    }

    /// # Safety
    ///
    /// `info` must be an answer from libfabric.
    unsafe fn traits(self, info: &fi_info) -> Traits {
        // SAFETY: an answer has all its attributes, and a name.
        let (tx, rx, endpoint, name) = unsafe {
            let name = CStr::from_ptr((*info.fabric_attr).prov_name);
            (&*info.tx_attr, &*info.rx_attr, &*info.ep_attr, name)
        };
        // Puts that are handled in order may still land out of order, above a size that it states.
        let in_order = match tx.msg_order & rx.msg_order & ffi::FI_ORDER_RMA_WAW {
            0 => 0,
            _ => endpoint.max_order_waw_size,
        };
        Traits {
            name: name.to_string_lossy().into(),
            ordered: self.ordered,
            longest_put: endpoint.max_msg_size.min(if self.ordered {
                in_order
            } else {
                usize::MAX
            }),
            longest_inject: tx.inject_size,
            runs: tx.rma_iov_limit.clamp(1, super::MOST_RUNS),
            announces: self.announces,
        }
    }
}

fn unavailable(name: Option<&str>, address: IpAddr) -> Error {
    let which = name.map_or(String::new(), |name| format!(" '{}'", name.escape_debug()));
    let message = format!(
        "libfabric has no provider{which} at {address} that puts to other hosts, and either keeps \
         puts in order or reports their delivery; `fi_info -l` lists its providers"
    );
    Error::new(ErrorKind::Usage, message)
}
