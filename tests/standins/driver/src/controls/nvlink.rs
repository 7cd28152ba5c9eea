//! Controls about a GPU's NVLinks.

use super::Call;
use crate::scenario::{self, Gpu, Scenario};
use crate::{Out, status};

const GET_CAPS: u32 = 0x2080_3001;
const GET_STATUS: u32 = 0x2080_3002;

const ALL_CAPABILITIES: u32 = 0x1ff;
/// The driver's structs have room for this many links.
const MAX_LINKS: usize = 32;
const SWITCH_PCI_ID: u32 = 0x22a3_10de;

pub fn answer(scenario: &Scenario, slot: u32, gpu: &Gpu, call: &Call) -> Option<u32> {
    let out = call.parameters;
    Some(match call.number {
        GET_CAPS if gpu.links == 0 => status::NOT_SUPPORTED,
        GET_CAPS => {
            if !gpu.has_mig_on() {
                out.put(0, ALL_CAPABILITIES);
                out.put(4, [version_code(gpu); 2]);
            }
            out.put(8, [mask_of(gpu.links), mask_of(gpu.enabled_links())])
        }
        GET_STATUS => {
            let entry_bytes = (call.size - 8) / MAX_LINKS;
            for link in 0..gpu.enabled_links() {
                let entry = LinkEntry {
                    out: out.at(8 + entry_bytes * link as usize),
                    entry_bytes,
                    link,
                };
                entry.fill(scenario, slot, gpu);
            }
            out.put(0, mask_of(gpu.enabled_links()))
        }
        _ => return None,
    })
}

fn mask_of(links: u32) -> u32 {
    ((1u64 << links) - 1) as u32
}

/// The kernel's code for the NVLink generation, which is not NVML's.
fn version_code(gpu: &Gpu) -> u8 {
    match gpu.compute_capability {
        (7, 0) => 2,
        (7, _) => 4,
        (8, 0) => 5,
        (8, _) => 6,
        _ => 7,
    }
}

struct LinkEntry {
    out: Out,
    entry_bytes: usize,
    link: u32,
}

impl LinkEntry {
    fn fill(&self, scenario: &Scenario, slot: u32, gpu: &Gpu) {
        const INIT: u32 = 0;
        const ACTIVE: u32 = 3;
        const SLEEP: u32 = 5;
        const SUBLINK_OFF: u8 = 7;
        const NO_DEVICE: u64 = 255;
        const LANES: u8 = 2;
        let out = self.out;
        let lane_megabits = gpu.link_megabytes * 8 / u32::from(LANES);
        out.put(0, ALL_CAPABILITIES);
        out.put(5, LANES);
        out.put(15, version_code(gpu));
        out.put(20, 1_660_000u32);
        out.put(36, lane_megabits);
        out.put(
            48,
            (u64::from(gpu.link_megabytes) * 1_000_000).div_ceil(1024) as u32,
        );
        out.put(59, self.link as u8);
        if !scenario.link_is_up(slot, self.link) {
            out.put(8, INIT);
            out.put(12, [SUBLINK_OFF; 2]);
            out.put(58, u8::MAX);
            self.far_end().put(24, NO_DEVICE);
            return;
        }
        out.put(
            8,
            if gpu.sleeping_links.contains(&self.link) {
                SLEEP
            } else {
                ACTIVE
            },
        );
        out.put(56, true);
        out.put(58, scenario::far_link(self.link) as u8);
        self.fill_far_end(gpu);
    }

    /// Release 555 put eight more bytes before it.
    fn far_end(&self) -> Out {
        self.out.at(self.entry_bytes - 96)
    }

    fn fill_far_end(&self, gpu: &Gpu) {
        const GPU: u64 = 2;
        const SWITCH: u64 = 3;
        const ADDRESS_IS_VALID: u32 = 1;
        let far = self.far_end();
        let is_gpu = gpu.peer_of(self.link).is_some();
        far.put(24, if is_gpu { GPU } else { SWITCH });
        if !gpu.hides_far_ends {
            far.put(0, ADDRESS_IS_VALID);
            far.put(8, gpu.far_bus(self.link) as u16);
            far.put(
                16,
                if is_gpu {
                    scenario::GPU_PCI_ID
                } else {
                    SWITCH_PCI_ID
                },
            );
        }
    }
}
