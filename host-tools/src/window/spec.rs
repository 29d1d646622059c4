//! Naming a window.

use crate::{Error, Result};
use std::path::{Path, PathBuf};
use std::{fmt, str::FromStr};

/// The name of a window, as the command line writes it.
///
/// ```
/// use dataflag::window::Spec;
///
/// assert_eq!("cuda:1".parse::<Spec>()?, Spec::Cuda(1));
/// assert_eq!("pci:3:0.0/2,wc".parse::<Spec>()?.to_string(), "pci:0000:03:00.0/2,wc");
/// assert_eq!("/dev/shm/link0".parse::<Spec>()?, Spec::Path("/dev/shm/link0".into()));
/// # Ok::<(), dataflag::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spec {
    /// `PATH`: a file, or a character device that can be mapped.
    Path(PathBuf),
    /// `pci:0000:03:00.0/2` or `pci:03:00.0/2,wc`: a PCI BAR, through sysfs.
    #[non_exhaustive]
    Pci {
        /// The device's name in sysfs.
        address: String,
        /// The BAR's number, from 0 to 5.
        bar: u8,
        /// Whether to map it write-combining.
        combining: bool,
    },
    /// `vfio:0000:03:00.0/2` or `vfio:03:00.0/2,wc`: a PCI BAR, through VFIO.
    #[non_exhaustive]
    Vfio {
        /// The device's name in sysfs.
        address: String,
        /// The BAR's number, from 0 to 5.
        bar: u8,
        /// Whether to map it write-combining.
        combining: bool,
    },
    /// `uio:0/1`: a map of a UIO device.
    #[non_exhaustive]
    Uio {
        /// The device's number.
        device: u32,
        /// The map's number.
        map: u32,
    },
    /// `mem:0x80000000`: physical memory from this address on.
    Mem(u64),
    /// `probe:CHIP@0x20000000`: a target's memory, through a debug probe.
    #[non_exhaustive]
    Probe {
        /// The chip's name in probe-rs.
        chip: String,
        /// The address on the target's bus.
        address: u64,
    },
    /// `net:HOST:PORT`: memory on another host, which side `b` or rank 0 waits for at that address.
    Net(super::net::Address),
    /// `cuda:N`: memory shared with a kernel on a GPU.
    Cuda(usize),
    /// `sim:`: the simulated fabric.
    Sim,
}

impl Spec {
    /// Whether the window says where it ends. Physical memory and character devices do not, so
    /// opening them takes a [size](super::OpenOptions::size()).
    pub fn has_size(&self) -> bool {
        match self.resolved() {
            #[cfg(unix)]
            Self::Path(path) => !path.metadata().is_ok_and(|metadata| {
                std::os::unix::fs::FileTypeExt::is_char_device(&metadata.file_type())
            }),
            Self::Mem(_) => false,
            _ => true,
        }
    }

    /// The same window, by its proper name if this is the path of a BAR or of a UIO device.
    pub(super) fn resolved(&self) -> Self {
        #[cfg(target_os = "linux")]
        if let Self::Path(path) = self
            && let Some(device) = device_at(path)
        {
            return device;
        }
        self.clone()
    }
}

/// The BAR or UIO device that `path` leads to.
#[cfg(target_os = "linux")]
fn device_at(path: &Path) -> Option<Spec> {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    let file = path.metadata().ok()?;
    if file.file_type().is_char_device() {
        let (major, minor) = (rustix::fs::major(file.rdev()), rustix::fs::minor(file.rdev()));
        let folder = std::fs::read_link(format!("/sys/dev/char/{major}:{minor}")).ok()?;
        return uio(folder.file_name()?.to_str()?.strip_prefix("uio")?);
    }
    let path = path.canonicalize().ok().filter(|path| path.starts_with("/sys"))?;
    let bar = path.file_name()?.to_str()?.strip_prefix("resource")?.replace('_', ",");
    pci(&format!("{}/{bar}", path.parent()?.file_name()?.to_str()?))
}

/// A number of digits alone: the standard parser would take a sign too.
fn number<T: TryFrom<u64>>(text: &str, radix: u32) -> Option<T> {
    u64::from_str_radix(text, radix).ok().filter(|_| !text.starts_with('+'))?.try_into().ok()
}

/// An aligned address, in hexadecimal after `0x` and otherwise in decimal.
fn address(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase().replace('_', "");
    let address = text.strip_prefix("0x").map_or(number(&text, 10), |digits| number(digits, 16));
    address.filter(|address: &u64| address.is_multiple_of(4))
}

fn pci(text: &str) -> Option<Spec> {
    let text = text.to_ascii_lowercase();
    let (text, combining) = text.strip_suffix(",wc").map_or((&*text, false), |text| (text, true));
    let (text, bar) = text.split_once('/')?;
    let (text, function) = text.split_once('.')?;
    let (text, device) = text.rsplit_once(':')?;
    let (domain, bus) = text.split_once(':').unwrap_or(("0", text));
    let below = |text, limit| number::<u32>(text, 16).filter(|&number| number < limit);
    let (domain, bus) = (below(domain, u32::MAX)?, below(bus, 256)?);
    let address =
        format!("{domain:04x}:{bus:02x}:{:02x}.{}", below(device, 32)?, below(function, 8)?);
    Some(Spec::Pci { address, bar: below(bar, 6)? as u8, combining })
}

