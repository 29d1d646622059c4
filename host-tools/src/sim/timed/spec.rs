//! Describing a fabric.

use super::presets::{PRESETS, Preset};
use crate::window::{Guarantees, Order};
use crate::{Error, Result};
use std::{fmt, str::FromStr, time::Duration};

const KEYS: [&str; 11] = [
    "latency",
    "bandwidth",
    "packet",
    "header",
    "per-write",
    "fence",
    "topology",
    "spine-latency",
    "uplink",
    "atomic",
    "order",
];

const MAX_TIME: Duration = Duration::from_secs(10);
const MIN_BANDWIDTH: f64 = 100.0;
const MAX_PACKET: usize = 1 << 30;

// Each unit, and its worth in nanoseconds, in bytes a second and in bytes. The largest is last.
type Units = &'static [(&'static str, f64)];
const TIMES: Units = &[("ns", 1.0), ("µs", 1e3), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];
const RATES: Units = &[("B/s", 1.0), ("kB/s", 1e3), ("MB/s", 1e6), ("GB/s", 1e9), ("TB/s", 1e12)];
const BIT_RATES: Units =
    &[("b/s", 0.125), ("kb/s", 125.0), ("Mb/s", 125e3), ("Gb/s", 125e6), ("Tb/s", 125e9)];
const SIZES: Units =
    &[("", 1.0), ("B", 1.0), ("K", 1024.0), ("KiB", 1024.0), ("M", 1048576.0), ("MiB", 1048576.0)];

/// How ranks are connected, and so which writes contend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// `mesh`: every two ranks have a link of their own.
    Mesh,
    /// `switch`: each rank has one port, which all its traffic shares.
    Switch,
    /// `tiers:N`: each N ranks in a row share a leaf switch, and the leaves share a spine.
    Tiers(usize),
}

/// What a fabric costs and what it promises, for a [`Model`](super::Model) or an
/// [`Emulated`](super::Emulated) window.
///
/// Its text is a preset's name, `KEY=VALUE` pairs, or both. What is left out costs nothing. The
/// presets are `pcie4`, `pcie5`, `nvlink`, `rdma` and `ubep`.
///
/// ```
/// use dataflag::sim::FabricSpec;
/// use std::time::Duration;
///
/// let spec: FabricSpec = "pcie4,latency=2us".parse()?;
/// assert_eq!((spec.latency, spec.bandwidth), (Duration::from_micros(2), 31.5e9));
/// assert!(spec.guesses().contains(&"per-write"));
/// # Ok::<(), dataflag::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FabricSpec {
    /// One way, from the last byte's leaving to its being visible.
    pub latency: Duration,
    /// The bytes a second of one direction of one link or port. It may be infinite.
    pub bandwidth: f64,
    /// The most payload in a packet.
    pub packet: usize,
    /// The bytes that each packet adds.
    pub header: usize,
    /// What issuing a write costs the sender. Accesses to ascending adjacent addresses are one write.
    pub per_write: Duration,
    /// How long a fence holds the sender. Later writes also leave that long after earlier ones.
    pub fence: Duration,
    /// Which writes contend.
    pub topology: Topology,
    /// With [`Topology::Tiers`], what a write to another leaf adds to the latency.
    pub spine_latency: Duration,
    /// With [`Topology::Tiers`], the bytes a second between a leaf and the spine, each way.
    pub uplink: f64,
    /// What it promises. By default that is 8 B atomic, and fenced if a fence costs time, or else
    /// ordered.
    pub guarantees: Guarantees,
    preset: Option<&'static Preset>,
}

impl Default for FabricSpec {
    /// An ordered mesh on which nothing takes time.
    fn default() -> Self {
        Self {
            latency: Duration::ZERO,
            bandwidth: f64::INFINITY,
            packet: 4096,
            header: 0,
            per_write: Duration::ZERO,
            fence: Duration::ZERO,
            topology: Topology::Mesh,
            spine_latency: Duration::ZERO,
            uplink: f64::INFINITY,
            guarantees: Guarantees::new(8, Order::Ordered),
            preset: None,
        }
    }
}

