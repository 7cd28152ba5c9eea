//! Some nodes, known only by how much each can give a job.

/// The number of nodes of each size.
#[derive(Clone, Default)]
pub struct Sizes {
    /// By size.
    node_counts: Vec<u32>,
}

impl Sizes {
    pub fn insert(&mut self, size: u32) {
        self.make_room_for(size);
        self.node_counts[size as usize] += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.make_room_for(other.largest());
        for (count, more) in self.node_counts.iter_mut().zip(&other.node_counts) {
            *count += more;
        }
    }

    /// `other` must have been added.
    pub fn remove(&mut self, other: &Self) {
        for (count, fewer) in self.node_counts.iter_mut().zip(&other.node_counts) {
            *count -= fewer;
        }
    }

    fn make_room_for(&mut self, size: u32) {
        if self.node_counts.len() <= size as usize {
            self.node_counts.resize(size as usize + 1, 0);
        }
    }

    /// No node is larger than this.
    pub fn largest(&self) -> u32 {
        self.node_counts.len().saturating_sub(1) as u32
    }

    /// The fewest nodes that give `amount` together. It is `None` if all of them give less.
    pub fn nodes_for(&self, amount: u32) -> Option<u32> {
        let mut missing = amount;
        let mut nodes = 0;
        for size in (1..=self.largest()).rev() {
            let count = self.node_counts[size as usize];
            if missing <= count * size {
                return Some(nodes + missing.div_ceil(size));
            }
            missing -= count * size;
            nodes += count;
        }
        (missing == 0).then_some(nodes)
    }

    /// Each node's size, with the largest first.
    pub fn largest_first(&self) -> impl Iterator<Item = u32> {
        let sizes = (1..=self.largest()).rev();
        sizes.flat_map(|size| std::iter::repeat_n(size, self.node_counts[size as usize] as usize))
    }

    /// The sum of what each node is worth, leaving out those that are worth less than nothing.
    pub fn total_worth(&self, worth_of_size: impl Fn(u32) -> i64) -> i64 {
        let counts = self.node_counts.iter().zip(0..);
        counts
            .map(|(count, size)| i64::from(*count) * worth_of_size(size).max(0))
            .sum()
    }
}

impl FromIterator<u32> for Sizes {
    fn from_iter<Each: IntoIterator<Item = u32>>(each: Each) -> Self {
        // Most nodes have at most eight GPUs.
        let node_counts = Vec::with_capacity(9);
        let mut sizes = Self { node_counts };
        for size in each {
            sizes.insert(size);
        }
        sizes
    }
}
