//! Putting names in order, and writing them as a Slurm host list.

use std::collections::BTreeMap;
use std::fmt;

use super::expand::MAX_DIGITS;

/// The key that [`natural_order`] gives. It is good only for comparing with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NaturalOrder<'a> {
    prefix: &'a str,
    digit_count: usize,
    /// The digits that end the name, if any do.
    digits: &'a str,
}

/// A sort key that puts `n2` before `n10`. Only the number that ends a name is read as one.
pub fn natural_order(name: &str) -> NaturalOrder<'_> {
    let prefix = name.trim_end_matches(|character: char| character.is_ascii_digit());
    let digits = &name[prefix.len()..];
    NaturalOrder {
        prefix,
        digit_count: digits.len(),
        digits,
    }
}

/// The names as a short host list, such as `g[8-10],login`. Their order and their repeats do not
/// change it.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.into_iter().collect();
    names.sort_unstable_by_key(|name| natural_order(name));
    names.dedup();

    let mut runs_by_stem = BTreeMap::<Stem, Vec<Run>>::new();
    for name in names {
        let NaturalOrder { prefix, digits, .. } = natural_order(name);
        let is_number = digits.len() <= MAX_DIGITS && digits.parse::<u64>().is_ok();
        // The digits that end an address are its port, or part of an IPv6 address.
        let is_numbered = is_number && !name.contains([':', '[']);
        let text = if is_numbered { prefix } else { name };
        let runs = runs_by_stem.entry(Stem { text, is_numbered }).or_default();
        if is_numbered {
            add_number(runs, digits);
        }
    }
    let items: Vec<String> = runs_by_stem
        .iter()
        .map(|(stem, runs)| item(stem.text, runs))
        .collect();
    items.join(",")
}

/// What the names in one item of a list have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stem<'a> {
    text: &'a str,
    /// A name without a number stands alone, so `n` is no part of `n[1-2]`.
    is_numbered: bool,
}

/// Consecutive numbers, as they are written in the names.
struct Run<'a> {
    first: &'a str,
    last: &'a str,
}

impl Run<'_> {
    /// The digits that would continue the run, padded as its first number is.
    fn next_digits(&self) -> Option<String> {
        let next = self.last.parse::<u64>().ok()?.checked_add(1)?;
        Some(format!("{next:0width$}", width = self.first.len()))
    }

    fn is_one_number(&self) -> bool {
        self.first == self.last
    }
}

impl fmt::Display for Run<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_one_number() {
            out.write_str(self.first)
        } else {
            write!(out, "{}-{}", self.first, self.last)
        }
    }
}

fn add_number<'a>(runs: &mut Vec<Run<'a>>, digits: &'a str) {
    match runs.last_mut() {
        Some(run) if run.next_digits().as_deref() == Some(digits) => run.last = digits,
        _ => runs.push(Run {
            first: digits,
            last: digits,
        }),
    }
}

fn item(stem: &str, runs: &[Run]) -> String {
    match runs {
        [] => stem.into(),
        [run] if run.is_one_number() => format!("{stem}{run}"),
        _ => {
            let runs: Vec<String> = runs.iter().map(Run::to_string).collect();
            format!("{stem}[{}]", runs.join(","))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::discovery::hosts::expand;

    #[test]
    fn consecutive_numbers_become_ranges() {
        assert_eq!(
            compress(["h112", "h041", "g9", "g10", "g8", "login"]),
            "g[8-10],h[041,112],login"
        );
    }

    #[test]
    fn numbers_too_long_for_a_range_stand_alone() {
        let names = [format!("{:032}", 1), format!("{:032}", 2)];
        let list = compress(names.iter().map(String::as_str));
        assert_eq!(expand(&list).unwrap(), names);
    }

    #[test]
    fn a_bare_prefix_and_an_address_stand_alone() {
        assert_eq!(
            compress(["n2", "n", "n1", "a:1", "a:2"]),
            "a:1,a:2,n,n[1-2]"
        );
    }

    fn random_name(random: &mut fastrand::Rng) -> String {
        let prefix = random.choice(["n", "n-", "r1n"]).unwrap();
        let number = random.u32(..120);
        let width = random.usize(..4);
        let suffix = random.choice(["", "", "a"]).unwrap();
        format!("{prefix}{number:0width$}{suffix}")
    }

    #[test]
    fn compressing_loses_no_name() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let names: BTreeSet<String> = (0..60).map(|_| random_name(&mut random)).collect();
            let list = compress(names.iter().map(String::as_str));
            assert_eq!(BTreeSet::from_iter(expand(&list).unwrap()), names, "{list}");
        }
    }
}
