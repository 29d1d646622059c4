//! Reductions on bytes, so that the algorithms are compiled once for all types.

use super::element::sealed::{Arithmetic, Widen};
use super::{Element, Reduction};
use crate::{simd, word};

/// One reduction of one type.
///
/// A *partial result* is a reduction of some ranks' elements. It has their type, unless the reducer
/// is [widened](Reducer::widened).
#[derive(Clone, Copy, Debug)]
pub(super) struct Reducer {
    pub reduction: Reduction,
    wide: bool,
    kernels: &'static Kernels,
}

/// Sets the first argument to the third, reduced with the second or else with what the first holds.
type Fold = fn(Reduction, &mut [u8], Option<&[u8]>, &[u8]);

/// The loops of one type.
#[derive(Debug)]
struct Kernels {
    size: usize,
    fold: Fold,
    divide: fn(&mut [u8], u16),
    wide: Option<Wide>,
}

/// The loops that sum one type in a wider one.
#[derive(Debug)]
pub struct Wide {
    size: usize,
    /// Whether a plain sum gains from it. That of integers does not, since it wraps alike.
    for_sums: bool,
    widen: fn(&mut [u8], &[u8]),
    add_elements: Fold,
    add_partials: Fold,
    narrow: fn(&mut [u8], &[u8], u16),
}

impl Wide {
    pub(super) const fn of<T: Arithmetic + Widen<A>, A: Arithmetic>(for_sums: bool) -> Self {
        Self {
            size: size_of::<A>(),
            for_sums,
            widen: |out, elements| convert(out, elements, T::widen),
            add_elements: |_, out, own, theirs| {
                let add = |sum: A, theirs: T| sum.sum(theirs.widen());
                simd::widest(
                    #[inline(always)]
                    || each(out, own, theirs, T::widen, add),
                );
            },
            add_partials: |_, out, own, theirs| {
                simd::widest(
                    #[inline(always)]
                    || each(out, own, theirs, T::widen, A::sum),
                );
            },
            narrow: |out, sums, divisor| match divisor {
                1 => convert(out, sums, T::narrow),
                _ => convert(out, sums, |sum: A| T::narrow(sum.divide(divisor))),
            },
        }
    }
}

impl Reducer {
    #[inline]
    pub(super) fn new<T: Element>(reduction: Reduction) -> Self {
        let kernels = const {
            &Kernels { size: size_of::<T>(), fold: fold::<T>, divide: divide::<T>, wide: T::WIDE }
        };
        Self { reduction, wide: false, kernels }
    }

    /// The same reduction with partial results of a wider type, where on so many `ranks` that keeps
    /// a half-precision sum from rounding more than once, or an average from overflowing.
    #[inline]
    pub(super) fn widened(self, ranks: usize) -> Self {
        let wide = self.kernels.wide.as_ref().is_some_and(|wide| match self.reduction {
            Reduction::Sum => wide.for_sums && ranks > 2,
            Reduction::Avg => ranks > 1,
            _ => false,
        });
        Self { wide, ..self }
    }

    #[inline]
    pub(super) fn is_wide(&self) -> bool {
        self.wide
    }

    #[inline(always)]
    fn wide(&self) -> Option<&'static Wide> {
        if self.wide { self.kernels.wide.as_ref() } else { None }
    }

    /// The bytes of a partial result.
    #[inline]
    pub(super) fn partial_size(&self) -> usize {
        self.wide().map_or(self.kernels.size, |wide| wide.size)
    }

    /// Makes partial results of one rank's `elements`.
    #[inline]
    pub(super) fn load(&self, out: &mut [u8], elements: &[u8]) {
        self.wide().map_or(word::copy as fn(&mut [u8], &[u8]), |wide| wide.widen)(out, elements);
    }

    /// Sets the partial results `out` to the elements `theirs`, reduced with the elements `own` or
    /// else with what `out` holds.
    #[inline(always)]
    pub(super) fn fold(&self, out: &mut [u8], own: Option<&[u8]>, theirs: &[u8]) {
        let fold = self.wide().map_or(self.kernels.fold, |wide| wide.add_elements);
        fold(self.reduction, out, own, theirs);
    }

    /// Like [`Reducer::fold`], where `theirs` are partial results.
    #[inline]
    pub(super) fn fold_partials(&self, out: &mut [u8], own: Option<&[u8]>, theirs: &[u8]) {
        let fold = self.wide().map_or(self.kernels.fold, |wide| wide.add_partials);
        fold(self.reduction, out, own, theirs);
    }

    /// Turns a reduction of all `ranks` into the result. It lies in `partials`, or else in `out`.
    #[inline(always)]
    pub(super) fn finish(&self, out: &mut [u8], partials: Option<&[u8]>, ranks: usize) {
        let divisor = if self.reduction == Reduction::Avg { ranks as u16 } else { 1 };
        match (partials, self.wide()) {
            (Some(partials), Some(wide)) => return (wide.narrow)(out, partials, divisor),
            (Some(partials), None) => word::copy(out, partials),
            (None, _) => {}
        }
        if divisor != 1 {
            (self.kernels.divide)(out, divisor);
        }
    }
}

/// The loop of a [`Fold`]: `out` holds `A`s, `own` holds `T`s, and `theirs` holds `U`s.
#[inline(always)]
fn each<T: Arithmetic, U: Arithmetic, A: Arithmetic>(
    out: &mut [u8],
    own: Option<&[u8]>,
    theirs: &[u8],
    widen: impl Fn(T) -> A,
    reduce: impl Fn(A, U) -> A,
) {
    let pairs = out.chunks_exact_mut(size_of::<A>()).zip(theirs.chunks_exact(size_of::<U>()));
    if let Some(own) = own {
        for ((out, theirs), own) in pairs.zip(own.chunks_exact(size_of::<T>())) {
            reduce(widen(T::load(own)), U::load(theirs)).store(out);
        }
    } else {
        for (out, theirs) in pairs {
            reduce(A::load(out), U::load(theirs)).store(out);
        }
    }
}

fn fold<T: Arithmetic>(reduction: Reduction, out: &mut [u8], own: Option<&[u8]>, theirs: &[u8]) {
    let same = core::convert::identity::<T>;
    simd::widest(
        #[inline(always)]
        || match reduction {
            Reduction::Sum | Reduction::Avg => each(out, own, theirs, same, T::sum),
            Reduction::Prod => each(out, own, theirs, same, T::prod),
            Reduction::Max => each(out, own, theirs, same, T::greatest),
            Reduction::Min => each(out, own, theirs, same, T::least),
        },
    );
}

fn divide<T: Arithmetic>(out: &mut [u8], divisor: u16) {
    simd::widest(
        #[inline(always)]
        || {
            for out in out.chunks_exact_mut(size_of::<T>()) {
                T::load(out).divide(divisor).store(out);
            }
        },
    );
}

/// Fills `out` with what `map` makes of each of `from`.
fn convert<T: Arithmetic, U: Arithmetic>(out: &mut [u8], from: &[u8], map: impl Fn(T) -> U) {
    simd::widest(
        #[inline(always)]
        || {
            for (out, from) in
                out.chunks_exact_mut(size_of::<U>()).zip(from.chunks_exact(size_of::<T>()))
            {
                map(T::load(from)).store(out);
            }
        },
    );
}
