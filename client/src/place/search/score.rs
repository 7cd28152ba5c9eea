//! How sets with equal cuts are ranked.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use crate::place::shape::Edge;

/// Each of the four sums of a [`Score`] has this many bits to itself.
const FIELD_BITS: u32 = 15;

/// The bits of two sums: one of links, and below it one of closeness.
const PAIR_OF_FIELDS_BITS: u32 = 2 * FIELD_BITS;

/// Four sums in one number, so that one addition updates them all and one comparison ranks them.
///
/// The greater score is the better. From the most significant, the sums are the links within the
/// set, the closeness within the set, and then the links and the closeness among the free GPUs that
/// the set leaves. The last two count from what all the free GPUs have, so they are never above
/// zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score(i64);

/// The links within a set, and then its closeness. The greater is the better. Unlike a whole
/// [`Score`], it can be compared between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cohesion(i64);

impl Score {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);

    /// What an edge is worth within the set.
    pub fn within_set(edge: Edge) -> Self {
        Self(Self::left_over(edge).0 << PAIR_OF_FIELDS_BITS)
    }

    /// What an edge is worth among the GPUs that are left for later jobs.
    pub fn left_over(edge: Edge) -> Self {
        Self(i64::from(edge.links) << FIELD_BITS | edge.closeness as i64)
    }

    pub fn cohesion(self) -> Cohesion {
        // The two lower sums are never above zero, so rounding up leaves the upper two.
        Cohesion(-(-self.0 >> PAIR_OF_FIELDS_BITS))
    }
}

impl Add for Score {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Score {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Score {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl SubAssign for Score {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
