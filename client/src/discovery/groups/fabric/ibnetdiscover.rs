//! The text that `ibnetdiscover` prints.
//!
//! By default that is a record for each device, with a line for each cable. With `--ports` it is a
//! row for each port. Any other line is skipped, such as a prompt or a warning.

use std::collections::{BTreeSet, HashSet};

use crate::input::{InputError, MIB, excerpt, invalid, numbered_lines};

/// A node with eight ports takes 3 to 4 kB, with its share of three tiers of switches.
pub(crate) const MAX_FILE_BYTES: u64 = 256 * MIB;

/// What the program prints before its first record, if anything.
const PREAMBLES: [&str; 3] = ["Topology file: generated", "DR path ", "ibwarn: "];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DeviceKind {
    Switch,
    Adapter,
    Router,
}

#[derive(Clone, Copy)]
pub(super) struct Device<'a> {
    pub kind: DeviceKind,
    pub guid: u64,
    pub description: &'a str,
}

#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    pub device: Device<'a>,
    pub port: u32,
}

/// A cable may be listed twice, once from each end.
pub(super) struct Cable<'a> {
    pub near: End<'a>,
    pub far: End<'a>,
}

enum Line {
    /// `Switch 65 "S-…" # "leaf1" …`
    Record,
    /// `[1] "H-…"[1](…) # "n1 mlx5_0" …`
    CableOfRecord,
    /// `CA 134 1 0x… 4x EDR - SW 17 10 0x… ( 'n1 mlx5_0' - 'leaf1' )`
    PortRow,
    /// `Switch : 0x… ports 65 …`, which `--list` prints.
    Listing,
    Other,
}

impl Line {
    fn of(line: &str) -> Self {
        if line.strip_prefix('[').is_some_and(starts_with_digit) {
            return Self::CableOfRecord;
        }
        let mut words = line.split_whitespace();
        match (words.next(), words.next()) {
            (Some("Switch" | "Ca" | "Hca" | "Rt"), Some(ports)) if starts_with_digit(ports) => {
                Self::Record
            }
            (Some("SW" | "CA" | "RT"), Some(lid)) if starts_with_digit(lid) => Self::PortRow,
            (Some("Switch" | "Ca"), Some(":")) => Self::Listing,
            _ => Self::Other,
        }
    }
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}

pub(crate) fn recognises(text: &str) -> bool {
    numbered_lines(text)
        .map(|(_, line)| Line::of(line.trim()))
        .any(|line| matches!(line, Line::Record | Line::PortRow | Line::Listing))
}

/// Whether the first bytes of a file are this program's, even if they hold no record yet.
pub(crate) fn recognises_start(start: &str) -> bool {
    recognises(start) || PREAMBLES.iter().any(|preamble| start.contains(preamble))
}

pub(super) fn cables(text: &str) -> Result<Vec<Cable<'_>>, InputError> {
    let mut reader = Reader::default();
    for (number, line) in numbered_lines(text) {
        let line = line.trim();
        if let Line::Listing = Line::of(line) {
            return invalid!(
                "this list of devices has no cables; run ibnetdiscover with no option"
            );
        }
        if reader.add_line(line).is_none() {
            let message = format!("{} is not as ibnetdiscover prints it", excerpt(line));
            return Err(InputError::invalid(message).at_line(number));
        }
    }
    // The switch whose record is missing may be the one that joins two islands.
    let mut mentioned = reader.switches_mentioned.iter();
    if let Some(guid) = mentioned.find(|guid| !reader.switches_recorded.contains(guid)) {
        return invalid!("it is cut short: the switch {guid:#018x} has cables, but no record");
    }
    Ok(reader.cables)
}

#[derive(Default)]
struct Reader<'a> {
    cables: Vec<Cable<'a>>,
    /// The device whose record this is.
    current: Option<Device<'a>>,
    switches_recorded: HashSet<u64>,
    switches_mentioned: BTreeSet<u64>,
}

impl<'a> Reader<'a> {
    /// It gives `None` for a line that is malformed.
    fn add_line(&mut self, line: &'a str) -> Option<()> {
        match Line::of(line) {
            Line::Record => {
                let (device, _) = quoted_device(line)?;
                if device.kind == DeviceKind::Switch {
                    self.switches_recorded.insert(device.guid);
                }
                self.current = Some(device);
            }
            Line::CableOfRecord => {
                let cable = cable_of_record(self.current?, line)?;
                if cable.far.device.kind == DeviceKind::Switch {
                    self.switches_mentioned.insert(cable.far.device.guid);
                }
                // An adapter's record repeats what its switch's says, but ignores `--node-name-map`.
                if cable.near.device.kind == DeviceKind::Switch {
                    self.cables.push(cable);
                }
            }
            Line::PortRow => {
                let (columns, descriptions) = line.split_once('\'')?;
                // The row of a port with no cable has only its own end.
                if let Some((near, far)) = columns.split_once('-') {
                    self.cables.push(cable_of_row(near, far, descriptions)?);
                }
            }
            Line::Other if line.starts_with("vendid=") => self.current = None,
            Line::Other | Line::Listing => {}
        }
        Some(())
    }
}

/// The device that a line names in quotes, and the text after that name.
fn quoted_device(line: &str) -> Option<(Device<'_>, &str)> {
    let (_, opened) = line.split_once('"')?;
    let (id, rest) = opened.split_once('"')?;
    let (letter, guid) = id.split_once('-')?;
    let kind = match letter {
        "S" => DeviceKind::Switch,
        "H" => DeviceKind::Adapter,
        "R" => DeviceKind::Router,
        _ => return None,
    };
    let (_, opened) = rest.split_once('"')?;
    let (description, _) = opened.rsplit_once('"')?;
    let device = Device {
        kind,
        guid: u64::from_str_radix(guid, 16).ok()?,
        description: description.trim(),
    };
    Some((device, rest))
}

fn cable_of_record<'a>(device: Device<'a>, line: &'a str) -> Option<Cable<'a>> {
    let (far_device, rest) = quoted_device(line)?;
    Some(Cable {
        near: End {
            device,
            port: bracketed_port(line)?,
        },
        far: End {
            device: far_device,
            port: bracketed_port(rest)?,
        },
    })
}

fn bracketed_port(text: &str) -> Option<u32> {
    let (port, _) = text.strip_prefix('[')?.split_once(']')?;
    port.parse().ok()
}

/// `descriptions` is the rest of the row after its first quote, as in `n1 mlx5_0' - 'leaf1' )`.
fn cable_of_row<'a>(near: &str, far: &str, descriptions: &'a str) -> Option<Cable<'a>> {
    let (both, _) = descriptions.rsplit_once('\'')?;
    let mut parts = both.split('\'');
    let near_description = parts.next()?;
    // A description may hold quotes of its own, and then only its start is kept.
    parts.find(|between| between.trim() == "-")?;
    let far_description = parts.next()?;
    Some(Cable {
        near: end_of_row(near, near_description)?,
        far: end_of_row(far, far_description)?,
    })
}

fn end_of_row<'a>(columns: &str, description: &'a str) -> Option<End<'a>> {
    let mut columns = columns.split_whitespace();
    let kind = match columns.next()? {
        "SW" => DeviceKind::Switch,
        "CA" => DeviceKind::Adapter,
        "RT" => DeviceKind::Router,
        _ => return None,
    };
    let _lid = columns.next()?;
    let port = columns.next()?.parse().ok()?;
    let guid = columns.next()?.strip_prefix("0x")?;
    let device = Device {
        kind,
        guid: u64::from_str_radix(guid, 16).ok()?,
        description: description.trim(),
    };
    Some(End { device, port })
}
