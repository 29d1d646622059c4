//! The 16-bit floats, whose arithmetic is that of `f32`.

use super::{Arithmetic, Element, Float, Type, Wide, Widen};
use half::{bf16, f16};

elements!(f16 = F16, bf16 = Bf16);
floats!(f16: f32 = Some(Wide::of::<f16, f32>(true)), bf16: f32 = Some(Wide::of::<bf16, f32>(true)));

// The `half` crate's own conversions branch, which keeps a loop from being vectorised.
impl Widen<f32> for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let bits = f32::narrow(wide).to_bits();
        Self::from_bits((bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16) as u16)
    }
}

/// An `f32`'s exponent bias less an `f16`'s, in the exponent's place.
const REBIAS: u32 = 112 << 23;
/// The least normal `f16`, as an `f32`'s bits.
const LEAST_NORMAL: u32 = REBIAS + (1 << 23);

impl Widen<f32> for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        let bits = u32::from(self.to_bits());
        let magnitude = (bits & 0x7FFF) << 13;
        let subnormal = f32::from_bits(magnitude + LEAST_NORMAL) - f32::from_bits(LEAST_NORMAL);
        let normal = magnitude + if magnitude >> 23 == 31 { 2 * REBIAS } else { REBIAS };
        let magnitude = if magnitude >> 23 == 0 { subnormal.to_bits() } else { normal };
        f32::from_bits(magnitude | (bits & 0x8000) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let magnitude = wide.abs().to_bits();
        // Adding a half leaves a subnormal's rounded bits at the bottom of the sum.
        let subnormal = (wide.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let normal = (magnitude + 0xFFF + (magnitude >> 13 & 1)).wrapping_sub(REBIAS) >> 13;
        let finite = if magnitude < LEAST_NORMAL { subnormal } else { normal.min(0x7C00) };
        let bits = if wide.is_nan() { 0x7E00 } else { finite | wide.to_bits() >> 16 & 0x8000 };
        Self::from_bits(bits as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_agree_with_the_half_crate() {
        for bits in 0..=u16::MAX {
            let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            assert_eq!(f32::narrow(half.widen()).to_bits(), f32::narrow(half.to_f32()).to_bits());
            // Each value, and the points around the ties on either side of it.
            for step in [-0x8001, -0x8000, -0x1001, -0x1000, -0xFFF, 0, 0x1000, 0x1001, 0x8000] {
                for exact in [half.to_f32(), brain.to_f32()] {
                    let wide = f32::from_bits(exact.to_bits().wrapping_add_signed(step));
                    let same = f32::narrow(wide);
                    assert_eq!(f16::narrow(wide).to_bits(), f16::from_f32(same).to_bits());
                    assert_eq!(bf16::narrow(wide).to_bits(), bf16::from_f32(same).to_bits());
                }
            }
        }
    }
}
