//! Sets of one GPU's partitions.

use std::ops::BitOr;

use gputopo_shared::topology::node::MAX_PARTITIONS_PER_GPU;

/// Some MIG slices or AMD partitions of one GPU, by `Partition.index`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartitionSet(u64);

// A view holds no GPU that is past this limit, so every index has a bit.
const _: () = assert!(MAX_PARTITIONS_PER_GPU <= u64::BITS as usize);

impl PartitionSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    pub fn only(index: u32) -> Self {
        Self(1 << index)
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn contains(self, index: u32) -> bool {
        self.0 & Self::only(index).0 != 0
    }

    pub fn insert(&mut self, index: u32) {
        *self = *self | Self::only(index);
    }

    /// The `count` partitions with the lowest indexes, or all of them if there are no more.
    pub fn lowest(self, count: u32) -> Self {
        let mut rest = self.0;
        for _ in 0..count.min(self.len()) {
            rest ^= 1 << rest.trailing_zeros();
        }
        Self(self.0 ^ rest)
    }
}

impl BitOr for PartitionSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_partitions_are_at_most_all_of_them() {
        let low = PartitionSet::only(1) | PartitionSet::only(4);
        let all = low | PartitionSet::only(63);
        assert_eq!(all.lowest(0), PartitionSet::NONE);
        assert_eq!(all.lowest(2), low);
        assert_eq!(all.lowest(u32::MAX), all);
    }
}
