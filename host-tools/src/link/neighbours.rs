//! Keeping a new link off the others in the same file or device.

use crate::window::{HostWindow, Occupant};
use crate::{Error, Result, Side};

/// Fails if the first `len` bytes of any of `windows` overlap another of them, or a link or group
/// that starts elsewhere. Firmware takes no lock, so one that looks idle counts too.
pub(super) fn check<W: HostWindow>(windows: &[&W], len: usize) -> Result<()> {
    let len = len as u64;
    for (index, window) in windows.iter().enumerate() {
        let backing = window.backing();
        let name =
            backing.as_ref().map_or("the window".into(), |file| file.path().display().to_string());
        let other = windows.get(1 - index).and_then(|other| other.backing());
        let to_other = backing.zip(other).and_then(|(own, other)| own.distance_to(&other));
        if let Some(apart) = to_other.map(i64::unsigned_abs).filter(|&apart| apart < len) {
            return Err(Error::usage(format!(
                "the two inboxes overlap in {name}: they are {apart} B apart, and each has {len} B"
            )));
        }

        let survey = window.survey()?;
        let start = survey.start;
        let is_other_inbox = |found: &Occupant| {
            to_other.and_then(|distance| start.checked_add_signed(distance)) == Some(found.offset)
        };
        if let Some(earlier) = survey.reaching_in()?.filter(|found| !is_other_inbox(found)) {
            let free = earlier.offset + earlier.size;
            return Err(overlap(&name, &earlier, format!("start at {free:#x} or later")));
        }

        let within = survey.within(len)?;
        let is_own = |found: &Occupant| found.offset == start || is_other_inbox(found);
        // A format that was cut short, or one by firmware, may leave side b's old header behind.
        let may_have_remnant =
            windows.len() == 1 && within.first().is_none_or(|it| !is_inbox_b(it, start));
        let is_remnant =
            |found: &Occupant| may_have_remnant && is_inbox_b(found, start + found.size);
        if let Some(later) = within.iter().find(|found| !is_own(found) && !is_remnant(found)) {
            let room = later.offset - start;
            let cure =
                format!("{len} B are needed and {room} B are free, so use fewer or smaller slots");
            return Err(overlap(&name, later, cure));
        }
    }
    Ok(())
}

fn is_inbox_b(found: &Occupant, offset: u64) -> bool {
    found.offset == offset && found.lone_side() == Some(Side::B)
}

fn overlap(name: &str, neighbour: &Occupant, cure: String) -> Error {
    let offset = neighbour.offset;
    Error::Neighbour {
        offset,
        reason: format!(
            "this would overwrite a neighbour at {offset:#x} of {name} ({neighbour}): {cure}"
        ),
    }
}
