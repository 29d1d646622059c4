//! The JSON forms of the core's types.

use crate::json::{Done, object};
use dataflag_core::link::Status;
use dataflag_core::{Fault, group};
use serde::{Serialize, Serializer};
use std::fmt::Display;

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

pub(super) fn status<S: Serializer>(status: &Status, serializer: S) -> Done<S> {
    object!(serializer,
        session: status.session,
        sent: status.sender.count,
        consumed: status.receiver.count,
        heartbeat: status.sender.heartbeat.wrapping_add(status.receiver.heartbeat),
        waits_for_credit: status.sender.waiting,
        waits_for_message: status.receiver.waiting,
        control_block: !status.inferred,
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
