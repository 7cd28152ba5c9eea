//! The driver's table of which GPC and TPC each SM is in. Its layout changes between releases;
//! the driver refuses a block of the wrong size, so each known one is tried.

use std::collections::BTreeSet;

use crate::sources::nvidia::gpc::mask::gpcs_from_tpc_owners;
use gputopo_proto::v1::{Cause, GpcLayout, GpcSource, Problem};

use super::gpc_problem;
use super::resource_manager::{Refusal, Subdevice, WRONG_SIZE, WRONG_STRUCT, block};
use crate::sources::bytes::{u16_at, u32_at};

const GR_GET_SM_TO_GPC_TPC_MAPPINGS: u32 = 0x2080_120f;
const GR_GET_GLOBAL_SM_ORDER: u32 = 0x2080_121b;
const GR_GET_GPC_MASK: u32 = 0x2080_122a;
const GR_GET_TPC_MASK: u32 = 0x2080_122b;

/// After the entries come their count and the MIG route.
const TRAILER_BYTES: usize = 24;

struct Table {
    source: GpcSource,
    command: u32,
    field_bytes: usize,
    /// (entries, bytes in each), newest driver first.
    shapes: [(usize, usize); 3],
}

const TABLES: [Table; 2] = [
    Table {
        source: GpcSource::DriverSmOrder,
        command: GR_GET_GLOBAL_SM_ORDER,
        field_bytes: 2,
        shapes: [(512, 18), (512, 14), (512, 12)],
    },
    Table {
        source: GpcSource::DriverSmMappings,
        command: GR_GET_SM_TO_GPC_TPC_MAPPINGS,
        field_bytes: 4,
        shapes: [(512, 8), (240, 8), (144, 8)],
    },
];

pub fn read(subdevice: &Subdevice) -> Result<GpcLayout, Problem> {
    let mut refusal = Refusal::Status(WRONG_SIZE);
    for table in &TABLES {
        for (entries, entry_bytes) in table.shapes {
            match subdevice.control(
                table.command,
                block(entries * entry_bytes + TRAILER_BYTES, &[]),
            ) {
                Ok(reply) => {
                    let layout = table
                        .sms(&reply, entries, entry_bytes)
                        .and_then(|sms| layout(table.source, &sms));
                    return layout.filter(|layout| agrees_with_fuses(layout, subdevice)).ok_or_else(|| {
                        gpc_problem(Cause::Malformed, "NVIDIA driver, SM table: it contradicts itself or the GPC and TPC masks")
                    });
                }
                Err(Refusal::Status(WRONG_SIZE | WRONG_STRUCT)) => {}
                Err(other) => refusal = other,
            }
        }
    }
    Err(refusal.into_problem("SM table"))
}

impl Table {
    /// (GPC, TPC within it) of each SM.
    fn sms(&self, reply: &[u8], entries: usize, entry_bytes: usize) -> Option<Vec<(u32, u32)>> {
        let field = |offset| {
            if self.field_bytes == 2 {
                u16_at(reply, offset).map(u32::from)
            } else {
                u32_at(reply, offset)
            }
        };
        let count = field(entries * entry_bytes).filter(|count| *count as usize <= entries)?;
        (0..count as usize)
            .map(|sm| field(sm * entry_bytes).zip(field(sm * entry_bytes + self.field_bytes)))
            .collect()
    }
}

/// `None` unless each TPC's SMs are neighbours, and GPC ids are dense.
fn layout(source: GpcSource, sms: &[(u32, u32)]) -> Option<GpcLayout> {
    let sms_per_tpc = sms.len().checked_div(BTreeSet::from_iter(sms).len())?;
    let owner = |tpc: &[(u32, u32)]| {
        (tpc.len() == sms_per_tpc && tpc.iter().all(|sm| *sm == tpc[0])).then_some(tpc[0].0)
    };
    let gpcs = gpcs_from_tpc_owners(
        sms.chunks(sms_per_tpc)
            .map(owner)
            .collect::<Option<Vec<_>>>()?,
    );
    let is_plausible = sms_per_tpc <= 2 && gpcs.iter().zip(0..).all(|(gpc, rank)| gpc.id == rank);
    is_plausible.then(|| GpcLayout {
        source: source.into(),
        gpcs,
        sm_count: Some(sms.len() as u32),
        shader_counts: None,
    })
}

/// The masks number GPCs by position on the die, so only the sorted sizes can be compared. A
/// driver that gives no masks does not disagree.
fn agrees_with_fuses(layout: &GpcLayout, subdevice: &Subdevice) -> bool {
    let ask = |command, gpc, offset| {
        u32_at(
            &subdevice
                .control(command, block(24, &[0, 0, 0, 0, gpc]))
                .ok()?,
            offset,
        )
    };
    let fused_sizes = ask(GR_GET_GPC_MASK, 0, 16).and_then(|enabled| {
        let gpcs = (0..32).filter(|gpc| enabled >> gpc & 1 == 1);
        gpcs.map(|gpc| ask(GR_GET_TPC_MASK, gpc, 20).map(u32::count_ones))
            .collect::<Option<Vec<_>>>()
    });
    let sorted = |mut sizes: Vec<u32>| {
        sizes.retain(|size| *size > 0);
        sizes.sort_unstable();
        sizes
    };
    fused_sizes.is_none_or(|fused| {
        sorted(fused) == sorted(layout.gpcs.iter().map(|gpc| gpc.tpc_count).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nonsense_gives_no_layout() {
        let split_tpc = [(0, 0), (1, 0), (0, 0), (1, 0)];
        let gap_in_gpcs = [(0, 0), (0, 0), (2, 0), (2, 0)];
        for sms in [&[][..], &[(0, 0); 132], &split_tpc, &gap_in_gpcs] {
            assert_eq!(layout(GpcSource::DriverSmOrder, sms), None, "{sms:?}");
        }
    }
}