fn vfio(text: &str) -> Option<Spec> {
    let Spec::Pci { address, bar, combining } = pci(text)? else { return None };
    Some(Spec::Vfio { address, bar, combining })
}

fn uio(text: &str) -> Option<Spec> {
    let (device, map) = text.split_once('/').unwrap_or((text, "0"));
    Some(Spec::Uio { device: number(device, 10)?, map: number(map, 10)? })
}

fn probe(text: &str) -> Option<Spec> {
    let (chip, at) = text.split_once('@').filter(|(chip, _)| !chip.is_empty())?;
    Some(Spec::Probe { chip: chip.into(), address: address(at)? })
}

/// Whether `text` looks like the start of a name such as `ucx:host`. One letter is a drive.
fn is_scheme(text: &str) -> bool {
    text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |form: &str| Error::usage(format!("expected {form}"));
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "pci" => pci(rest).ok_or_else(|| wrong("pci:DEVICE/BAR[,wc], such as pci:03:00.0/2")),
            "vfio" => {
                vfio(rest).ok_or_else(|| wrong("vfio:DEVICE/BAR[,wc], such as vfio:03:00.0/2"))
            }
            "uio" => uio(rest).ok_or_else(|| wrong("uio:DEVICE/MAP, such as uio:0/1")),
            "mem" => (address(rest).map(Self::Mem))
                .ok_or_else(|| wrong("mem:ADDRESS, a multiple of 4 such as mem:0x80000000")),
            "probe" => probe(rest).ok_or_else(|| {
                wrong("probe:CHIP@ADDRESS, a multiple of 4 such as probe:Cortex-M4@0x20000000")
            }),
            "net" => rest.parse().map(Self::Net),
            "cuda" => rest.parse().map(Self::Cuda).map_err(|_| wrong("cuda:N, such as cuda:0")),
            "sim" if rest.is_empty() => Ok(Self::Sim),
            "sim" => Err(wrong("sim: with nothing after it")),
            _ if text.is_empty() => Err(wrong("the name of a window")),
            _ if is_scheme(scheme) && !Path::new(text).exists() => Err(Error::usage(format!(
                "there is no kind of window '{scheme}:'; for a file, write ./{text}"
            ))),
            _ => Ok(Self::Path(text.into()).resolved()),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Pci { address, bar, combining } => {
                write!(f, "pci:{address}/{bar}{}", if *combining { ",wc" } else { "" })
            }
            Self::Vfio { address, bar, combining } => {
                write!(f, "vfio:{address}/{bar}{}", if *combining { ",wc" } else { "" })
            }
            Self::Uio { device, map } => write!(f, "uio:{device}/{map}"),
            Self::Mem(address) => write!(f, "mem:{address:#x}"),
            Self::Probe { chip, address } => write!(f, "probe:{chip}@{address:#x}"),
            Self::Net(address) => write!(f, "net:{address}"),
            Self::Cuda(gpu) => write!(f, "cuda:{gpu}"),
            Self::Sim => f.write_str("sim:"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_normalised_and_round_trip() {
        for (text, name) in [
            ("PCI:3:1F.2/0,WC", "pci:0000:03:1f.2/0,wc"),
            ("pci:10000:e1:00.0/5", "pci:10000:e1:00.0/5"),
            ("vfio:3:0.0/2,wc", "vfio:0000:03:00.0/2,wc"),
            ("uio:3", "uio:3/0"),
            ("mem:0X8000_0000", "mem:0x80000000"),
            ("probe:nRF52840_xxAA@4096", "probe:nRF52840_xxAA@0x1000"),
            ("NET:[::1]:7400", "net:[::1]:7400"),
            ("./pci:3", "./pci:3"),
        ] {
            let spec: Spec = text.parse().unwrap();
            assert_eq!((spec.to_string().as_str(), name.parse::<Spec>().unwrap()), (name, spec));
        }
    }

    #[test]
    fn a_malformed_name_is_never_taken_for_a_path() {
        let pci = ["pci:", "pci:03:00.0", "pci:03:00.0/6", "pci:03:20.0/0", "pci:../03:00.0/0"];
        let rest = ["uio:a", "uio:0/+1", "mem:", "mem:0x2", "probe:@0", "probe:chip", "probe:c@1"];
        let net =
            ["net:", "net:host", "net::1", "net:a:0", "net:a:65536", "net:::1:7", "net:a b:1"];
        for text in pci.into_iter().chain(rest).chain(net).chain(["ucx:host", "tcp://host:1"]) {
            assert_eq!(text.parse::<Spec>().unwrap_err().kind(), crate::ErrorKind::Usage, "{text}");
        }
    }
}
