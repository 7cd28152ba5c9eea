//! What most of a group have, which shows what the rest should have.

/// A value that more than half of a group have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Majority<T> {
    pub value: T,
    /// How many have it.
    pub count: usize,
}

/// `None` when no value is that of more than half.
pub fn majority<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<Majority<T>> {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_unstable();
    let value = *values.get(values.len() / 2)?;
    let count = values.iter().filter(|other| **other == value).count();
    (2 * count > values.len()).then_some(Majority { value, count })
}
