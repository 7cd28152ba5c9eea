//! Reading Slurm's host lists, such as `gb-r[1-3]-t[01-18]`.
//!
//! No crate is used for this, because they all expand a range before its size can be checked.

use crate::input::{InputError, excerpt, invalid, too_large};

/// The most nodes that a list, a host file or a snapshot may name.
pub const MAX_NODES: usize = 100_000;

const MAX_NAME_BYTES: usize = 300;

/// The length of the largest `u64`, which bounds the zeros that a number may be padded with.
pub(super) const MAX_DIGITS: usize = 20;

pub(super) fn too_many_nodes() -> InputError {
    InputError::too_large(format!("more than the limit of {MAX_NODES} nodes"))
}

/// The names that a host list stands for, in order and with any repeats.
///
/// Commas, semicolons or spaces separate the items. Brackets hold numbers and rising ranges, which
/// keep their leading zeros: `r[1-2]t[09,11]` stands for `r1t09`, `r1t11`, `r2t09` and `r2t11`.
///
/// # Errors
///
/// The error is [`Invalid`] for a malformed range. It is [`TooLarge`] for more than [`MAX_NODES`]
/// names, or for a name of more than 300 bytes.
///
/// [`Invalid`]: crate::InputErrorKind::Invalid
/// [`TooLarge`]: crate::InputErrorKind::TooLarge
pub fn expand(list: &str) -> Result<Vec<String>, InputError> {
    let mut names = Vec::new();
    for item in items(list) {
        let room = MAX_NODES - names.len();
        names.extend(expand_item(item, room).map_err(|error| error.at(excerpt(item)))?);
    }
    Ok(names)
}

/// The parts of a list, without their quotes. Nothing inside brackets separates them.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    list.split(move |character: char| {
        match character {
            '[' => is_in_brackets = true,
            ']' => is_in_brackets = false,
            _ => {}
        }
        !is_in_brackets && (matches!(character, ',' | ';') || character.is_whitespace())
    })
    .map(|item| item.trim_matches(['"', '\'']))
    .filter(|item| !item.is_empty())
}

/// The names of one item, of which there may be at most `room`.
fn expand_item(item: &str, room: usize) -> Result<Vec<String>, InputError> {
    // Each pair of brackets, from the left, multiplies the beginnings of names found so far.
    let mut beginnings = vec![String::new()];
    let mut rest = item;
    while let Some(brackets) = Brackets::first_in(rest)? {
        if brackets.count().saturating_mul(beginnings.len() as u64) > room as u64 {
            return Err(too_many_nodes());
        }
        check_length(&beginnings[0], brackets.before)?;
        beginnings = brackets.append_to_each(&beginnings);
        rest = brackets.after;
    }
    if beginnings.len() > room {
        return Err(too_many_nodes());
    }
    check_length(&beginnings[0], rest)?;
    Ok(beginnings.into_iter().map(|name| name + rest).collect())
}

fn check_length(beginning: &str, addition: &str) -> Result<(), InputError> {
    if beginning.len() + addition.len() > MAX_NAME_BYTES {
        return too_large!("a name is longer than {MAX_NAME_BYTES} bytes");
    }
    Ok(())
}

/// One pair of brackets, and the text on each side of it.
struct Brackets<'a> {
    before: &'a str,
    ranges: Vec<NumberRange>,
    after: &'a str,
}

impl<'a> Brackets<'a> {
    fn first_in(text: &'a str) -> Result<Option<Self>, InputError> {
        let Some((before, opened)) = text.split_once('[') else {
            return Ok(None);
        };
        let closed = opened.split_once(']');
        // Brackets with a colon inside hold an IPv6 address.
        if closed.map_or(opened, |(inside, _)| inside).contains(':') {
            return Ok(None);
        }
        let Some((inside, after)) = closed else {
            return invalid!("`[` is never closed");
        };
        let ranges = inside.split(',').map(NumberRange::parse);
        Ok(Some(Self {
            before,
            ranges: ranges.collect::<Result<_, _>>()?,
            after,
        }))
    }

    /// How many numbers the brackets stand for.
    fn count(&self) -> u64 {
        let counts = self.ranges.iter().map(NumberRange::count);
        counts.fold(0, u64::saturating_add)
    }

    fn append_to_each(&self, beginnings: &[String]) -> Vec<String> {
        let mut names = Vec::new();
        for beginning in beginnings {
            for &NumberRange { first, last, width } in &self.ranges {
                for number in first..=last {
                    names.push(format!("{beginning}{}{number:0width$}", self.before));
                }
            }
        }
        names
    }
}

struct NumberRange {
    first: u64,
    last: u64,
    /// Each number is padded with zeros to this many digits.
    width: usize,
}

impl NumberRange {
    fn parse(text: &str) -> Result<Self, InputError> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let width = first.trim().len();
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last && width <= MAX_DIGITS => {
                Ok(Self { first, last, width })
            }
            _ => invalid!("{} is not a number or a rising range", excerpt(text)),
        }
    }

    fn count(&self) -> u64 {
        (self.last - self.first).saturating_add(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::InputErrorKind;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(
            expand("r[1-2]t[09-10],x").unwrap(),
            ["r1t09", "r1t10", "r2t09", "r2t10", "x"]
        );
    }

    #[test]
    fn huge_lists_are_too_large() {
        for list in [
            "n[1-999999999]",
            "a[1-999]b[1-999]",
            "n[0-18446744073709551615]",
            "n[1-100000],x",
            &"n".repeat(MAX_NAME_BYTES + 1),
        ] {
            let error = expand(list).unwrap_err();
            assert_eq!(error.kind(), InputErrorKind::TooLarge, "{list}");
        }
    }

    #[test]
    fn broken_lists_are_invalid() {
        for list in ["n[1-", "n[3-1]", "n[]", "n[[1]]"] {
            let error = expand(list).unwrap_err();
            assert_eq!(error.kind(), InputErrorKind::Invalid, "{list}");
        }
    }
}
