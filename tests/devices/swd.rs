//! A simulated SWD probe, wired to a simulated Arm debug port whose bus reaches a RAM file.
//!
//! probe-rs's Glasgow driver can reach its probe over a Unix socket, so the binary under test runs
//! unmodified. The model has one AHB access port, with posted reads, an address that increments
//! within 1 KiB, and a fault that sticks until it is cleared.

use dataflag::window::{Mapped, Window};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

/// The address of the RAM file's first byte on the target's bus.
pub(crate) const RAM: u32 = 0x2100_0000;

const POWER_REQUESTS: u32 = 0x5000_0000;
const STICKY_ERROR: u32 = 1 << 5;
const CLEAR_STICKY_ERROR: u32 = 1 << 2;
const CSW_WORD_SIZE: u32 = 2;
const CSW_ENABLED: u32 = 1 << 6;

/// What the host has done to the target.
#[derive(Debug, Default)]
pub(crate) struct Log {
    /// Accesses outside RAM, where the registers that halt and reset a core are.
    pub(crate) strays: Vec<u32>,
    /// How often it drove the reset line.
    pub(crate) resets: usize,
    /// Accesses that were not one aligned 32-bit word.
    pub(crate) narrow: usize,
    pub(crate) writes: usize,
    /// The most words that it read, and wrote, after setting the address once.
    pub(crate) longest: [usize; 2],
    /// Whether the access port says that it is on APB, as one to debug registers does.
    pub(crate) is_apb: bool,
    /// The probe is pulled out once this many more packets have come.
    pub(crate) unplug_after: Option<usize>,
}

/// A probe that waits for hosts on a socket, one after another.
pub(crate) struct Probe {
    socket: PathBuf,
    log: Arc<Mutex<Log>>,
}

impl Probe {
    pub(crate) fn plug_in(ram: &Path) -> Self {
        let probe = Self { socket: ram.with_extension("swd"), log: Arc::default() };
        let listener = UnixListener::bind(&probe.socket).unwrap();
        let (ram, log) = (crate::support::map(ram), probe.log.clone());
        thread::spawn(move || {
            for host in listener.incoming() {
                serve(&host.unwrap(), &ram, &log);
            }
        });
        probe
    }

    /// What `--probe` takes.
    pub(crate) fn selector(&self) -> String {
        format!("20b7:9db1:unix:{}", self.socket.display())
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }
}

/// Answers packets: each is framed by COBS, and starts with the number of the probe's endpoint.
fn serve(mut host: &UnixStream, ram: &Mapped, log: &Mutex<Log>) {
    let mut port = Port::default();
    for frame in BufReader::new(host).split(0).map_while(Result::ok) {
        let (packet, mut log) = (cobs::decode_vec(&frame).unwrap(), log.lock().unwrap());
        let (&endpoint, mut commands) = packet.split_first().unwrap();
        let mut reply = vec![endpoint];
        while let Some(&command) = commands.split_off_first() {
            let mut take = |len| commands.split_off(..len).unwrap();
            match (endpoint, command) {
                (0, 0x00) => reply.extend(b"probe-rs,v01"),
                (0, 0x10) => reply.extend(48_000_000u32.to_le_bytes()),
                (0, 0x11) => reply.extend(port.divisor),
                (0, 0x12) => port.divisor.copy_from_slice(take(2)),
                (0, 0x20 | 0x21) => log.resets += 1,
                // Line resets and the switch from JTAG.
                (1, 0x20..0x40) => _ = take(4),
                (1, ..0x10) => {
                    let data = (command & 2 == 0).then(|| take(4).try_into().unwrap());
                    let data = data.map(u32::from_le_bytes);
                    let register = u32::from(command & 0xC);
                    let result = match command & 1 {
                        0 => port.debug_port(register, data),
                        _ => port.access_port(register, data, ram, &mut log),
                    };
                    match (result, data) {
                        (Err(Fault), _) => reply.push(0x14),
                        (Ok(_), Some(_)) => reply.push(0x11),
                        (Ok(word), None) => reply.extend([1].into_iter().chain(word.to_le_bytes())),
                    }
                }
                unknown => panic!("the probe has no command {unknown:x?}"),
            }
        }
        if reply.len() > 1 {
            match &mut log.unplug_after {
                Some(0) => return,
                Some(packets) => *packets -= 1,
                None => {}
            }
            if host.write_all(&[cobs::encode_vec(&reply), vec![0]].concat()).is_err() {
                return;
            }
        }
    }
}

/// The FAULT acknowledgement.
struct Fault;

/// The registers of the probe, the debug port and the access port.
#[derive(Default)]
struct Port {
    divisor: [u8; 2],
    control: u32,
    select: u32,
    faulted: bool,
    /// The result of the last read of the access port, which the next read delivers.
    posted: u32,
    csw: u32,
    address: u32,
    burst: usize,
}

impl Port {
    fn debug_port(&mut self, register: u32, data: Option<u32>) -> Result<u32, Fault> {
        match (register, data) {
            (0x0, None) => return Ok(0x2BA0_1477),
            (0x0, Some(abort)) => self.faulted &= abort & CLEAR_STICKY_ERROR == 0,
            (0x4, None) => {
                let acknowledged = (self.control & POWER_REQUESTS) << 1;
                return Ok(self.control
                    | acknowledged
                    | if self.faulted { STICKY_ERROR } else { 0 });
            }
            (0x4, Some(control)) => self.control = control,
            (0x8, Some(select)) => self.select = select,
            (0xC, None) => return if self.faulted { Err(Fault) } else { Ok(self.posted) },
            _ => {}
        }
        Ok(0)
    }

    fn access_port(
        &mut self,
        register: u32,
        data: Option<u32>,
        ram: &Mapped,
        log: &mut Log,
    ) -> Result<u32, Fault> {
        if self.faulted {
            return Err(Fault);
        }
        // The top byte selects the port. Only port 0 exists, and the others read as zeros.
        let mut value = 0;
        match (self.select & 0xFF00_00F0 | register, data) {
            (0x00, None) => value = self.csw | CSW_ENABLED,
            (0x00, Some(csw)) => self.csw = csw,
            (0x04, None) => value = self.address,
            (0x04, Some(address)) => (self.address, self.burst) = (address, 0),
            (0x0C, _) => value = self.bus(data, ram, log),
            (0xF8, None) => value = 0xE00F_F003,
            (0xFC, None) if log.is_apb => value = 0x2477_0002,
            (0xFC, None) => value = 0x2477_0011,
            _ => {}
        }
        Ok(if data.is_none() { std::mem::replace(&mut self.posted, value) } else { 0 })
    }

    fn bus(&mut self, data: Option<u32>, ram: &Mapped, log: &mut Log) -> u32 {
        let address = self.address;
        if self.csw >> 4 & 3 != 0 {
            self.address = address & !0x3FF | address.wrapping_add(4) & 0x3FF;
        }
        self.burst += 1;
        let longest = &mut log.longest[usize::from(data.is_some())];
        *longest = self.burst.max(*longest);
        log.narrow += usize::from(self.csw & 7 != CSW_WORD_SIZE || !address.is_multiple_of(4));
        log.writes += usize::from(data.is_some());

        let offset = address.wrapping_sub(RAM) as usize;
        if offset >= ram.size() {
            log.strays.push(address);
            self.faulted = true;
            return 0;
        }
        let result =
            data.map_or_else(|| ram.load(offset), |word| ram.store(offset, word).map(|()| 0));
        ram.fence().and(result).unwrap()
    }
}
