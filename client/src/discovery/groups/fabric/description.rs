//! What the descriptions of InfiniBand devices say. They are free text, which each device sets.

use crate::discovery::groups::names::{is_plain, is_plain_name, short_name};

/// Firmware signs the descriptions that nobody has set.
const MAKERS: [&str; 2] = ["Mellanox Technologies", "NVIDIA Technologies"];

/// The host names of machines that have not been given one yet.
const PLACEHOLDERS: [&str; 3] = ["localhost", "ubuntu", "debian"];

/// How the names of adapters start. One comes first in a description if the host name was empty.
const ADAPTER_PREFIXES: [&str; 3] = ["HCA-", "mlx4_", "mlx5_"];

/// Slurm takes 64 characters for the name of a switch, and we may add a number.
const MAX_SWITCH_NAME_BYTES: usize = 56;

pub(super) struct AdapterName<'a> {
    pub host: &'a str,
    pub adapter: &'a str,
}

/// Each switch that can reduce data has an adapter of its own for that.
pub(super) fn is_part_of_switch(description: &str) -> bool {
    description.contains("Aggregation Node")
}

/// Reads a description such as `gpu017 mlx5_3`. It gives `None` if that names no machine.
pub(super) fn adapter_name(description: &str) -> Option<AdapterName<'_>> {
    let mut words = description.split_whitespace();
    let host = short_name(words.next()?);
    let is_placeholder = PLACEHOLDERS.contains(&host)
        || ADAPTER_PREFIXES.iter().any(|start| host.starts_with(start));
    if is_placeholder || is_from_firmware(description) || !is_plain_name(host) {
        return None;
    }
    Some(AdapterName {
        host,
        adapter: words.next().unwrap_or_default(),
    })
}

/// A name that a scheduler's files can hold. `MF0;leaf1:MQM9700/U1` gives `leaf1`, and the chip
/// `MF0;core:MCS8500/L02/U1` of a larger switch gives `core-L02`.
pub(super) fn switch_name(description: &str) -> Option<String> {
    let mut words = Vec::new();
    match description
        .strip_prefix("MF0;")
        .and_then(|rest| rest.split_once(':'))
    {
        Some((host, model_and_chip)) => {
            words.push(host);
            let chip = model_and_chip.split('/').skip(1);
            words.extend(chip.filter(|part| *part != "U1"));
        }
        None => words.extend(description.split(|character| !is_plain(character))),
    }
    words.retain(|word| !word.is_empty());
    let name = words.join("-");
    let is_usable = is_plain_name(&name) && name.len() <= MAX_SWITCH_NAME_BYTES;
    (is_usable && !is_from_firmware(description)).then_some(name)
}

fn is_from_firmware(description: &str) -> bool {
    MAKERS.iter().any(|maker| description.contains(maker))
}
