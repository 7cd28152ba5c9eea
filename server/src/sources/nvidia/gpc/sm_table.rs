//! The driver's table of which GPC and TPC each SM is in.
//!
//! Its layout changes between releases. The driver refuses a block of the wrong size, so each known
//! layout is tried in turn.

use std::collections::BTreeSet;

use gputopo_proto::v1::{Aspect, Cause, GpcLayout, GpcSource, Problem};

use super::mask::{gpcs_from_tpc_owners, has_dense_ids, has_gpcs_of_sizes};
use super::refusal::Refusal;
use super::resource_manager::block;
use super::subdevice::Subdevice;
use crate::sources::bytes::{set_bits, u16_at, u32_at};
use crate::sources::notes::problem;

const GR_GET_SM_TO_GPC_TPC_MAPPINGS: u32 = 0x2080_120f;
const GR_GET_GLOBAL_SM_ORDER: u32 = 0x2080_121b;
const GR_GET_GPC_MASK: u32 = 0x2080_122a;
const GR_GET_TPC_MASK: u32 = 0x2080_122b;

/// After a table's entries come their count and the MIG route.
const TRAILER_BYTES: usize = 24;
/// The parameters for either mask begin with the MIG route, which is all zeros without MIG.
const ROUTE_BYTES: usize = 16;
const MASK_PARAMETER_BYTES: usize = 24;

const MAX_SMS_PER_TPC: usize = 2;

/// One layout of the table. Each entry begins with two fields: an SM's GPC, and its TPC.
struct Format {
    source: GpcSource,
    command: u32,
    field_bytes: usize,
    entry_bytes: usize,
    entries: usize,
}

/// The driver has two commands that give the same facts. The newest layout of each comes first.
const FORMATS: [Format; 6] = [
    Format::sm_order(18),     // Releases 580 to 610.
    Format::sm_order(14),     // Release 575.
    Format::sm_order(12),     // Releases 525 to 570.
    Format::sm_mappings(512), // Release 610.
    Format::sm_mappings(240), // Releases 560 to 595.
    Format::sm_mappings(144), // Releases 525 to 555.
];

/// Where one SM is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SmPlace {
    gpc: u32,
    tpc_within_gpc: u32,
}

pub fn read(subdevice: &Subdevice) -> Result<GpcLayout, Problem> {
    // Any other refusal says more than a wrong size does.
    let mut most_telling = Refusal::WrongSize;
    for format in &FORMATS {
        match subdevice.control(format.command, format.blank_table()) {
            Ok(table) => return checked_layout(format, &table, subdevice),
            Err(Refusal::WrongSize) => {}
            Err(refusal) => most_telling = refusal,
        }
    }
    Err(most_telling.into_problem("SM table"))
}

fn checked_layout(
    format: &Format,
    table: &[u8],
    subdevice: &Subdevice,
) -> Result<GpcLayout, Problem> {
    if let Some(sms) = format.parse(table)
        && let Some(layout) = layout(format.source, &sms)
        && agrees_with_fuses(&layout, subdevice)
    {
        return Ok(layout);
    }
    let detail = "NVIDIA driver, SM table: it contradicts itself or the GPC and TPC masks";
    Err(problem(Aspect::Gpc, Cause::Malformed, detail))
}

impl Format {
    const fn sm_order(entry_bytes: usize) -> Self {
        Self {
            source: GpcSource::DriverSmOrder,
            command: GR_GET_GLOBAL_SM_ORDER,
            field_bytes: size_of::<u16>(),
            entry_bytes,
            entries: 512,
        }
    }

    const fn sm_mappings(entries: usize) -> Self {
        Self {
            source: GpcSource::DriverSmMappings,
            command: GR_GET_SM_TO_GPC_TPC_MAPPINGS,
            field_bytes: size_of::<u32>(),
            entry_bytes: 8,
            entries,
        }
    }

    fn trailer_offset(&self) -> usize {
        self.entries * self.entry_bytes
    }

    fn blank_table(&self) -> Vec<u8> {
        vec![0; self.trailer_offset() + TRAILER_BYTES]
    }

