//! TPC masks of any width.

use std::collections::BTreeMap;

use gputopo_proto::v1::Gpc;
use num_bigint::BigUint;

/// The GPCs of a chip, given the GPC of TPC 0, of TPC 1, and so on.
pub fn gpcs_from_tpc_owners(owners: impl IntoIterator<Item = u32>) -> Vec<Gpc> {
    let mut masks = BTreeMap::<u32, BigUint>::new();
    for (gpc, tpc) in owners.into_iter().zip(0..) {
        masks.entry(gpc).or_default().set_bit(tpc, true);
    }
    let gpc = |(id, mask): (u32, BigUint)| Gpc {
        id,
        tpc_mask: format!("{mask:#x}"),
        tpc_count: mask.count_ones() as u32,
    };
    masks.into_iter().map(gpc).collect()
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
