//! GPUs that run slower than they should, or with less protection.

use gputopo_proto::v1::{Device, Slowdown};

use crate::health::inspection::Inspection;
use crate::health::majority::majority;
use crate::health::{Code, Observation};

/// A limit below this share of the sisters' costs a job more than the spread between chips does.
const LOWEST_FAIR_POWER_PERCENT: u64 = 90;
/// Cards for desks are sold with ECC off, and most stay so.
const DESKTOP_BRANDS: [&str; 4] = ["GeForce", "RTX", "Quadro", "TITAN"];

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in inspection.described_gpus() {
        for slowdown in gpu.slowdowns() {
            inspection.report(judge_slowdown(slowdown).on_gpu(gpu));
        }
        inspect_power_limit(inspection, gpu);
        inspect_ecc_mode(inspection, gpu);
    }
}

fn judge_slowdown(slowdown: Slowdown) -> Observation {
    let code = Code::GpuThrottled;
    match slowdown {
        Slowdown::Heat => Observation::warn(code, "heat holds its clocks down"),
        Slowdown::SevereHeat => Observation::fail(code, "heat has cut its clocks by half or more"),
        Slowdown::PowerBrake => Observation::fail(code, "its power supply holds its clocks down"),
        Slowdown::Hardware => Observation::fail(code, "its hardware has cut its clocks"),
        Slowdown::Unspecified => Observation::warn(code, "a fault holds its clocks down"),
    }
}

fn sisters<'a>(inspection: &Inspection<'a>, gpu: &'a Device) -> impl Iterator<Item = &'a Device> {
    let all = inspection.described_gpus();
    all.filter(|other| other.model == gpu.model && other.index != gpu.index)
}

fn inspect_power_limit<'a>(inspection: &mut Inspection<'a>, gpu: &'a Device) {
    let Some(own) = gpu.power_limit_watts else {
        return;
    };
    let limits = sisters(inspection, gpu).filter_map(|sister| sister.power_limit_watts);
    // Where several are capped, most sisters may not agree. The highest limit is then the measure.
    let limits: Vec<u32> = limits.collect();
    let usual = majority(limits.iter().copied()).map(|usual| usual.value);
    if let Some(usual) = usual.or(limits.into_iter().max())
        && u64::from(own) * 100 < u64::from(usual) * LOWEST_FAIR_POWER_PERCENT
    {
        let message = format!("its power limit is {own} W; its sister GPUs have {usual} W");
        inspection.report(Observation::warn(Code::PowerLimit, message).on_gpu(gpu));
    }
}

fn inspect_ecc_mode<'a>(inspection: &mut Inspection<'a>, gpu: &'a Device) {
    if gpu.ecc_enabled != Some(false) {
        return;
    }
    let is_for_desks = DESKTOP_BRANDS.iter().any(|brand| gpu.model.contains(brand));
    if !is_for_desks || sisters(inspection, gpu).any(Device::ecc_enabled) {
        let message = "ECC is off, so a memory error would go unseen";
        inspection.report(Observation::warn(Code::EccOff, message).on_gpu(gpu));
    }
}
