//! A host's inbox that a card writes by DMA.

mod memory;
mod offer;

use super::interrupt::Interrupt;
use super::memory::{DeviceMemory, Driver};
use super::sysfs::{self, fail};
use super::{AnyWindow, HostWindow, Polling, Spec, Transport, uio, vfio};
use crate::{Error, ErrorKind, Result};
use dataflag_core::wire::address::ALIGNMENT;
use offer::{Offer, REPEAT};
use std::time::{Duration, Instant};
use std::{fmt, process, sync::Arc};

/// How long a card has to confirm that it has given its address back.
const WITHDRAWAL: Duration = Duration::from_secs(1);
/// The lock of an inbox that is used for DMA. It differs from those of both sides.
const DMA_CLAIM: u8 = 2;

/// Host memory that a card can write, for use as the host's inbox.
///
/// Only the process that made it withdraws its address, so make it after becoming a daemon.
///
/// ```no_run
/// use dataflag::core::link::{self, Header};
/// use dataflag::window::{AnyWindow, DmaInbox, OpenOptions};
/// use dataflag::{Options, Side};
/// use std::time::Duration;
///
/// let name = "vfio:0000:03:00.0/2".parse()?;
/// let card = AnyWindow::open(&name, &OpenOptions::new())?;
/// let layout = Header::read(&card)?.layout;
/// let inbox = DmaInbox::new(&card, layout.inbox_size())?;
/// link::format_inbox(&inbox.window(), Side::A, &layout)?;
/// let inbox = inbox.offer(card.clone(), Some(Duration::from_secs(1)))?;
/// let (mut tx, mut rx) = Options::new().attach_split(inbox, card, Side::A)?.connect()?;
/// # Ok::<(), dataflag::Error>(())
/// ```
#[derive(Debug)]
pub struct DmaInbox {
    memory: DeviceMemory,
    address: u64,
    route: Route,
    interrupt: Option<Arc<Interrupt>>,
    _claims: Vec<super::Claim>,
}

/// How the card reaches the memory.
#[derive(Debug)]
enum Route {
    /// Through the IOMMU. The fields are dropped in order, the device last.
    Mapped { _published: vfio::Published, mapping: vfio::Mapping, bar: Arc<vfio::Bar> },
    /// By its physical address. A PCI device is named, so that its bus mastering can be switched.
    Physical { device: Option<String> },
}

impl DmaInbox {
    /// Allocates `size` bytes, and maps them in the IOMMU for the device that `card` was opened on
    /// as `vfio:`. However the process ends, the device loses them before they are freed.
    pub fn new(card: &AnyWindow, size: usize) -> Result<Self> {
        let bar = vfio_bar(card)
            .ok_or_else(|| Error::usage("only a vfio: window can allocate an inbox"))?;
        Self::mapped(bar, memory::anonymous(whole_pages(size))?, None)
    }

    /// Takes the first `size` bytes of `memory`, at their physical address, for the `card` that was
    /// opened as `name`. It is a file on hugetlbfs, which is made if it is missing, a u-dma-buf
    /// device, or reserved memory as `mem:`.
    ///
    /// **Unless the card was opened as `vfio:`, nothing stops it if this process is killed.** The
    /// memory must then stay allocated until the card is reset, or another host has attached.
    pub fn at_physical_address(
        name: &Spec,
        card: &AnyWindow,
        memory: &Spec,
        size: usize,
    ) -> Result<Self> {
        let device = match name.resolved() {
            Spec::Pci { address, .. } => Some(address),
            Spec::Uio { device, .. } => uio::pci_device(device),
            _ => None,
        };
        if let Some(device) = device.as_ref().filter(|device| sysfs::is_translated(device)) {
            return fail(format!(
                "the IOMMU keeps {device} from physical addresses; use vfio:, or boot with iommu=pt"
            ));
        }
        let (window, address) = memory::lasting(memory, whole_pages(size))?;
        if !address.is_multiple_of(ALIGNMENT as u64) {
            return Err(Error::usage(format!(
                "the address of {memory} must be a multiple of {ALIGNMENT}"
            )));
        }
        // No other process may give this memory to a card, or this card other memory.
        let claim = |file: super::Backing| file.claim(DMA_CLAIM)?.lock(format_args!("the inbox"));
        let _claims = [window.backing(), card.backing()]
            .into_iter()
            .flatten()
            .map(claim)
            .collect::<Result<_>>()?;
        if let Some(bar) = vfio_bar(card) {
            return Ok(Self { _claims, ..Self::mapped(bar, window, Some(address))? });
        }
        let route = Route::Physical { device };
        Ok(Self { memory: window, address, route, interrupt: driver_of(card), _claims })
    }

    fn mapped(bar: Arc<vfio::Bar>, memory: DeviceMemory, address: Option<u64>) -> Result<Self> {
        let mapping = bar.device.map(&memory, address)?;
        let published = bar.device.relay.publish(bar.place, memory.clone());
        let (address, interrupt) = (mapping.address, bar.device.interrupt.clone());
        let route = Route::Mapped { _published: published, mapping, bar };
        Ok(Self { memory, address, route, interrupt, _claims: Vec::new() })
    }

