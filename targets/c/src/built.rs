//! The protocols that the build's features ask for.

use dataflag_core::protocol::Among;
use dataflag_core::wire::refusal as bit;

macro_rules! set {
    ($($feature:literal $bit:ident)+) => {
        0 $(| if cfg!(feature = $feature) { bit::$bit } else { 0 })+
    };
}

const SET: u32 = set! {
    "auto" AUTO "ll" LL "line" LINE "ll128" LL128 "tff" TFF "flagged" OTHER_SHAPES
    "checksum" CHECKSUM "checksum-markers" MARKERS "sentinel" SENTINEL "signal" SIGNAL
};

pub(crate) type Built = Among<SET>;

const _: () = assert!(SET & !bit::OTHER_SHAPES != 0, "build with a protocol besides `flagged`");
const _: () = assert!(
    cfg!(any(feature = "device", feature = "coherent")),
    "build with a kind of memory besides `callbacks`"
);
