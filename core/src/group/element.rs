//! The types that collectives carry, and the arithmetic that reduces them.
//!
//! Every reduction is exactly commutative, NaNs and signed zeros included, so only the order in
//! which ranks are folded in can change a result.

#![allow(unsafe_code)]

use super::reducer::Wide;
use crate::simd;
use core::ops::{Add, Mul};

named! {
    /// An element's type.
    Type {
        /// `i8`.
        I8 = "int8" | "i8",
        /// `u8`, and opaque bytes.
        U8 = "uint8" | "u8",
        /// `i32`.
        I32 = "int32" | "i32",
        /// `u32`.
        U32 = "uint32" | "u32",
        /// `i64`.
        I64 = "int64" | "i64",
        /// `u64`.
        U64 = "uint64" | "u64",
        /// `f16`, with the feature `half`.
        F16 = "half" | "f16" | "float16",
        /// `f32`.
        F32 = "float" | "f32" | "float32",
        /// `f64`.
        F64 = "double" | "f64" | "float64",
        /// `bf16`, with the feature `half`.
        Bf16 = "bfloat16" | "bf16",
    }
}

impl Type {
    /// An element's bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

named! {
    /// How the ranks' elements become one. Integers wrap, and floats round after each step, except
    /// where the [`Algorithm`](super::Algorithm) keeps a sum in a wider type.
    Reduction {
        /// The sum.
        Sum = "sum",
        /// The product.
        Prod = "prod",
        /// The greatest. A NaN wins, and 0 is greater than −0.
        Max = "max",
        /// The least. A NaN wins, and −0 is less than 0.
        Min = "min",
        /// The sum, divided by the number of ranks. Integers round towards zero.
        Avg = "avg",
    }
}

/// A number that collectives can carry and reduce.
pub trait Element: Copy + Default + PartialEq + Send + Sync + 'static + sealed::Arithmetic {
    /// Its type, as a value.
    const TYPE: Type;
}

/// An element that experts' outputs can be weighted and summed in.
pub trait Float: Element + sealed::Widen<Self::Sum> {
    /// What the sum is kept in until it is rounded, once: `f64` for `f64`, and otherwise `f32`.
    type Sum: Element + From<f32> + Add<Output = Self::Sum> + Mul<Output = Self::Sum>;
}

pub(super) mod sealed {
    pub trait Arithmetic: Sized {
        /// How to sum it in a wider type, if there is one for it.
        const WIDE: Option<super::Wide>;

        fn load(bytes: &[u8]) -> Self;
        fn store(self, bytes: &mut [u8]);
        fn sum(self, other: Self) -> Self;
        fn prod(self, other: Self) -> Self;
        fn least(self, other: Self) -> Self;
        fn greatest(self, other: Self) -> Self;
        fn divide(self, ranks: u16) -> Self;
    }

    pub trait Widen<Wide> {
        fn widen(self) -> Wide;
        /// Rounds to the nearest, and makes all NaNs one.
        fn narrow(wide: Wide) -> Self;
    }
}
use sealed::{Arithmetic, Widen};

macro_rules! elements {
    ($($type:ty = $name:ident),+) => {$(
        impl Element for $type {
            const TYPE: Type = Type::$name;
        }
    )+};
}
elements!(i8 = I8, u8 = U8, i32 = I32, u32 = U32, i64 = I64, u64 = U64, f32 = F32, f64 = F64);

macro_rules! arithmetic {
    ($type:ty, $wide:expr, { $($arithmetic:item)* }) => {
        impl Arithmetic for $type {
            const WIDE: Option<Wide> = $wide;

            #[inline(always)]
            fn load(bytes: &[u8]) -> Self {
                bytes.first_chunk().map_or(Self::default(), |bytes| Self::from_ne_bytes(*bytes))
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8]) {
                if let Some(bytes) = bytes.first_chunk_mut() {
                    *bytes = self.to_ne_bytes();
                }
            }

            $(#[inline(always)] $arithmetic)*
        }
    };
}