    /// Where the card writes to reach the inbox.
    pub fn bus_address(&self) -> u64 {
        self.address
    }

    /// The memory, to format it with, or for a card that learns the address in a way of its own.
    /// The card can reach it for as long as this inbox lives.
    pub fn window(&self) -> AnyWindow {
        AnyWindow::Memory(match &self.interrupt {
            Some(interrupt) => self.memory.clone().driven_by(interrupt.clone()),
            None => self.memory.clone(),
        })
    }

    /// Lets the card write to memory and send message interrupts. [`DmaInbox::offer`] does this too.
    pub fn enable_bus_mastering(&self) -> Result<()> {
        match &self.route {
            Route::Mapped { bar, .. } => bar.device.enable_bus_mastering(),
            Route::Physical { device } => {
                device.iter().try_for_each(|device| sysfs::switch_bus_master(device, true))
            }
        }
    }

    /// Offers the address in the `card`'s inbox, and waits until the card has taken it.
    ///
    /// An end that waits on the window that this returns repeats the offer, for a card that was
    /// reset. Dropping the last copy of the window withdraws it.
    pub fn offer<C>(self, card: C, timeout: Option<Duration>) -> Result<AnyWindow>
    where
        C: HostWindow + Send + Sync + 'static,
    {
        let memory = self.memory.clone();
        // A card that holds a dead host's address must lose it before it may write again. If its bus
        // mastering is off it may be in the middle of a message, so it gets time to say that it has.
        if let Route::Physical { device: Some(device) } = &self.route
            && !sysfs::is_bus_master(device)
        {
            Offer::new(memory.clone(), card.clone(), self.address)?.withdraw(WITHDRAWAL);
        }
        let offer = Offer::new(memory.clone(), card, self.address)?;
        self.enable_bus_mastering()?;
        let offered = Arc::new(Offered { offer, inbox: self, owner: process::id() });
        let start = Instant::now();
        while !offered.offer.is_taken() {
            if timeout.is_some_and(|timeout| start.elapsed() > timeout) {
                let message = format!(
                    "timed out waiting for the card to take the bus address {:#x}; check that it \
                     runs, supports the address exchange, and can reach that address",
                    offered.inbox.address
                );
                return Err(Error::new(ErrorKind::Peer, message));
            }
            offered.offer.repeat().map_err(Into::into)?;
            std::thread::sleep((start.elapsed() / 4).clamp(REPEAT / 100, REPEAT));
        }
        Ok(AnyWindow::Memory(memory.driven_by(offered)))
    }
}

fn whole_pages(size: usize) -> usize {
    size.clamp(1, isize::MAX as usize).next_multiple_of(sysfs::page_size() as usize)
}

fn driver_of<D: Driver>(window: &AnyWindow) -> Option<Arc<D>> {
    let AnyWindow::Memory(memory) = window else { return None };
    memory.driver()
}

fn vfio_bar(card: &AnyWindow) -> Option<Arc<vfio::Bar>> {
    driver_of(card)
}

/// An inbox whose address the card may hold.
struct Offered<C: HostWindow> {
    offer: Offer<DeviceMemory, C>,
    inbox: DmaInbox,
    /// A forked child must not withdraw its parent's address.
    owner: u32,
}

impl<C: HostWindow> fmt::Debug for Offered<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inbox.fmt(f)
    }
}

impl<C: HostWindow> Drop for Offered<C> {
    fn drop(&mut self) {
        if self.owner != process::id() || self.offer.withdraw(WITHDRAWAL) {
            return;
        }
        match &self.inbox.route {
            Route::Mapped { mapping, .. } => mapping.retire_address(),
            // If even this fails, the memory still outlives the process.
            Route::Physical { device: Some(device) } => {
                drop(sysfs::switch_bus_master(device, false))
            }
            Route::Physical { device: None } => {}
        }
    }
}

impl<C: HostWindow + Send + Sync + 'static> Driver for Offered<C> {
    fn transport(self: Arc<Self>) -> Option<Box<dyn Transport>> {
        let sleeper = self.inbox.interrupt.clone().and_then(Driver::transport);
        let sleeper = sleeper.unwrap_or_else(|| Box::new(Polling));
        Some(Box::new(Repeater { sleeper, offered: self, repeated: Instant::now() }))
    }
}

/// Repeats the offer while an end waits.
struct Repeater<C: HostWindow> {
    sleeper: Box<dyn Transport>,
    offered: Arc<Offered<C>>,
    repeated: Instant,
}

impl<C: HostWindow + Send + Sync> Transport for Repeater<C> {
    fn progress(&mut self) {
        if self.repeated.elapsed() >= REPEAT {
            self.repeated = Instant::now();
            // A window that fails here fails the link's own writes too.
            let _ = self.offered.offer.repeat();
        }
    }

    fn wakes(&self) -> bool {
        self.sleeper.wakes()
    }

    fn sleep(&mut self, limit: Duration) {
        self.sleeper.sleep(limit);
    }
}
