//! Naming nodes: addresses, Slurm host lists, and host files.

mod address;
mod compress;
mod expand;
mod target;

use std::path::Path;

pub use address::Address;
pub use compress::{NaturalOrder, compress, natural_order};
pub use expand::{MAX_NODES, expand};
pub use target::Target;
pub(crate) use target::TargetList;

use crate::input::{InputError, MIB, content_lines, excerpt, invalid, read_text};

const MAX_FILE_BYTES: u64 = 16 * MIB;

/// The settings that MPI's host files put after a host, which we skip.
const MPI_KEYS: [&str; 6] = ["slots", "max_slots", "max-slots", "cpu", "count", "ifhn"];

/// The targets in a list such as `gpu[01-16],login:9471,spare=10.0.0.7`, in order and each once.
///
/// An item is an [`Address`] or `NAME=ADDRESS`, and both sides may hold ranges as in [`expand`].
/// Without a name, a node is called by its host, with the port if that is not the default. A node
/// on a Unix socket takes the name that its agent gives.
///
/// ```
/// use gputopo_client::hosts;
///
/// let targets = hosts::parse("gpu[1-2]=127.0.0.[1-2],localhost:9471")?;
/// assert_eq!(targets[1].label(), "gpu2");
/// assert_eq!(targets[1].address.to_string(), "127.0.0.2:9470");
/// assert_eq!(targets[2].label(), "localhost:9471");
/// # Ok::<(), gputopo_client::InputError>(())
/// ```
///
/// # Errors
///
/// The error is [`Invalid`] if the list is malformed or empty, or gives one name to two addresses.
/// It is [`TooLarge`] past the limits of [`expand`].
///
/// [`Invalid`]: crate::InputErrorKind::Invalid
/// [`TooLarge`]: crate::InputErrorKind::TooLarge
pub fn parse(list: &str) -> Result<Vec<Target>, InputError> {
    let mut targets = TargetList::default();
    add_list(&mut targets, list)?;
    at_least_one(targets)
}

/// The targets in the text of a host file, which has a list on each line. It may also hold `#`
/// comments, and MPI's settings such as `slots=8`.
///
/// # Errors
///
/// The errors are those of [`parse`], and they name the line.
pub fn parse_file(text: &str) -> Result<Vec<Target>, InputError> {
    let mut targets = TargetList::default();
    for (number, line) in content_lines(text) {
        add_list(&mut targets, line).map_err(|error| error.at_line(number))?;
    }
    at_least_one(targets)
}

/// The targets in a host file. The path `-` stands for standard input.
///
/// # Errors
///
/// Besides the errors of [`parse_file`], the file may be [`Unreadable`], or [`TooLarge`] if it
/// is over 16 MiB.
///
/// [`Unreadable`]: crate::InputErrorKind::Unreadable
/// [`TooLarge`]: crate::InputErrorKind::TooLarge
pub fn read_file(path: &Path) -> Result<Vec<Target>, InputError> {
    read_text(path, |_| MAX_FILE_BYTES)
        .and_then(|text| parse_file(&text))
        .map_err(|error| error.at(path.display()))
}

/// People put spaces round the `=` of a setting, which would otherwise split it into three words.
pub(super) fn close_up_settings(text: &str) -> String {
    let parts: Vec<&str> = text.split('=').map(str::trim).collect();
    parts.join("=")
}

fn add_list(targets: &mut TargetList, list: &str) -> Result<(), InputError> {
    for item in expand::items(&close_up_settings(list)) {
        match item.split_once('=') {
            Some((key, _)) if MPI_KEYS.contains(&key) => {}
            Some((names, addresses)) => add_named(targets, item, names, addresses)?,
            None => add_unnamed(targets, item)?,
        }
    }
    Ok(())
}

fn add_named(
    targets: &mut TargetList,
    item: &str,
    names: &str,
    addresses: &str,
) -> Result<(), InputError> {
    let names = expand(names)?;
    let addresses = expand(addresses)?;
    if addresses.is_empty() || names.len() != addresses.len() {
        return invalid!("{} needs one name for each address", excerpt(item));
    }
    for (name, address) in names.into_iter().zip(addresses) {
        targets.add(Target {
            name: Some(name),
            address: address.parse()?,
        })?;
    }
    Ok(())
}

fn add_unnamed(targets: &mut TargetList, addresses: &str) -> Result<(), InputError> {
    for address in expand(addresses)? {
        targets.add(Target::named_after(address.parse()?))?;
    }
    Ok(())
}

fn at_least_one(targets: TargetList) -> Result<Vec<Target>, InputError> {
    let targets = targets.into_vec();
    if targets.is_empty() {
        return invalid!("it names no node");
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::InputErrorKind;

    fn shown(targets: Result<Vec<Target>, InputError>) -> Vec<String> {
        targets
            .unwrap()
            .iter()
            .map(|target| format!("{} {}", target.label(), target.address))
            .collect()
    }

    #[test]
    fn a_typed_file_reads_like_a_clean_one() {
        let typed = concat!(
            "# rack 1\r\n",
            "\r\n",
            " n[1-2]  slots=8 max_slots = 8 # busy\r\n",
            "n1\r",
            "::1\n",
            "[fd00::2]:7,\n",
            "spare = 10.0.0.7:1",
        );
        let expected = [
            "n1 n1:9470",
            "n2 n2:9470",
            "::1 [::1]:9470",
            "[fd00::2]:7 [fd00::2]:7",
            "spare 10.0.0.7:1",
        ];
        assert_eq!(shown(parse_file(typed)), expected);
    }

    #[test]
    fn names_and_addresses_expand_together() {
        assert_eq!(
            shown(parse("g[1-2]=10.0.0.[8-9]")),
            ["g1 10.0.0.8:9470", "g2 10.0.0.9:9470"]
        );
    }

    #[test]
    fn mistakes_name_their_line_and_cause() {
        for (text, expected) in [
            ("a\nb:http", "line 2: `b:http` has no valid port"),
            ("a:0", "`a:0` has no valid port"),
            ("a=b\na=c", "line 2: `a` names both b:9470 and c:9470"),
            ("a[1-2]=b", "one name for each address"),
            ("a=", "one name for each address"),
            ("root@a", "is not HOST"),
            ("# nothing", "names no node"),
        ] {
            let error = parse_file(text).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
            assert_eq!(error.kind(), InputErrorKind::Invalid, "{error}");
        }
    }

    #[test]
    fn the_limit_on_nodes_counts_each_once() {
        let full = format!("n[1-{MAX_NODES}]");
        assert_eq!(parse(&format!("{full},n1")).unwrap().len(), MAX_NODES);
        let error = parse(&format!("{full},spare")).unwrap_err();
        assert_eq!(error.kind(), InputErrorKind::TooLarge);
    }
}
