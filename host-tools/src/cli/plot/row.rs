//! One measurement in a file of results.

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor, value::MapAccessDeserializer};
use std::fmt;

/// The most rows of a file: the longest sweep, for each line that a plot can have.
pub(super) const MAX_ROWS: usize = 240_000;

/// What stands for the protocol in the results of nccl-tests.
pub(super) const NCCL: &str = "NCCL";

/// One measurement, with the keys of `bench`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Row {
    pub op: String,
    pub protocol: String,
    pub algo: String,
    pub ranks: Option<u64>,
    #[serde(rename = "type")]
    pub element: String,
    pub redop: String,
    pub root: Number,
    pub size: Number,
    pub time_us: Number,
    pub algbw: Number,
    pub modelled: bool,
    /// What `bench ablation` saves against its baseline.
    pub saved_us: Number,
    pub saved_percent: Number,
    /// Where nccl-tests has the time.
    pub out_of_place: Option<NcclTime>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct NcclTime {
    pub time: Number,
    pub alg_bw: Number,
}

/// A number that may be missing. nccl-tests writes some as strings, such as `"nan"` and `"    -1"`.
#[derive(Clone, Copy, Default)]
pub(super) struct Number(pub Option<f64>);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(Self(None))
    }
}

impl<'de> Visitor<'de> for Number {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self(Some(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self(Some(value as f64)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self(Some(value as f64)))
    }

    /// How a float comes once any crate has turned on serde_json's `arbitrary_precision`.
    fn visit_map<A: MapAccess<'de>>(self, digits: A) -> Result<Self, A::Error> {
        Ok(Self(serde_json::Number::deserialize(MapAccessDeserializer::new(digits))?.as_f64()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Ok(Self(value.trim().parse().ok()))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self(None))
    }
}
