//! Reaching a target's memory through probe-rs, without resetting it.

use super::chip;
use crate::window::{OpenOptions, ProbeWire};
use crate::{Error, Result};
use probe_rs::architecture::arm::{
    ApAddress, ArmError, DapError, FullyQualifiedApAddress, memory::ArmMemoryInterface,
    sequences::DefaultArmSequence,
};
use probe_rs::probe::{DebugProbeError, DebugProbeSelector, Probe, WireProtocol, list::Lister};
use probe_rs::{Core, MemoryInterface, Permissions, Target};
use std::error::Error as StdError;
use std::sync::mpsc::{Receiver, Sender};

/// Writes, then a read of `words` at `address`.
#[derive(Debug)]
pub(super) struct Job {
    pub writes: Vec<(u64, Vec<u32>)>,
    pub address: u64,
    pub words: usize,
}

/// The words that a job read, or why it failed.
pub(super) type Answer = Result<Vec<u32>, String>;

/// The way from a probe to a chip's memory.
pub(super) struct Route {
    target: Target,
    /// The access port, if the memory lies behind an Arm debug port, and whether the user chose it.
    port: Option<FullyQualifiedApAddress>,
    is_chosen: bool,
    wire: Option<WireProtocol>,
    pub speed_khz: Option<u32>,
}

