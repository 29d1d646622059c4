//! From a meeting to a window: who shares a host, that host's memory, and the way to the others.

use super::driver::{self, Driver};
use super::fabric::{Card, Endpoint, Provider};
use super::meeting::{Kind, Meeting};
use super::{Address, Net, Network, Site, port::Port, sys};
use crate::window::{Mapped, Window};
use crate::{Error, ErrorKind, Layout, Result, hash::stable_hash};
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::PathBuf;
use std::{sync::Arc, thread};

/// A window that holds every member's inbox, one after the other.
pub(crate) struct Inboxes<'a> {
    pub size: usize,
    /// The layout of each link, and where in the inbox of an owner its link with a peer starts.
    pub link: Layout,
    pub link_offset: &'a dyn Fn(usize, usize) -> usize,
    pub format: &'a dyn Fn(&Mapped) -> Result<()>,
}

/// Fails if libfabric cannot be loaded, which is better said before a wait than after it.
pub(crate) fn check_library() -> Result<()> {
    super::fabric::Library::get().map(drop)
}

/// Where the members are.
pub(crate) struct Place {
    /// The number of each member's host, in order of appearance.
    pub hosts: Vec<u8>,
    /// This member's address.
    ip: IpAddr,
}

/// Makes the window of one of those who have met.
pub(crate) fn connect(
    meeting: &mut Meeting<'_>,
    place: Place,
    inboxes: &Inboxes<'_>,
) -> Result<Net> {
    let own = meeting.request.member;
    let Place { hosts, ip } = place;
    let (file, memory) = share_memory(meeting, &hosts, inboxes)?;
    let address = meeting.request.address.clone();
    let network = match hosts.iter().all(|&host| host == 0) {
        true => None,
        false => {
            let port = open_port(meeting, &hosts, ip, &memory, inboxes)?;
            let provider = port.endpoint.traits.name.clone();
            let driver = Arc::new(Driver::start(port)?);
            reach_all(meeting, &driver)?;
            Some(Network { driver, provider })
        }
    };
    let site = Site { own, hosts, inbox_size: inboxes.size, address, ip, network, _file: file };
    Ok(Net { memory, offset: 0, peer: None, site: Some(Arc::new(site)) })
}

/// Ends the meeting. Its connections stay open, since one that closes shows a death at once.
pub(crate) fn adjourn(meeting: Meeting<'_>, window: &Net) {
    for (peer, stream) in meeting.into_streams() {
        window.on_port(|port| port.live(peer).map_or((), |peer| peer.life.stream = Some(stream)));
    }
}

pub(crate) fn find_hosts(meeting: &mut Meeting<'_>) -> Result<Place> {
    let own = meeting.request.member;
    let name = match meeting.request.kind {
        // Whoever names a network for a link wants one, even on one host.
        Kind::Link => own.to_string(),
        Kind::Group => meeting.request.address.own_host(),
    };
    let ip = meeting.own_address();
    let identity = sys::host_identity().map_err(Error::io("cannot tell which host this is"));
    let describe =
        |host: &String| format!("{:x} {ip}", stable_hash((name.clone() + host).as_bytes()));
    let (_, texts) = meeting.report(identity, describe)?;
    let places: Vec<_> =
        texts.iter().map(|text| text.split_once(' ').unwrap_or_default()).collect();

    let mut known = Vec::new();
    let mut number = |host| {
        known.iter().position(|&other| other == host).unwrap_or_else(|| {
            known.push(host);
            known.len() - 1
        }) as u8
    };
    let hosts: Vec<_> = places.iter().map(|&(host, _)| number(host)).collect();
    // One that came over loopback is on the listener's machine, and other hosts know that one's.
    let listener = places[meeting.listener()].1.parse().ok().filter(|_| ip.is_loopback());
    Ok(Place { hosts, ip: listener.unwrap_or(ip) })
}

/// The name of this host's memory for those who met at `address`, by which debuggers find it.
fn file_name(address: &Address) -> String {
    // Containers on one machine are hosts of their own, and may see each other's processes.
    let host = sys::host_identity().unwrap_or_default() + &address.own_host();
    format!("dataflag-net-{}-{:08x}", address.port, stable_hash(host.as_bytes()) as u32)
}

