//! Sets of CPU or NUMA ids, in Linux's list and mask formats.

use std::{fmt, str::FromStr};

/// This is above Linux's largest `NR_CPUS`, and bounds the cost of a range such as `0-4000000000`.
const MAX_ID: u32 = 16_383;

const BITS_PER_MASK_GROUP: u32 = 32;

/// A set of small numbers. It is parsed from, and displayed as, a list such as `0-47,96-143`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdSet {
    /// They ascend, and neither touch nor overlap.
    runs: Vec<Run>,
}

/// The text is not a list that an [`IdSet`] can be parsed from.
#[derive(Debug, thiserror::Error)]
#[error("not a list such as 0-47,96-143 with ids up to {MAX_ID}")]
pub struct InvalidIdSet;

/// The ids from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    first: u32,
    last: u32,
}

impl Run {
    fn of_one(id: u32) -> Self {
        Self {
            first: id,
            last: id,
        }
    }

    /// Reads `4-7`, or `4`.
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let first = first.parse().ok()?;
        let last = last.parse().ok()?;
        (first <= last && last <= MAX_ID).then_some(Self { first, last })
    }

    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

impl IdSet {
    fn from_runs(mut runs: Vec<Run>) -> Self {
        runs.sort_unstable();
        let mut merged = Vec::<Run>::new();
        for run in runs {
            match merged.last_mut() {
                Some(previous) if run.first <= previous.last.saturating_add(1) => {
                    previous.last = previous.last.max(run.last);
                }
                _ => merged.push(run),
            }
        }
        Self { runs: merged }
    }

    /// Reads a bitmap whose lowest word comes first. Words beyond any id that Linux has are
    /// ignored.
    pub fn from_words(words: impl IntoIterator<Item = u64>, bits_per_word: u32) -> Self {
        let mut runs = Vec::new();
        for (word, position) in words.into_iter().zip(0..=MAX_ID / bits_per_word) {
            for bit in 0..bits_per_word {
                if word & (1 << bit) != 0 {
                    runs.push(Run::of_one(position * bits_per_word + bit));
                }
            }
        }
        Self::from_runs(runs)
    }

    /// Reads a mask such as `00ff,80000003`: groups of 32 bits in hexadecimal, the highest first.
    pub fn from_hex_mask(mask: &str) -> Option<Self> {
        let mut words = Vec::new();
        for group in mask.rsplit(',') {
            words.push(u32::from_str_radix(group, 16).ok()?.into());
        }
        Some(Self::from_words(words, BITS_PER_MASK_GROUP))
    }

    /// The ids, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|run| run.first..=run.last)
    }

    /// Whether the set has no id.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Whether any id is in both sets.
    pub fn intersects(&self, other: &Self) -> bool {
        self.runs
            .iter()
            .any(|ours| other.runs.iter().any(|theirs| ours.overlaps(*theirs)))
    }

    /// The ids that are in either set.
    pub fn union(&self, other: &Self) -> Self {
        Self::from_runs([&self.runs[..], &other.runs[..]].concat())
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self::from_runs(ids.into_iter().map(Run::of_one).collect())
    }
}

impl FromStr for IdSet {
    type Err = InvalidIdSet;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let runs: Option<Vec<Run>> = list.split_terminator(',').map(Run::parse).collect();
        runs.map(Self::from_runs).ok_or(InvalidIdSet)
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (position, Run { first, last }) in self.runs.iter().enumerate() {
            if position > 0 {
                write!(out, ",")?;
            }
            write!(out, "{first}")?;
            if last > first {
                write!(out, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_mask_reads_from_its_last_group() {
        let set = IdSet::from_hex_mask("00ff,00000001,80000003").unwrap();
        assert_eq!(set.to_string(), "0-1,31-32,64-71");
    }

    #[test]
    fn backward_and_huge_ranges_are_refused() {
        for list in ["5-2", "0-4000000000", "a", "1,,2", "-1"] {
            assert!(list.parse::<IdSet>().is_err(), "{list}");
        }
    }

    #[test]
    fn any_set_survives_printing() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in 0..200 {
            let ids: BTreeSet<u32> = (0..size).map(|_| random.u32(..256)).collect();
            let printed = ids.iter().copied().collect::<IdSet>().to_string();
            assert!(
                printed.parse::<IdSet>().unwrap().iter().eq(ids),
                "{printed}"
            );
        }
    }
}