impl FabricSpec {
    /// The keys whose values are a preset's guesses, for which it has no source.
    pub fn guesses(&self) -> Vec<&'static str> {
        let pairs = self.preset.into_iter().flat_map(|preset| preset.guessed.split(','));
        let still_holds = |&(key, value): &(&str, &str)| {
            let mut guessed = *self;
            guessed.set(key, value).is_ok() && guessed == *self && self.get(key).is_some()
        };
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        pairs.filter(still_holds).map(|(key, _)| key).collect()
    }

    /// Fails if a setting is out of its range.
    pub(super) fn check(&self) -> Result<()> {
        let times = [self.latency, self.per_write, self.fence, self.spine_latency];
        let problem = if times.iter().any(|&time| time > MAX_TIME) {
            "a fabric's times must be at most 10s"
        } else if !(self.bandwidth >= MIN_BANDWIDTH && self.uplink >= MIN_BANDWIDTH) {
            "a fabric's bandwidths must be at least 100B/s"
        } else if !(4..=MAX_PACKET).contains(&self.packet) || self.header > MAX_PACKET {
            "a packet must hold from 4 B to 1 GiB, and its header at most 1 GiB"
        } else if self.topology == Topology::Tiers(0) {
            "a leaf must have at least 1 rank"
        } else {
            return Ok(());
        };
        Err(Error::usage(problem))
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let wrong = |form: &str| Error::usage(format!("{key} takes {form}, not {value:?}"));
        let time = || {
            let nanoseconds = quantity(value, TIMES).filter(|&time| time == 0.0 || time >= 0.5);
            let time = nanoseconds.map(|time| Duration::from_nanos(time.round() as u64));
            time.ok_or_else(|| wrong("whole nanoseconds with a unit, such as 700ns or 1.5us"))
        };
        let rate = || {
            let unlimited = (value == "unlimited").then_some(f64::INFINITY);
            let rate = unlimited.or(rate(value));
            rate.ok_or_else(|| wrong("a rate such as 50GB/s or 400Gb/s, or unlimited"))
        };
        let size = || {
            let bytes = quantity(value, SIZES).filter(|bytes| bytes.fract() == 0.0);
            bytes.map(|bytes| bytes as usize).ok_or_else(|| wrong("a size such as 256 or 4K"))
        };
        match key {
            "latency" => self.latency = time()?,
            "bandwidth" => self.bandwidth = rate()?,
            "packet" => self.packet = size()?,
            "header" => self.header = size()?,
            "per-write" => self.per_write = time()?,
            "fence" => self.fence = time()?,
            "topology" => {
                self.topology = topology(value).ok_or_else(|| wrong("mesh, switch or tiers:N"))?;
            }
            "spine-latency" => self.spine_latency = time()?,
            "uplink" => self.uplink = rate()?,
            "atomic" => {
                let guarantees = Guarantees::try_new(size()?, self.guarantees.order());
                self.guarantees =
                    guarantees.map_err(|_| wrong("1, or a power of two from 4 to 512"))?;
            }
            "order" => {
                let mut orders = Order::ALL.into_iter();
                let order = orders.find(|order| order.name().eq_ignore_ascii_case(value));
                let order = order.ok_or_else(|| wrong("ordered, fenced or none"))?;
                self.guarantees = Guarantees::new(self.guarantees.atomic(), order);
            }
            _ => {
                let keys = KEYS.join(", ");
                return Err(Error::usage(format!("no key is named {key:?}; choose from {keys}")));
            }
        }
        Ok(())
    }

    /// The value of `key` as [`FabricSpec::set`] takes it, unless it has no effect on this topology.
    fn get(&self, key: &str) -> Option<String> {
        let time = |time: Duration| with_unit(time.as_nanos() as f64, TIMES);
        let rate =
            |rate: f64| if rate.is_finite() { with_unit(rate, RATES) } else { "unlimited".into() };
        Some(match (key, self.topology) {
            ("latency", _) => time(self.latency),
            ("bandwidth", _) => rate(self.bandwidth),
            ("packet", _) => self.packet.to_string(),
            ("header", _) => self.header.to_string(),
            ("per-write", _) => time(self.per_write),
            ("fence", _) => time(self.fence),
            ("topology", Topology::Mesh) => "mesh".into(),
            ("topology", Topology::Switch) => "switch".into(),
            ("topology", Topology::Tiers(leaf)) => format!("tiers:{leaf}"),
            ("spine-latency", Topology::Tiers(_)) => time(self.spine_latency),
            ("uplink", Topology::Tiers(_)) => rate(self.uplink),
            ("atomic", _) => self.guarantees.atomic().to_string(),
            ("order", _) => self.guarantees.order().to_string(),
            _ => return None,
        })
    }
}

