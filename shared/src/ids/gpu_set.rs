//! Sets of one node's GPUs.

use std::fmt;

use crate::ids::id_set::IdSet;

/// Some GPUs of one node, by `Device.index`. It prints as a list, such as `0-2,5`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct GpuSet(u64);

impl GpuSet {
    /// The set that holds GPU `n` where bit `n` is set.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The reverse of [`Self::from_bits`].
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// Whether it holds the GPU with this index.
    pub fn contains(self, index: u32) -> bool {
        self.0.checked_shr(index).is_some_and(|rest| rest & 1 == 1)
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
    fn it_holds_the_gpus_of_its_bits_and_no_others() {
        let set = GpuSet::from_bits(0b10_0111 | 1 << 63);
        assert_eq!(set.to_string(), "0-2,5,63");
        assert_eq!(
            [0, 3, 63, 64].map(|index| set.contains(index)),
            [true, false, true, false]
        );
    }
}
