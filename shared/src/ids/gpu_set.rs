//! Sets of one node's GPUs.

use std::fmt;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};

use super::id_set::IdSet;

/// Some GPUs of one node, by `Device.index`. It prints as a list, such as `0-2,5`.
///
/// `a | b` is the union, `a & b` the intersection, and `a - b` the difference. No node has an index
/// of 64 or more, so such an index is in no set, and adding it changes nothing.
///
/// ```
/// # use gputopo_shared::ids::gpu_set::GpuSet;
/// let busy = GpuSet::from_iter([1, 2]);
/// let free = GpuSet::first(8) - busy;
/// assert_eq!(free.to_string(), "0,3-7");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuSet(u64);

impl GpuSet {
    /// No GPU.
    pub const NONE: Self = Self(0);

    /// Every GPU that a node can have.
    pub const ALL: Self = Self(u64::MAX);

    /// The set that holds only the GPU with this index.
    #[inline]
    pub const fn only(index: u32) -> Self {
        match 1u64.checked_shl(index) {
            Some(bit) => Self(bit),
            None => Self::NONE,
        }
    }

    /// The GPUs of a node that has `count` of them.
    #[inline]
    pub const fn first(count: usize) -> Self {
        if count >= crate::MAX_GPUS_PER_NODE {
            Self::ALL
        } else {
            Self((1 << count) - 1)
        }
    }

    /// The set that holds GPU `n` where bit `n` is set.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The reverse of [`Self::from_bits`].
    #[inline]
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// How many GPUs it holds.
    #[inline]
    pub const fn len(self) -> u32 {
        self.0.count_ones()
    }

    /// Whether it holds no GPU.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it holds the GPU with this index.
    #[inline]
    pub const fn contains(self, index: u32) -> bool {
        self.overlaps(Self::only(index))
    }

    /// Whether it holds every GPU of `other`.
    #[inline]
    pub const fn contains_all(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    /// Whether the two sets have a GPU in common.
    #[inline]
    pub const fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Adds the GPU with this index.
    #[inline]
    pub fn insert(&mut self, index: u32) {
        *self |= Self::only(index);
    }

    /// The indexes of its GPUs, lowest first.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = u32> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| rest.trailing_zeros())?;
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

impl FromIterator<u32> for GpuSet {
    fn from_iter<Indexes: IntoIterator<Item = u32>>(indexes: Indexes) -> Self {
        let each = indexes.into_iter().map(Self::only);
        each.fold(Self::NONE, BitOr::bitor)
    }
}

impl BitOr for GpuSet {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for GpuSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl BitAnd for GpuSet {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitAndAssign for GpuSet {
    #[inline]
    fn bitand_assign(&mut self, other: Self) {
        *self = *self & other;
    }
}

impl Sub for GpuSet {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl SubAssign for GpuSet {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl fmt::Display for GpuSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.iter().collect::<IdSet>().fmt(out)
    }
}

impl fmt::Debug for GpuSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_past_the_limit_is_in_no_set() {
        let set = GpuSet::from_iter([0, 1, 2, 5, 63, 64, u32::MAX]);
        assert_eq!(set.to_string(), "0-2,5,63");
        assert!(!GpuSet::ALL.contains(64));
    }

    #[test]
    fn a_node_may_have_no_gpu_or_as_many_as_the_limit() {
        assert_eq!(GpuSet::first(0), GpuSet::NONE);
        assert_eq!(GpuSet::first(63).len(), 63);
        assert_eq!(GpuSet::first(64), GpuSet::ALL);
    }

    #[test]
    fn the_operators_are_those_of_sets() {
        let low = GpuSet::from_iter([0, 1]);
        let high = GpuSet::from_iter([1, 2]);
        assert_eq!((low | high).to_string(), "0-2");
        assert_eq!((low & high).to_string(), "1");
        assert_eq!((low - high).to_string(), "0");
        assert!(low.overlaps(high) && !low.contains_all(high));
    }
}
