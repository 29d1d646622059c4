//! Sizes, times and names, as users write them.

use dataflag::{Side, WaitMode, sim::Mishap, window::Order};
use std::time::Duration;

/// Splits text into its leading decimal number and its unit, in lower case.
fn number_and_unit(text: &str) -> (&str, String) {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    (&text[..end], text[end..].trim_start().to_ascii_lowercase())
}

/// A size such as `4096`, `4K`, `4KiB`, `1.5M` or `0x1000`. Units are powers of 1024.
pub(crate) fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let unknown = || "expected a size such as 4096, 4K, 1.5M or 0x1000".to_owned();
    let (number, unit) = number_and_unit(text);
    let bytes = match (number, unit.strip_prefix('x')) {
        ("0", Some(hex)) if !hex.starts_with('+') => {
            u128::from_str_radix(&hex.replace('_', ""), 16).map_err(|_| unknown())?
        }
        _ => {
            let shift = match unit.as_str() {
                "" | "b" => 0,
                "k" | "kb" | "kib" => 10,
                "m" | "mb" | "mib" => 20,
                "g" | "gb" | "gib" => 30,
                _ => return Err(unknown()),
            };
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| unknown())?;
            let scale = 10u128.checked_pow(fraction.len() as u32).ok_or_else(unknown)?;
            let scaled = digits.checked_mul(1 << shift).ok_or("too large")?;
            if scaled % scale != 0 {
                return Err("not a whole number".into());
            }
            scaled / scale
        }
    };
    u64::try_from(bytes).ok().and_then(|bytes| bytes.try_into().ok()).ok_or("too large".into())
}

/// A count of at least 1, written like a [`size`].
pub(crate) fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    match size::<u64>(text) {
        Ok(0) => Err("must be at least 1".into()),
        Ok(_) => size(text),
        Err(_) => Err("expected a whole number".into()),
    }
}

/// A time such as `500ms` or `2s`. A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let unknown = || "expected a time such as 500ms or 2s".to_owned();
    let (number, unit) = number_and_unit(text);
    let seconds = match unit.as_str() {
        "us" | "µs" => 1e-6,
        "ms" => 1e-3,
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => return Err(unknown()),
    };
    let number: f64 = number.parse().map_err(|_| unknown())?;
    Duration::try_from_secs_f64(number * seconds).map_err(|_| "too long".into())
}

/// Whether two names are the same, but for case, `-` and `_`.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    let letters = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    letters(a) == letters(b)
}

/// The choice that `text` names.
pub(crate) fn name<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| same_name(name, text));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("choose from {}", names.join(", "))
    })
}

pub(crate) fn order(text: &str) -> Result<Order, String> {
    name(text, &Order::ALL.map(|order| (order.name(), order)))
}

/// The mishaps that a user can inject, by name.
pub(crate) const MISHAPS: [(&str, Mishap); 2] =
    [("lost-write", Mishap::LostWrite), ("flipped-bit", Mishap::FlippedBit)];

pub(crate) fn mishap(text: &str) -> Result<Mishap, String> {
    name(text, &MISHAPS)
}

pub(crate) fn side(text: &str) -> Result<Side, String> {
    name(text, &[("a", Side::A), ("b", Side::B)])
}

pub(crate) fn wait_policy(text: &str) -> Result<WaitMode, String> {
    use WaitMode::{Auto, Sleep, Spin};
    name(text, &[("auto", Auto), ("spin", Spin), ("sleep", Sleep)])
}

/// The size of an atomic write.
pub(crate) fn atomic(text: &str) -> Result<usize, String> {
    let guarantees = dataflag::window::Guarantees::try_new(size(text)?, Order::None);
    guarantees.map(|valid| valid.atomic()).map_err(|invalid| invalid.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for text in ["4096", "4K", "4k", "4KiB", "4 kb", "0x1000", "0X1_000", "4096B", "4.0k"] {
            assert_eq!(size::<usize>(text), Ok(4096), "{text}");
        }
        assert_eq!(size::<u64>("1.5M"), Ok(3 << 19));
        for text in
            ["", "K", "-1", "1.5", "4X", "0x", "1..5M", "1e3", "99999999999999999999G", "4ķ"]
        {
            assert!(size::<u64>(text).is_err(), "{text}");
        }
        assert_eq!(size::<u32>("4G"), Err("too large".into()));
    }

    #[test]
    fn times() {
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        assert_eq!(duration("2"), duration("2S"));
        assert!(
            ["", "ms", "-1", "1x", "nan", &"9".repeat(400)]
                .iter()
                .all(|text| duration(text).is_err())
        );
    }
}
