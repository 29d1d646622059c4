//! What the JSON forms of all reports share.

use dataflag_core::{link::Layout, window::Guarantees};
use serde::Serializer;

pub(crate) type Done<S> = Result<<S as Serializer>::Ok, <S as Serializer>::Error>;

/// Serializes an object with these keys and values.
macro_rules! object {
    ($serializer:ident, $($key:ident: $value:expr),+ $(,)?) => {{
        use serde::ser::SerializeStruct;
        let mut fields = $serializer.serialize_struct("", [$(stringify!($key)),+].len())?;
        $(fields.serialize_field(stringify!($key), &$value)?;)+
        fields.end()
    }};
}
pub(crate) use object;

pub(crate) fn guarantees<S: Serializer>(guarantees: &Guarantees, serializer: S) -> Done<S> {
    object!(serializer, atomic: guarantees.atomic(), order: guarantees.order().name())
}

pub(crate) fn layout<S: Serializer>(layout: &Layout, serializer: S) -> Done<S> {
    object!(serializer,
        protocol: layout.protocol.to_string(),
        slots: layout.slots,
        slot_size: layout.slot_size,
        inbox_size: layout.inbox_size(),
        cache_line: layout.cache_line,
        epoch_bits: layout.epoch_bits,
        start_epoch: layout.start_epoch,
    )
}
