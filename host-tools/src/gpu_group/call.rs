//! The word in which a rank of a GPU group states its call.

use dataflag_core::group::{Reduction, Type};
use dataflag_core::wire::gpu::*;
use std::fmt;

/// `detail::Call` of `dataflag.cuh`. Any word displays as something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Call(pub u64);

impl Call {
    /// The most elements that a call can state.
    pub(crate) const MAX_COUNT: u64 = u64::MAX >> CALL_COUNT_SHIFT;

    /// `detail` is the reduction or the root, and `refused` counts the rank's refused calls.
    pub(crate) fn new(
        op: u8,
        element: Type,
        detail: u8,
        path: u8,
        refused: u8,
        count: u64,
    ) -> Self {
        let fields = [
            (op, 0),
            (element as u8, CALL_TYPE_SHIFT),
            (detail, CALL_DETAIL_SHIFT),
            (path, CALL_PATH_SHIFT),
            (refused, CALL_REFUSED_SHIFT),
        ];
        let add = |word, (value, shift): (u8, u32)| word | u64::from(value) << shift;
        Self(fields.into_iter().fold(count << CALL_COUNT_SHIFT, add))
    }

    fn nibble(self, shift: u32) -> u8 {
        (self.0 >> shift) as u8 & 15
    }

    pub(super) fn refused(self) -> u8 {
        (self.0 >> CALL_REFUSED_SHIFT) as u8
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.0 >> CALL_COUNT_SHIFT;
        let detail = usize::from(self.nibble(CALL_DETAIL_SHIFT));
        let element = Type::ALL.get(usize::from(self.nibble(CALL_TYPE_SHIFT)));
        let data = format!("{count} {}", element.map_or("unknown", |element| element.name()));
        let reduction = Reduction::ALL.get(detail).map_or("unknown", |reduction| reduction.name());
        match self.nibble(0) {
            OP_BARRIER => write!(f, "barrier"),
            OP_ALL_REDUCE => write!(f, "all_reduce ({reduction}) of {data}"),
            OP_ALL_GATHER => write!(f, "all_gather of {data}"),
            OP_REDUCE_SCATTER => write!(f, "reduce_scatter ({reduction}) of {data}"),
            OP_ALLTOALL => write!(f, "alltoall of {data}"),
            OP_BROADCAST => write!(f, "broadcast of {data} from rank {detail}"),
            OP_DISPATCH => write!(f, "dispatch of rows of {count} B"),
            OP_COMBINE => write!(f, "combine of rows of {data}"),
            _ => write!(f, "an unknown call"),
        }?;
        let in_kernel = self.nibble(CALL_PATH_SHIFT) & PATH_ONE_CHANNEL != 0;
        if in_kernel { f.write_str(" in a user's kernel") } else { Ok(()) }
    }
}
