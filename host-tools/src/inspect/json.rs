//! The JSON forms of the core's types.

use dataflag_core::link::{Layout, Status};
use dataflag_core::{Fault, group, window::Guarantees};
use serde::ser::{Serialize, SerializeStruct, Serializer};
use std::fmt::Display;

type Done<S> = Result<<S as Serializer>::Ok, <S as Serializer>::Error>;

macro_rules! object {
    ($serializer:ident, $($key:ident: $value:expr),+ $(,)?) => {{
        let mut fields = $serializer.serialize_struct("", [$(stringify!($key)),+].len())?;
        $(fields.serialize_field(stringify!($key), &$value)?;)+
        fields.end()
    }};
}

pub(super) fn text<S: Serializer>(value: &impl Display, serializer: S) -> Done<S> {
    serializer.collect_str(value)
}

pub(super) fn optional_text<S: Serializer>(value: &Option<impl Display>, serializer: S) -> Done<S> {
    value.as_ref().map(ToString::to_string).serialize(serializer)
}

pub(super) fn fault<S: Serializer>(fault: &Option<Fault>, serializer: S) -> Done<S> {
    let code = match *fault {
        Some(Fault::Aborted(code) | Fault::PeerAborted(code)) => Some(code),
        _ => None,
    };
    object!(serializer, fault: fault.map(Fault::name), abort_code: code)
}

pub(super) fn layout<S: Serializer>(layout: &Layout, serializer: S) -> Done<S> {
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

pub(super) fn guarantees<S: Serializer>(guarantees: &Guarantees, serializer: S) -> Done<S> {
    object!(serializer, atomic: guarantees.atomic(), order: guarantees.order().name())
}

pub(super) fn status<S: Serializer>(status: &Status, serializer: S) -> Done<S> {
    object!(serializer,
        session: status.session,
        sent: status.sender.count,
        consumed: status.receiver.count,
        heartbeat: status.sender.heartbeat.wrapping_add(status.receiver.heartbeat),
        waits_for_credit: status.sender.waiting,
        waits_for_message: status.receiver.waiting,
    )
}

pub(super) fn group_layout<S: Serializer>(layout: &group::Layout, serializer: S) -> Done<S> {
    object!(serializer,
        ranks: layout.ranks,
        protocol: layout.link.protocol.to_string(),
        slots: layout.link.slots,
        slot_size: layout.link.slot_size,
        inbox_size: layout.inbox_size(),
    )
}

pub(super) fn rank<S: Serializer>(status: &group::Status, serializer: S) -> Done<S> {
    object!(serializer,
        rank: status.header.rank,
        state: status.state.to_string(),
        operation: status.call.map(|call| call.number()),
        call: status.call.map(|call| call.to_string()),
        awaits: status.awaited,
    )
}