    fn parse(&self, table: &[u8]) -> Option<Vec<SmPlace>> {
        let sm_count = self.field_at(table, self.trailer_offset())? as usize;
        if sm_count > self.entries {
            return None;
        }
        let entries = table.chunks_exact(self.entry_bytes).take(sm_count);
        entries.map(|entry| self.parse_entry(entry)).collect()
    }

    fn parse_entry(&self, entry: &[u8]) -> Option<SmPlace> {
        Some(SmPlace {
            gpc: self.field_at(entry, 0)?,
            tpc_within_gpc: self.field_at(entry, self.field_bytes)?,
        })
    }

    fn field_at(&self, bytes: &[u8], offset: usize) -> Option<u32> {
        if self.field_bytes == size_of::<u16>() {
            u16_at(bytes, offset).map(u32::from)
        } else {
            u32_at(bytes, offset)
        }
    }
}

/// `None` unless the SMs of each TPC are neighbours in the table, and the GPC ids have no gaps.
fn layout(source: GpcSource, sms: &[SmPlace]) -> Option<GpcLayout> {
    let tpc_count = BTreeSet::from_iter(sms).len();
    let sms_per_tpc = sms.len().checked_div(tpc_count)?;
    if sms_per_tpc > MAX_SMS_PER_TPC {
        return None;
    }

    let mut owners = Vec::new();
    for tpc in sms.chunks(sms_per_tpc) {
        let is_one_whole_tpc = tpc.len() == sms_per_tpc && tpc.iter().all(|sm| *sm == tpc[0]);
        if !is_one_whole_tpc {
            return None;
        }
        owners.push(tpc[0].gpc);
    }
    let gpcs = gpcs_from_tpc_owners(owners);
    has_dense_ids(&gpcs).then(|| GpcLayout {
        source: source.into(),
        gpcs,
        sm_count: Some(sms.len() as u32),
        shader_counts: None,
    })
}

/// A driver that gives no masks does not disagree.
fn agrees_with_fuses(layout: &GpcLayout, subdevice: &Subdevice) -> bool {
    read_fused_sizes(subdevice).is_none_or(|sizes| has_gpcs_of_sizes(&layout.gpcs, sizes))
}

/// How many TPCs the fuses leave in each GPC that has any.
fn read_fused_sizes(subdevice: &Subdevice) -> Option<Vec<u32>> {
    let mut sizes = Vec::new();
    for gpc in set_bits(read_gpc_mask(subdevice)?.into()) {
        let tpc_count = read_tpc_mask(subdevice, gpc)?.count_ones();
        if tpc_count > 0 {
            sizes.push(tpc_count);
        }
    }
    Some(sizes)
}

fn read_gpc_mask(subdevice: &Subdevice) -> Option<u32> {
    let parameters = block(MASK_PARAMETER_BYTES, &[]);
    let reply = subdevice.control(GR_GET_GPC_MASK, parameters).ok()?;
    u32_at(&reply, ROUTE_BYTES)
}

/// After the route come the GPC that is asked about, and then its mask.
fn read_tpc_mask(subdevice: &Subdevice, gpc: u32) -> Option<u32> {
    let parameters = block(MASK_PARAMETER_BYTES, &[0, 0, 0, 0, gpc]);
    let reply = subdevice.control(GR_GET_TPC_MASK, parameters).ok()?;
    u32_at(&reply, ROUTE_BYTES + size_of_val(&gpc))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_first_tpc_of(gpc: u32) -> SmPlace {
        SmPlace {
            gpc,
            tpc_within_gpc: 0,
        }
    }

    #[test]
    fn nonsense_gives_no_layout() {
        let all_in_one_tpc = [0; 132].map(in_first_tpc_of);
        let split_tpc = [0, 1, 0, 1].map(in_first_tpc_of);
        let gap_in_gpcs = [0, 0, 2, 2].map(in_first_tpc_of);
        for sms in [&[][..], &all_in_one_tpc, &split_tpc, &gap_in_gpcs] {
            assert_eq!(layout(GpcSource::DriverSmOrder, sms), None, "{sms:?}");
        }
    }
}
