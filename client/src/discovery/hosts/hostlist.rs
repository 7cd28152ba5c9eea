//! Slurm's host lists, such as `gb-r[1-3]-t[01-18]`. The crates for them expand any range before
//! its size can be checked.

use std::collections::BTreeMap;

use crate::input::{InputError, excerpt, invalid};

pub const MAX_NODES: usize = 100_000;
const MAX_NAME_BYTES: usize = 300;

/// The parts between commas, semicolons and spaces that are outside brackets.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |character: char| {
        inside = character == '[' || (inside && character != ']');
        !inside && (character == ',' || character == ';' || character.is_whitespace())
    };
    list.split(is_separator)
        .map(|item| item.trim_matches(['"', '\'']))
        .filter(|item| !item.is_empty())
}

pub fn expand(list: &str) -> Result<Vec<String>, InputError> {
    let mut names = Vec::new();
    for item in items(list) {
        names.extend(
            expand_item(item, MAX_NODES - names.len()).map_err(|error| error.at(excerpt(item)))?,
        );
    }
    Ok(names)
}

fn expand_item(item: &str, room: usize) -> Result<Vec<String>, InputError> {
    let mut names = vec![String::new()];
    let mut rest = item;
    // Brackets with a colon inside hold an IPv6 address.
    while let Some((prefix, after)) = rest.split_once('[').filter(|(_, after)| {
        !after
            .split(']')
            .next()
            .is_some_and(|inside| inside.contains(':'))
    }) {
        let Some((inside, after)) = after.split_once(']') else {
            return invalid!("`[` is never closed");
        };
        let ranges = inside
            .split(',')
            .map(parse_range)
            .collect::<Result<Vec<_>, _>>()?;
        let count = ranges.iter().fold(0u64, |count, (first, last, _)| {
            count.saturating_add(last - first).saturating_add(1)
        });
        if count.saturating_mul(names.len() as u64) > room as u64 {
            return invalid!("more than the limit of {MAX_NODES} nodes");
        }
        if names[0].len() + prefix.len() > MAX_NAME_BYTES {
            return invalid!("a name is longer than {MAX_NAME_BYTES} bytes");
        }
        let numbers = || {
            ranges
                .iter()
                .flat_map(|&(first, last, width)| (first..=last).map(move |number| (number, width)))
        };
        names = names
            .iter()
            .flat_map(|name| {
                numbers().map(move |(number, width)| format!("{name}{prefix}{number:0width$}"))
            })
            .collect();
        rest = after;
    }
    match names[0].len() + rest.len() {
        _ if room == 0 => invalid!("more than the limit of {MAX_NODES} nodes"),
        ..=MAX_NAME_BYTES => Ok(names.into_iter().map(|name| name + rest).collect()),
        _ => invalid!("a name is longer than {MAX_NAME_BYTES} bytes"),
    }
}

/// First, last, and the digits to pad to.
fn parse_range(range: &str) -> Result<(u64, u64, usize), InputError> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (
        first.trim().parse(),
        last.trim().parse(),
        first.trim().len(),
    ) {
        (Ok(first), Ok(last), width @ ..=20) if first <= last => Ok((first, last, width)),
        _ => invalid!("{} is not a number or a rising range", excerpt(range)),
    }
}

/// The text before a name's last digits, and those digits.
fn split_number(name: &str) -> (&str, &str) {
    name.split_at(
        name.trim_end_matches(|character: char| character.is_ascii_digit())
            .len(),
    )
}

/// A sort key that puts `n2` before `n10`.
pub fn natural_order(name: &str) -> (&str, usize, &str) {
    let (prefix, digits) = split_number(name);
    (prefix, digits.len(), digits)
}

/// The names as a short list in a stable order.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.into_iter().collect();
    names.sort_unstable_by_key(|name| natural_order(name));
    names.dedup();
    // Runs of (first digits, last digits) for each prefix. A name without a number stands alone.
    let mut groups = BTreeMap::<(&str, bool), Vec<(&str, &str)>>::new();
    for name in names {
        let (prefix, digits) = split_number(name);
        if digits.parse::<u64>().is_err() || name.contains([':', '[']) {
            groups.insert((name, false), vec![("", "")]);
            continue;
        }
        let runs = groups.entry((prefix, true)).or_default();
        let successor = |first: &str, last: &str| {
            Some(format!(
                "{:0width$}",
                last.parse::<u64>().ok()?.checked_add(1)?,
                width = first.len()
            ))
        };
        match runs.last_mut() {
            Some((first, last)) if successor(first, last).as_deref() == Some(digits) => {
                *last = digits
            }
            _ => runs.push((digits, digits)),
        }
    }
    let run = |(first, last): &(&str, &str)| {
        if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        }
    };
    let group = |((prefix, _), runs): ((&str, bool), Vec<(&str, &str)>)| match runs[..] {
        [(first, last)] if first == last => format!("{prefix}{first}"),
        _ => format!(
            "{prefix}[{}]",
            runs.iter().map(run).collect::<Vec<_>>().join(",")
        ),
    };
    groups.into_iter().map(group).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(
            expand("r[1-2]t[09-10],x").unwrap(),
            ["r1t09", "r1t10", "r2t09", "r2t10", "x"]
        );
        assert_eq!(
            compress(["h112", "h041", "g9", "g10", "g8", "login"]),
            "g[8-10],h[041,112],login"
        );
    }

    #[test]
    fn huge_and_broken_lists_are_refused() {
        for list in [
            "n[1-999999999]",
            "a[1-999]b[1-999]",
            "n[0-18446744073709551615]",
            "n[1-",
            "n[3-1]",
            "n[]",
            "n[[1]]",
        ] {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn compressing_loses_no_name() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut name = || {
                format!(
                    "{}{:0width$}{}",
                    ["n", "n-", "r1n"][random.usize(..3)],
                    random.u32(..120),
                    ["", "", "a"][random.usize(..3)],
                    width = random.usize(..4)
                )
            };
            let names: BTreeSet<String> = (0..60).map(|_| name()).collect();
            let list = compress(names.iter().map(String::as_str));
            assert_eq!(BTreeSet::from_iter(expand(&list).unwrap()), names, "{list}");
        }
    }
}
