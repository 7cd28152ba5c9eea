//! Builds the TPC masks of a chip, which may be of any width, and checks that they are plausible.

use std::collections::BTreeMap;

use gputopo_proto::v1::Gpc;
use num_bigint::BigUint;

/// The GPCs of a chip, given the GPC of TPC 0, of TPC 1, and so on.
pub fn gpcs_from_tpc_owners(owners: impl IntoIterator<Item = u32>) -> Vec<Gpc> {
    let mut masks = BTreeMap::<u32, BigUint>::new();
    for (gpc, tpc) in owners.into_iter().zip(0..) {
        masks.entry(gpc).or_default().set_bit(tpc, true);
    }
    let gpcs = masks.into_iter().map(|(id, mask)| Gpc {
        id,
        tpc_mask: format!("{mask:#x}"),
        tpc_count: mask.count_ones() as u32,
    });
    gpcs.collect()
}

/// Whether the ids count up from zero without a gap, as they do on every chip.
pub(super) fn has_dense_ids(gpcs: &[Gpc]) -> bool {
    gpcs.iter().zip(0..).all(|(gpc, rank)| gpc.id == rank)
}

/// Whether the GPCs have these numbers of TPCs, in any order. The fuses number GPCs by their
/// position on the die, so nothing more can be compared with them.
pub(super) fn has_gpcs_of_sizes(gpcs: &[Gpc], mut sizes: Vec<u32>) -> bool {
    let mut own_sizes: Vec<u32> = gpcs.iter().map(|gpc| gpc.tpc_count).collect();
    own_sizes.sort_unstable();
    sizes.sort_unstable();
    own_sizes == sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_interleave_and_pass_128_bits() {
        let gpcs = gpcs_from_tpc_owners((0..132).map(|tpc| tpc % 2));
        assert_eq!(gpcs[0].tpc_mask, format!("0x{}", "5".repeat(33)));
        assert_eq!(gpcs[1].tpc_mask, format!("0x{}", "a".repeat(33)));
        assert_eq!((gpcs[1].id, gpcs[1].tpc_count), (1, 66));
    }
}