/// The first member on each host makes a nameless file, and the others there open it.
fn share_memory(
    meeting: &mut Meeting<'_>,
    hosts: &[u8],
    inboxes: &Inboxes<'_>,
) -> Result<(File, Mapped)> {
    let own = meeting.request.member;
    let first = hosts.iter().position(|&host| host == hosts[own]).unwrap_or(own);
    let create = || -> Result<(File, String)> {
        let cannot_create = || Error::io("cannot make shared memory");
        let name = file_name(meeting.request.address);
        let (file, path) = sys::memory_file(&name).map_err(cannot_create())?;
        file.set_len(inboxes.size as u64 * hosts.len() as u64).map_err(cannot_create())?;
        (inboxes.format)(&Mapped::open(&path)?)?;
        Ok((file, path))
    };
    let created = (own == first).then(create).transpose();
    let (_kept, paths) =
        meeting.report(created, |it| it.iter().map(|(_, path)| &**path).collect())?;

    // Each keeps a descriptor of its own, so that the file has a path for as long as any lives.
    let open = || {
        let path = &paths[first];
        let file = sys::open_memory_file(path, &file_name(meeting.request.address));
        let (file, own_path) = file.map_err(Error::io(format!("cannot open {path}")))?;
        Ok((file, Mapped::open(own_path)?))
    };
    let opened = open();
    Ok(meeting.report(opened, |_| String::new())?.0)
}

/// Opens an endpoint, and trades cards.
fn open_port(
    meeting: &mut Meeting<'_>,
    hosts: &[u8],
    ip: IpAddr,
    memory: &Mapped,
    inboxes: &Inboxes<'_>,
) -> Result<Port> {
    let (own, kind) = (meeting.request.member, meeting.request.kind);
    let part = |offset, size| {
        let part = memory.part(own * inboxes.size + offset, size);
        part.ok_or_else(|| Error::new(ErrorKind::Io, "the host's shared memory is too short"))
    };
    let open = || {
        let name: Option<String> = meeting.request.terms.get("provider");
        let provider = Provider::choose(name.as_deref(), ip)?;
        let (endpoint, card) = Endpoint::open(provider, hosts.len(), part(0, inboxes.size)?)?;
        let ring = (inboxes.link.slots, inboxes.link.slot_size);
        Ok((Port::new(endpoint, (own, hosts.len()), ring)?, card))
    };
    let opened = open();
    let ((mut port, _), cards) = meeting.report(opened, |(port, Card { name, base, key })| {
        let name: String = name.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{}\t{name}\t{base}\t{key}", port.endpoint.traits.name)
    })?;

    for (peer, text) in cards.iter().enumerate() {
        let name = kind.name(peer);
        let garbled = || Error::new(ErrorKind::Peer, format!("{name} gave a garbled address"));
        let (provider, card) = parse_card(text).ok_or_else(garbled)?;
        let ours = &port.endpoint.traits.name;
        if provider != ours {
            return Err(Error::usage(format!(
                "provider mismatch: {} has {ours}, but {name} has {provider}; name one for all",
                kind.name(own)
            )));
        }
        if hosts[peer] != hosts[own] {
            let link = part((inboxes.link_offset)(own, peer), inboxes.link.inbox_size())?;
            let target = port.endpoint.target(&card)?;
            port.add_peer(peer, target, (inboxes.link_offset)(peer, own), link);
        }
    }
    Ok(port)
}

fn parse_card(text: &str) -> Option<(&str, Card)> {
    let [provider, name, base, key] = text.split('\t').collect::<Vec<_>>()[..] else { return None };
    let byte = |at| u8::from_str_radix(name.get(at..at + 2)?, 16).ok();
    let name = (0..name.len()).step_by(2).map(byte).collect::<Option<_>>()?;
    Some((provider, Card { name, base: base.parse().ok()?, key: key.parse().ok()? }))
}

/// Waits until a pulse has come from every peer.
fn reach_all(meeting: &mut Meeting<'_>, driver: &Driver) -> Result<()> {
    let kind = meeting.request.kind;
    let reached = loop {
        let unheard = driver.with(|port| {
            port.progress();
            port.watch_and_pulse();
            let is_unheard = |&peer: &usize| port.peers[peer].iter().any(|it| !it.life.is_heard);
            let unheard = (0..port.peers.len()).find(is_unheard)?;
            Some((unheard, port.live(unheard).is_none(), port.endpoint.traits.name.clone()))
        });
        match unheard {
            None => break Ok(()),
            Some((peer, true, provider)) => {
                let message = format!(
                    "{} came to the meeting, but cannot be reached over {provider}",
                    kind.name(peer)
                );
                break Err(Error::new(ErrorKind::Peer, message));
            }
            Some(_) => match meeting.request.check_cancelled() {
                Ok(()) => thread::sleep(driver::RETRY),
                cancelled => break cancelled,
            },
        }
    };
    meeting.report(reached, |()| String::new()).map(drop)
}

/// The memory of each link or group on this host whose members met at `address`, oldest first.
///
/// The paths lead to nameless files, for as long as a process has them open.
pub fn files_of(address: &Address) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors = entries("/proc".into()).flat_map(|entry| entries(entry.path().join("fd")));
    let name = file_name(address);
    let mut files: Vec<_> = (descriptors.map(|entry| entry.path()))
        .filter_map(|path| Some((sys::memory_file_number(&path, &name)?, path)))
        .collect();
    files.sort();
    files.dedup_by_key(|(number, _)| *number);
    files.into_iter().map(|(_, path)| path).collect()
}
