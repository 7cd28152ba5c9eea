//! What happens to one simulated node over time.

use anyhow::{Context, Result};

use super::breakage::{Course, FaultKind, Strike, reload_driver};
use super::choice::choice_name;
use super::faults::{Fault, UPTIME_AT_START_MS};
use super::machine::Machine;
use super::presets::Preset;

/// The ranks from here on belong to no node, and so supply spare GPUs with new UUIDs.
const FIRST_SPARE_RANK: u32 = 1_000_000;
const SPARES_PER_NODE: u32 = 1000;

pub struct Scenario {
    pub name: String,
    pub preset: Preset,
    rank: u32,
    faults: Vec<PlacedFault>,
}

struct PlacedFault {
    fault: Fault,
    /// The position of its GPU in the machine.
    gpu: usize,
}

impl Scenario {
    /// A fault that does not fit the node is refused now, and not when it strikes.
    pub fn new(name: String, preset: Preset, rank: u32, faults: Vec<Fault>) -> Result<Self> {
        let mut placed = Vec::new();
        for fault in faults {
            let gpu = try_out(&fault, Machine::sound(preset, rank))
                .with_context(|| format!("--fault {name}:{}", choice_name(&fault.kind)))?;
            placed.push(PlacedFault { fault, gpu });
        }
        Ok(Self {
            name,
            preset,
            rank,
            faults: placed,
        })
    }

    fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.faults.iter().map(|placed| &placed.fault)
    }

    pub fn is_silent_at(&self, now_ms: u64) -> bool {
        self.faults()
            .any(|fault| fault.kind == FaultKind::Silent && fault.stands_at(now_ms))
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// The moments at which a fault strikes or heals, in order.
    pub fn turning_points_ms(&self) -> Vec<u64> {
        let strikes = self.faults().map(|fault| fault.strikes_ms);
        let mut moments: Vec<u64> = strikes
            .chain(self.faults().filter_map(|fault| fault.heals_ms))
            .collect();
        moments.sort_unstable();
        moments.dedup();
        moments
    }

    /// Whether the node will always be as it is at the start.
    pub fn is_at_rest(&self) -> bool {
        self.faults().all(|fault| {
            fault.strikes_ms < UPTIME_AT_START_MS
                && fault.heals_ms.is_none()
                && fault.kind.spec().course == Course::Steady
        })
    }

    pub fn machine_at(&self, now_ms: u64) -> Machine {
        let mut machine = Machine::sound(self.preset, self.rank);
        for (PlacedFault { fault, gpu }, number) in self.faults.iter().zip(0..) {
            let spec = fault.kind.spec();
            if fault.stands_at(now_ms) {
                let strike = Strike {
                    gpu: *gpu,
                    age_ms: now_ms - fault.strikes_ms,
                };
                // It fits a sound machine, so it fails only where another fault has left nothing to break.
                let _ = (spec.strike)(&mut machine, strike);
            } else if let Some(heals_ms) = fault.heals_ms.filter(|_| fault.has_healed_at(now_ms))
                && spec.course == Course::LoggedUntilReload
            {
                reload_driver(&mut machine, now_ms - heals_ms);
            } else if fault.has_healed_at(now_ms) && spec.course == Course::RepeatsUntilReplaced {
                let spare_rank = FIRST_SPARE_RANK + self.rank * SPARES_PER_NODE + number;
                let spare = self.preset.node(spare_rank).devices.swap_remove(*gpu);
                let device = &mut machine.gpus[*gpu].device;
                device.uuid = spare.uuid;
                device.serial = spare.serial;
            }
        }
        machine
    }
}

/// The position of the fault's GPU, if the fault can strike there.
fn try_out(fault: &Fault, mut machine: Machine) -> Result<usize> {
    let found = machine
        .gpus
        .iter()
        .position(|gpu| fault.gpu.matches(&gpu.device));
    let gpu = found.with_context(|| format!("it has no GPU {}", fault.gpu))?;
    (fault.kind.spec().strike)(&mut machine, Strike { gpu, age_ms: 0 })?;
    Ok(gpu)
}
