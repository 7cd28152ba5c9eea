//! Sets of positions that are joined two at a time.

/// Each position points towards the first position of its set.
pub(super) struct Partition(Vec<usize>);

impl Partition {
    /// Each of `count` positions starts in a set of its own.
    pub fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    pub fn join(&mut self, one: usize, other: usize) {
        let one = self.first_with(one);
        let other = self.first_with(other);
        self.0[one.max(other)] = one.min(other);
    }

    /// The first position of the set that holds this one.
    pub fn first_with(&mut self, mut position: usize) -> usize {
        while self.0[position] != position {
            // Halving the path keeps later walks short.
            self.0[position] = self.0[self.0[position]];
            position = self.0[position];
        }
        position
    }
}