/// An error and its causes, in one line.
pub(super) fn describe(error: &(dyn StdError + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut parts: Vec<_> = chain.map(|error| error.to_string().replace('\n', " ")).collect();
    parts.dedup_by(|cause, outer| outer.contains(cause.as_str()));
    parts.iter().map(|part| part.trim().trim_end_matches('.')).collect::<Vec<_>>().join(": ")
}

impl Route {
    pub(super) fn new(target: Target, options: &OpenOptions) -> Result<Self> {
        let port = chip::memory_port(&target, options)?;
        let wire = match (options.wire, &port) {
            (Some(ProbeWire::Swd), None) => {
                return Err(Error::usage(format!("{} has no SWD, only JTAG", target.name)));
            }
            (Some(ProbeWire::Swd), _) => Some(WireProtocol::Swd),
            (Some(ProbeWire::Jtag), _) => Some(WireProtocol::Jtag),
            (None, _) => None,
        };
        let is_chosen = options.access_port.is_some();
        Ok(Self { target, port, is_chosen, wire, speed_khz: options.speed_khz })
    }

    pub(super) fn open(&self, selector: &DebugProbeSelector) -> Result<Probe, String> {
        let mut probe = Lister::new().open(selector.clone()).map_err(|error| {
            let advice = "check the cable and probe-rs's udev rules, and close other debuggers";
            format!("cannot open probe {selector}: {}; {advice}", describe(&error))
        })?;
        if let Some(wire) = self.wire {
            let refused = |error| format!("the probe cannot use {wire}: {}", describe(&error));
            probe.select_protocol(wire).map_err(refused)?;
        }
        if let Some(speed) = self.speed_khz {
            let refused =
                |error| format!("the probe cannot run at {speed} kHz: {}", describe(&error));
            probe.set_speed(speed).map_err(refused)?;
        }
        Ok(probe)
    }

    /// Connects to the wire and, on JTAG, selects the core's TAP. A session does so by itself.
    fn attach(&self, probe: &mut Probe) -> Result<(), probe_rs::Error> {
        let chain = self.target.jtag.as_ref().and_then(|jtag| jtag.scan_chain.as_deref());
        if let (Some(chain), Some(jtag)) = (chain, probe.try_as_jtag_probe()) {
            jtag.set_expected_scan_chain(chain)?;
        }
        probe.attach_to_unspecified()?;
        let tap = chip::jtag_tap(&self.target);
        if probe.protocol() != Some(WireProtocol::Jtag) {
            return Ok(());
        }
        match probe.try_as_jtag_probe() {
            Some(jtag) => {
                jtag.scan_chain()?;
                Ok(jtag.select_target(tap)?)
            }
            // Such a probe runs JTAG by itself, and knows only the first TAP.
            None if tap == 0 => Ok(()),
            None => {
                Err(DebugProbeError::Other(format!("this probe cannot select TAP {tap}")).into())
            }
        }
    }
}

/// Whether the identification register of an access port says that its bus is APB, which by custom
/// holds debug registers and no memory.
fn is_apb(identification: u32) -> bool {
    matches!(identification & 0xF, 2 | 6)
}

/// The probe thread's ends of the channels.
pub(super) struct Server {
    pub requests: Receiver<Job>,
    pub replies: Sender<Answer>,
}

impl Server {
    /// Connects to the target, and runs jobs until one fails or the channel closes.
    pub(super) fn connect_and_serve(&self, mut probe: Probe, route: Route) -> Result<(), String> {
        let unreachable = |error: &(dyn StdError + 'static)| {
            let advice = "check its power and wiring, or try a lower speed";
            format!("cannot reach the target: {}; {advice}", describe(error))
        };
        let Some(port) = &route.port else {
            // Other targets are reached through a session, which halts a core to begin and end.
            let mut session =
                probe.attach(route.target, Permissions::new()).map_err(|e| unreachable(&e))?;
            let mut core = session.core(0).map_err(|error| unreachable(&error))?;
            return self.serve(&mut core);
        };
        // The debug port alone halts nothing. Some vendors' own sequences reset the chip.
        route.attach(&mut probe).map_err(|error| unreachable(&error))?;
        let interface = probe.try_into_arm_debug_interface(DefaultArmSequence::create());
        let mut interface = interface.map_err(|(_, error)| unreachable(&error))?;
        interface.select_debug_port(port.dp()).map_err(|error| unreachable(&error))?;
        let number = match port.ap() {
            ApAddress::V1(index) => u64::from(*index),
            ApAddress::V2(base) => base.0.unwrap_or(0),
        };
        // The chip may not be the one that was named.
        if !route.is_chosen {
            let register = if matches!(port.ap(), ApAddress::V1(_)) { 0xFC } else { 0xDFC };
            let read = interface.read_raw_ap_register(port, register);
            if is_apb(read.map_err(|error| unreachable(&error))?) {
                let advice = "choose the one to memory with --ap: `probe-rs info` lists them";
                return Err(format!("access port {number:#x} leads to debug registers; {advice}"));
            }
        }
        let mut memory = interface.memory_interface(port).map_err(|error| {
            let why = describe(&error);
            format!("access port {number:#x} leads to no memory: {why}; choose another")
        })?;
        self.serve(&mut memory)
    }

    fn serve(&self, bus: &mut impl Bus) -> Result<(), String> {
        let mut answer = Vec::new();
        while self.replies.send(Ok(answer)).is_ok() {
            let Ok(job) = self.requests.recv() else { break };
            for (index, (address, words)) in job.writes.iter().enumerate() {
                let last = index + 1 == job.writes.len();
                let written = bus.put(*address, words, last);
                written.map_err(|error| failed("writing", *address, words.len(), &error))?;
            }
            answer = vec![0; job.words];
            if job.words != 0 {
                let read = bus.get(job.address, &mut answer);
                read.map_err(|error| failed("reading", job.address, job.words, &error))?;
            }
        }
        Ok(())
    }
}

/// Access to the target's memory. It uses probe-rs's 32-bit calls, since the others split or widen.
trait Bus {
    type Error: StdError + 'static;

    fn get(&mut self, address: u64, words: &mut [u32]) -> Result<(), Self::Error>;

    /// Some probes queue writes. With `flush`, this and all before it have landed on return.
    fn put(&mut self, address: u64, words: &[u32], flush: bool) -> Result<(), Self::Error>;
}

impl Bus for Box<dyn ArmMemoryInterface + '_> {
    type Error = ArmError;

    fn get(&mut self, address: u64, words: &mut [u32]) -> Result<(), ArmError> {
        self.as_mut().read_32(address, words)
    }

    fn put(&mut self, address: u64, words: &[u32], flush: bool) -> Result<(), ArmError> {
        let port = self.as_mut();
        port.write_32(address, words)?;
        if flush {
            port.flush()?;
            // A write's bus fault shows only at the port's next access.
            port.generic_status()?;
        }
        Ok(())
    }
}

impl Bus for Core<'_> {
    type Error = probe_rs::Error;

    fn get(&mut self, address: u64, words: &mut [u32]) -> Result<(), Self::Error> {
        self.read_32(address, words)
    }

    fn put(&mut self, address: u64, words: &[u32], flush: bool) -> Result<(), Self::Error> {
        self.write_32(address, words)?;
        if flush { self.flush() } else { Ok(()) }
    }
}

/// Says why an access to `count` words at `address` failed.
fn failed(doing: &str, address: u64, count: usize, error: &(dyn StdError + 'static)) -> String {
    let access = format!("{doing} {} B at {address:#x}", 4 * count);
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let fault = causes.any(|cause| {
        matches!(cause.downcast_ref(), Some(DapError::FaultResponse))
            || matches!(cause.downcast_ref(), Some(ArmError::Dap(DapError::FaultResponse)))
    });
    match fault {
        true => {
            format!("bus fault {access}: no memory answers there, or it is unpowered or locked")
        }
        false => format!("the probe failed {access}: {}; was it unplugged?", describe(error)),
    }
}
