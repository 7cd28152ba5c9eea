//! Sets of CPU or NUMA ids, in Linux's list and mask formats.

use std::{fmt, str::FromStr};

/// Above Linux's largest `NR_CPUS`. It bounds the cost of a range such as `0-4000000000`.
const MAX_ID: u32 = 16_383;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdSet {
    /// Inclusive, ascending, and neither touching nor overlapping.
    ranges: Vec<(u32, u32)>,
}

#[derive(Debug, thiserror::Error)]
#[error("not a list such as 0-47,96-143 with ids up to {MAX_ID}")]
pub struct InvalidIdSet;

impl IdSet {
    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self { ranges }
    }

    /// From a bitmap, lowest word first.
    pub fn from_words(words: impl IntoIterator<Item = u64>, bits_per_word: u32) -> Self {
        let bits = |(word, position): (u64, u32)| {
            (0..bits_per_word)
                .filter(move |bit| word >> bit & 1 == 1)
                .map(move |bit| position * bits_per_word + bit)
        };
        words
            .into_iter()
            .zip(0..=MAX_ID / bits_per_word)
            .flat_map(bits)
            .collect()
    }

    /// From comma-separated groups of 32 bits in hexadecimal, highest first.
    pub fn from_hex_mask(mask: &str) -> Option<Self> {
        let words = mask
            .rsplit(',')
            .map(|group| u32::from_str_radix(group, 16).map(u64::from));
        Some(Self::from_words(
            words.collect::<Result<Vec<_>, _>>().ok()?,
            32,
        ))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn contains(&self, id: u32) -> bool {
        self.ranges
            .iter()
            .any(|&(first, last)| (first..=last).contains(&id))
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.ranges
            .iter()
            .any(|a| other.ranges.iter().any(|b| a.0 <= b.1 && b.0 <= a.1))
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges([&self.ranges[..], &other.ranges[..]].concat())
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self::from_ranges(ids.into_iter().map(|id| (id, id)).collect())
    }
}

impl FromStr for IdSet {
    type Err = InvalidIdSet;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = (first.parse().ok()?, last.parse().ok()?);
            (range.0 <= range.1 && range.1 <= MAX_ID).then_some(range)
        };
        let ranges = list.split_terminator(',').map(range).collect::<Option<_>>();
        ranges.map(Self::from_ranges).ok_or(InvalidIdSet)
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (position, (first, last)) in self.ranges.iter().enumerate() {
            write!(out, "{}{first}", if position == 0 { "" } else { "," })?;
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
