//! What the JSON forms of all reports share.

use dataflag_core::window::Guarantees;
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