/// Splits text into its leading decimal number and its unit.
fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

/// A number with one of `units`, in any case. Zero needs no unit.
fn quantity(text: &str, units: Units) -> Option<f64> {
    let (number, unit) = number_and_unit(text)?;
    let found = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
    found.map(|(_, worth)| number * worth).or((number == 0.0 && unit.is_empty()).then_some(0.0))
}

/// Bytes a second. Only `Gb/s` and its like, in just that case, are bits.
fn rate(text: &str) -> Option<f64> {
    let (number, unit) = number_and_unit(text)?;
    let bits = BIT_RATES.iter().find(|(name, _)| *name == unit);
    bits.map(|(_, worth)| number * worth).or(quantity(text, RATES))
}

/// `value` in the largest of `units` that it has a whole one of.
fn with_unit(value: f64, units: Units) -> String {
    let (name, worth) = units.iter().rfind(|(_, worth)| value >= *worth).unwrap_or(&units[0]);
    format!("{}{name}", value / worth)
}

fn topology(text: &str) -> Option<Topology> {
    match text.to_ascii_lowercase().as_str() {
        "mesh" => Some(Topology::Mesh),
        "switch" => Some(Topology::Switch),
        other => other.strip_prefix("tiers:")?.parse().ok().map(Topology::Tiers),
    }
}

fn preset(name: &str) -> Result<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names = PRESETS.iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ");
        let keys = KEYS.join(", ");
        Error::usage(format!(
            "no preset is named {name:?}; choose from {names}, or give KEY=VALUE for {keys}"
        ))
    })
}

impl FromStr for FabricSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut spec = Self::default();
        let mut items = text.split(',').map(str::trim).peekable();
        spec.preset = items.next_if(|item| !item.contains('=')).map(preset).transpose()?;
        let preset = spec.preset.into_iter().flat_map(|preset| [preset.sourced, preset.guessed]);
        let mut has_order = false;
        let names_spine =
            items.clone().any(|item| item.starts_with("spine") || item.starts_with("uplink"));
        for item in preset.flat_map(|pairs| pairs.split(',')).chain(items) {
            let (key, value) = item.split_once('=').ok_or_else(|| {
                Error::usage(format!("expected KEY=VALUE, not {item:?}; a preset goes first"))
            })?;
            let key = key.trim().to_ascii_lowercase().replace('_', "-");
            spec.set(&key, value.trim())?;
            has_order |= key == "order";
        }
        if !has_order && !spec.fence.is_zero() {
            spec.set("order", "fenced")?;
        }
        if names_spine && !matches!(spec.topology, Topology::Tiers(_)) {
            return Err(Error::usage("spine-latency and uplink need topology=tiers:N"));
        }
        spec.check().map(|()| spec)
    }
}

impl fmt::Display for FabricSpec {
    /// Writes every setting, in the form that parses.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = KEYS.iter().filter_map(|key| Some(format!("{key}={}", self.get(key)?)));
        let name = self.preset.map(|preset| preset.name.to_owned());
        f.write_str(&name.into_iter().chain(pairs).collect::<Vec<_>>().join(","))
    }
}