macro_rules! integers {
    ($($type:ty: $wide:ty),+) => {$(
        impl Widen<$wide> for $type {
            #[inline(always)]
            fn widen(self) -> $wide {
                self.into()
            }

            #[inline(always)]
            fn narrow(wide: $wide) -> Self {
                wide as Self
            }
        }

        arithmetic!($type, Some(Wide::of::<$type, $wide>(false)), {
            fn sum(self, other: Self) -> Self { self.wrapping_add(other) }
            fn prod(self, other: Self) -> Self { self.wrapping_mul(other) }
            fn least(self, other: Self) -> Self { self.min(other) }
            fn greatest(self, other: Self) -> Self { self.max(other) }
            fn divide(self, ranks: u16) -> Self {
                match Self::try_from(ranks.max(1)) {
                    Ok(ranks) => self / ranks,
                    Err(_) => Self::narrow(self.widen() / <$wide>::from(ranks)),
                }
            }
        });
    )+};
}
// Each wide type holds the sum of 256 ranks' extremes. `i128` itself is never an element.
integers!(i8: i32, u8: i32, i32: i64, u32: i64, i64: i128, u64: i128, i128: i128);

macro_rules! floats {
    ($($type:ty: $wide:ty = $kernels:expr),+) => {$(
        impl Float for $type {
            type Sum = $wide;
        }

        arithmetic!($type, $kernels, {
            fn sum(self, other: Self) -> Self { Self::narrow(self.widen() + other.widen()) }
            fn prod(self, other: Self) -> Self { Self::narrow(self.widen() * other.widen()) }
            fn least(self, other: Self) -> Self {
                let (a, b) = (self.widen(), other.widen());
                // Equal values differ in their sign at most, and a NaN's bits stay a NaN's.
                let tie = <$wide>::from_bits(a.to_bits() | b.to_bits());
                Self::narrow(if a < b { a } else if b < a { b } else { tie })
            }
            fn greatest(self, other: Self) -> Self {
                let (a, b) = (self.widen(), other.widen());
                let tie = -<$wide>::from_bits((-a).to_bits() | (-b).to_bits());
                Self::narrow(if a > b { a } else if b > a { b } else { tie })
            }
            fn divide(self, ranks: u16) -> Self {
                Self::narrow(self.widen() / <$wide>::from(ranks))
            }
        });
    )+};
}
floats!(f32: f32 = None, f64: f64 = None);

macro_rules! native {
    ($($type:ty: $nan:literal),+) => {$(
        impl Widen<$type> for $type {
            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            #[inline(always)]
            fn narrow(wide: Self) -> Self {
                Self::from_bits(if wide.is_nan() { $nan } else { wide.to_bits() })
            }
        }
    )+};
}
native!(f32: 0x7FC0_0000, f64: 0x7FF8_0000_0000_0000);

#[cfg(feature = "half")]
mod halves;

/// The bytes of `elements`.
#[inline(always)]
pub fn bytes<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: `Element` is sealed, and none of its types has padding.
    unsafe { core::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

/// The bytes of `elements`, to write.
#[inline(always)]
pub fn bytes_mut<T: Element>(elements: &mut [T]) -> &mut [u8] {
    // SAFETY: as in `bytes`, and any bytes are a value of each of those types.
    unsafe { core::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) }
}

/// Adds `weight` times each element of `row` to `sums`.
pub fn accumulate<T: Float>(sums: &mut [T::Sum], weight: f32, row: &[u8]) {
    simd::widest(
        #[inline(always)]
        || {
            for (sum, element) in sums.iter_mut().zip(row.chunks_exact(size_of::<T>())) {
                *sum = *sum + T::load(element).widen() * weight.into();
            }
        },
    );
}

/// Rounds `sums` into `out`, and leaves zeros in their place.
pub fn round<T: Float>(sums: &mut [T::Sum], out: &mut [T]) {
    simd::widest(
        #[inline(always)]
        || {
            for (sum, out) in sums.iter_mut().zip(out) {
                *out = T::narrow(core::mem::take(sum));
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_commute_bit_for_bit() {
        let nans = [0x7FC0_0001, 0xFFC1_0000, 0x7F80_0001].map(f32::from_bits);
        let values = [0.0, -0.0, 1.5, -2.0, f32::INFINITY, f32::NEG_INFINITY];
        for a in values.into_iter().chain(nans) {
            for b in values.into_iter().chain(nans) {
                for op in [Arithmetic::sum, Arithmetic::prod, f32::least, f32::greatest] {
                    assert_eq!(op(a, b).to_bits(), op(b, a).to_bits(), "{a} and {b}");
                    assert!(op(a, b).is_nan() || !(a.is_nan() || b.is_nan()));
                }
            }
        }
        assert!(0.0f32.least(-0.0).is_sign_negative() && 0.0f32.greatest(-0.0).is_sign_positive());
    }
}
