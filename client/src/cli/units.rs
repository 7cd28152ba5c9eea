//! Figures as people read them. In CSV each is in its base unit.

use std::time::{Duration, UNIX_EPOCH};

use gputopo_proto::v1::{Aspect, Device, DeviceStatus, LinkState, PcieLink, Severity};
use gputopo_shared::text::{self, word};
use gputopo_shared::topology::pcie::{working_generation, working_width};

use super::table::Cell;

pub fn rate(bytes_per_second: Option<u64>) -> Cell {
    bytes_per_second
        .map(|bytes| Cell::with_raw(text::rate(bytes), bytes))
        .into()
}

pub fn memory(bytes: Option<u64>) -> Cell {
    bytes
        .map(|bytes| {
            Cell::with_raw(
                format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
                bytes,
            )
        })
        .into()
}

pub fn measured<T: Into<f64> + ToString + Copy>(value: Option<T>, unit: &str) -> Cell {
    value
        .map(|value| Cell::with_raw(format!("{:.0}{unit}", value.into()), value))
        .into()
}

/// RFC 3339, in UTC.
pub fn time(unix_ms: u64) -> Cell {
    // The formatter gives up after the year 9999.
    let text = humantime::format_rfc3339_millis(
        UNIX_EPOCH + Duration::from_millis(unix_ms.min(253_402_300_799_000)),
    )
    .to_string();
    Cell::with_raw(format!("{}Z", &text[11..19]), text)
}

/// The generation and the width under load. Lanes that an idle GPU may have given up are no fault.
pub fn pcie(link: Option<PcieLink>) -> Cell {
    let link = link.unwrap_or_default();
    let generation = working_generation(&link)
        .map(|generation| format!("Gen{generation} "))
        .unwrap_or_default();
    match (working_width(&link), link.max_width) {
        (Some(width), Some(most)) if width < most => {
            Cell::from(format!("{generation}x{width} of {most}")).graded(Some(Severity::Warn))
        }
        (width, _) => width
            .or(link.width)
            .map(|width| format!("{generation}x{width}"))
            .into(),
    }
}

pub fn status(status: DeviceStatus) -> Cell {
    Cell::from(word(status)).graded(match status {
        DeviceStatus::Ok => None,
        DeviceStatus::Lost => Some(Severity::Fail),
        _ => Some(Severity::Unknown),
    })
}

pub fn link_state(state: LinkState) -> Cell {
    let cell = Cell::from(word(state));
    match state {
        LinkState::Up | LinkState::Sleeping => cell.graded(None),
        LinkState::Down => cell.graded(Some(Severity::Fail)),
        LinkState::Unspecified => cell.graded(Some(Severity::Unknown)),
        LinkState::NotFitted => cell,
    }
}

/// Why a part of a GPU's description is missing.
pub fn reasons(gpu: &Device, aspects: &[Aspect]) -> String {
    let relevant = gpu.problems.iter().filter(|problem| {
        problem.aspect() == Aspect::Device || aspects.contains(&problem.aspect())
    });
    relevant
        .map(|problem| problem.detail.as_str())
        .collect::<Vec<_>>()
        .join("; ")
}

/// A domain id with its UUID shortened.
pub fn domain(id: &str) -> Cell {
    let short = id
        .rsplit_once('.')
        .filter(|(uuid, _)| uuid.len() == 36 && uuid.is_ascii())
        .map(|(uuid, part)| format!("{}…{}.{part}", &uuid[..8], &uuid[32..]));
    Cell::with_raw(short.unwrap_or(id.into()), id)
}
