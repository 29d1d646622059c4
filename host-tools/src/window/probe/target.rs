//! Reaching a target's memory through probe-rs, without resetting it.

use crate::{Error, Result};
use probe_rs::architecture::arm::{
    ApV2Address, ArmError, DapError, FullyQualifiedApAddress, dp::DpAddress,
    memory::ArmMemoryInterface, sequences::DefaultArmSequence,
};
use probe_rs::probe::{DebugProbeSelector, Probe, list::Lister};
use probe_rs::{Core, MemoryInterface, Permissions, Target};
use probe_rs_target::{ApAddress, CoreAccessOptions};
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

/// The access port to the chip's memory, if that lies behind an Arm debug port.
pub(super) fn memory_port(
    target: &Target,
    chosen: Option<u64>,
) -> Result<Option<FullyQualifiedApAddress>> {
    let (port, debug_port) = match &target.default_core().core_access_options {
        CoreAccessOptions::Arm(core) => {
            (Some(&core.ap), core.targetsel.map_or(DpAddress::Default, DpAddress::Multidrop))
        }
        CoreAccessOptions::Riscv(core) => (core.mem_ap.as_ref(), DpAddress::Default),
        CoreAccessOptions::Xtensa(_) => (None, DpAddress::Default),
    };
    Ok(match port {
        None if chosen.is_some() => {
            return Err(Error::usage("this chip has no access ports to choose from"));
        }
        None => None,
        Some(&ApAddress::V1(number)) => {
            let number = chosen.map_or(Ok(number), u8::try_from);
            let number =
                number.map_err(|_| Error::usage("this chip's access ports go up to 255"))?;
            Some(FullyQualifiedApAddress::v1_with_dp(debug_port, number))
        }
        Some(&ApAddress::V2(base)) => {
            let base = ApV2Address::new(chosen.unwrap_or(base));
            Some(FullyQualifiedApAddress::v2_with_dp(debug_port, base))
        }
    })
}

/// An error and its causes, in one line.
fn describe(error: &(dyn StdError + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut parts: Vec<_> = chain.map(|error| error.to_string().replace('\n', " ")).collect();
    parts.dedup_by(|cause, outer| outer.contains(cause.as_str()));
    parts.iter().map(|part| part.trim().trim_end_matches('.')).collect::<Vec<_>>().join(": ")
}

pub(super) fn open(selector: &DebugProbeSelector, speed: Option<u32>) -> Result<Probe, String> {
    let mut probe = Lister::new().open(selector.clone()).map_err(|error| {
        let advice = "check the cable and probe-rs's udev rules, and close other debuggers";
        format!("cannot open probe {selector}: {}; {advice}", describe(&error))
    })?;
    if let Some(speed) = speed {
        let refused = |error| format!("the probe cannot run at {speed} kHz: {}", describe(&error));
        probe.set_speed(speed).map_err(refused)?;
    }
    Ok(probe)
}

/// The probe thread's ends of the channels.
pub(super) struct Server {
    pub requests: Receiver<Job>,
    pub replies: Sender<Answer>,
}

impl Server {
    /// Connects to the target, and runs jobs until one fails or the channel closes.
    pub(super) fn connect_and_serve(
        &self,
        mut probe: Probe,
        target: Target,
        port: Option<FullyQualifiedApAddress>,
    ) -> Result<(), String> {
        let unreachable = |error: &(dyn StdError + 'static)| {
            let advice = "check its power and wiring, or try a lower speed";
            format!("cannot reach the target: {}; {advice}", describe(error))
        };
        let Some(port) = port else {
            // Other targets are reached through a session, which halts a core to begin and end.
            let mut session =
                probe.attach(target, Permissions::new()).map_err(|e| unreachable(&e))?;
            let mut core = session.core(0).map_err(|error| unreachable(&error))?;
            return self.serve(&mut core);
        };
        // The debug port alone halts nothing. Some vendors' own sequences reset the chip.
        probe.attach_to_unspecified().map_err(|error| unreachable(&error))?;
        let interface = probe.try_into_arm_debug_interface(DefaultArmSequence::create());
        let mut interface = interface.map_err(|(_, error)| unreachable(&error))?;
        interface.select_debug_port(port.dp()).map_err(|error| unreachable(&error))?;
        let mut memory = interface.memory_interface(&port).map_err(|error| {
            let why = describe(&error);
            format!("access port {} leads to no memory: {why}; choose another", port.ap())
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
