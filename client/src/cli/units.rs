//! Figures as people read them. In CSV each is in its base unit.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gputopo_shared::text;

use super::table::Cell;

const BYTES_PER_GIB: f64 = (1 << 30) as f64;
/// The last second of the year 9999, after which the formatter gives up.
const LATEST_UNIX_MS: u64 = 253_402_300_799_000;
const UUID_CHARACTERS: usize = 36;
const UUID_CHARACTERS_SHOWN_FIRST: usize = 8;
const UUID_CHARACTERS_SHOWN_LAST: usize = 4;

pub fn rate(bytes_per_second: Option<u64>) -> Cell {
    bytes_per_second
        .map(|bytes| Cell::with_raw(text::rate(bytes), bytes))
        .into()
}

pub fn memory(bytes: Option<u64>) -> Cell {
    let Some(bytes) = bytes else {
        return Cell::default();
    };
    Cell::with_raw(format!("{:.1} GiB", bytes as f64 / BYTES_PER_GIB), bytes)
}

fn rounded(value: Option<impl Into<f64> + ToString + Copy>, unit: &str) -> Cell {
    value
        .map(|value| Cell::with_raw(format!("{:.0}{unit}", value.into()), value))
        .into()
}

pub fn percent(value: Option<impl Into<f64> + ToString + Copy>) -> Cell {
    rounded(value, "%")
}

pub fn watts(value: Option<f64>) -> Cell {
    rounded(value, " W")
}

pub fn celsius(value: Option<f32>) -> Cell {
    rounded(value, "°C")
}

pub fn megahertz(value: Option<u32>) -> Cell {
    rounded(value, " MHz")
}

fn system_time(unix_ms: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_UNIX_MS))
}

/// Such as `2026-08-01T12:30:05.250Z`.
pub fn rfc3339(unix_ms: u64) -> String {
    humantime::format_rfc3339_millis(system_time(unix_ms)).to_string()
}

/// Such as `2026-08-01 12:30:05 UTC`.
pub fn date_and_time(unix_ms: u64) -> String {
    let text = humantime::format_rfc3339_seconds(system_time(unix_ms)).to_string();
    text.replace('T', " ").replace('Z', " UTC")
}

/// Such as `12:30:05Z`. CSV has the date and the milliseconds too.
pub fn time_of_day(unix_ms: u64) -> Cell {
    let whole = rfc3339(unix_ms);
    let clock = whole.split(['T', '.']).nth(1).unwrap_or_default();
    Cell::with_raw(format!("{clock}Z"), &whole)
}

/// A domain's id, with its UUID shortened for people.
pub fn domain(id: &str) -> Cell {
    match id.rsplit_once('.') {
        Some((uuid, part)) if uuid.len() == UUID_CHARACTERS && uuid.is_ascii() => {
            let first = &uuid[..UUID_CHARACTERS_SHOWN_FIRST];
            let last = &uuid[UUID_CHARACTERS - UUID_CHARACTERS_SHOWN_LAST..];
            Cell::with_raw(format!("{first}…{last}.{part}"), id)
        }
        _ => id.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_that_an_agent_gives_can_be_shown() {
        assert_eq!(date_and_time(86_405_250), "1970-01-02 00:00:05 UTC");
        assert_eq!(time_of_day(86_405_250).text(), "00:00:05Z");
        assert_eq!(time_of_day(86_405_250).raw(), "1970-01-02T00:00:05.250Z");
        assert_eq!(date_and_time(u64::MAX), "9999-12-31 23:59:59 UTC");
    }
}
