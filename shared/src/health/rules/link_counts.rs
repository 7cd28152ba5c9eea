//! Links that are not listed at all. Files and KFD list only the links that work, so there a dead
//! link shows only as a count that is too low.

use gputopo_proto::v1::{Aspect, Cause, Device, FarEnd, Link, LinkKind, Vendor};

use crate::health::inspection::Inspection;
use crate::health::majority::majority;
use crate::health::{Code, Observation};
use crate::ids::gpu_set::GpuSet;
use crate::text::counted;
use crate::topology::pcie::home_numa_node;
use crate::topology::status::has_problem;
use crate::topology::wiring::{Wiring, has_mig_on, links_up, wiring};

/// Fewer GPUs that agree do not show what the rest should have.
const MIN_GPUS_THAT_AGREE: usize = 3;
const PAIRS_OF_FOUR: [[usize; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];
const POWER9_SECOND_NUMA_NODE: u32 = 8;

pub(super) fn inspect(inspection: &mut Inspection) {
    inspect_mesh_of_four(inspection);
    inspect_against_sisters(inspection);
    inspect_against_the_past(inspection);
    if inspection.is_imported() {
        inspect_bridges(inspection);
    } else {
        inspect_absence(inspection);
    }
}

fn inspect_against_the_past(inspection: &mut Inspection) {
    for gpu in inspection.described_gpus() {
        if let Some(before) = gpu.remembered_links {
            let message = format!(
                "it lists {}, and has had {before}",
                counted(gpu.links.len(), "link")
            );
            inspection.report(Observation::fail(Code::LinksMissing, message).on_gpu(gpu));
        }
    }
}

fn shows_no_link(gpu: &Device) -> bool {
    gpu.links.is_empty()
        && matches!(wiring(gpu), Wiring::Baseboard { .. })
        && !has_problem(gpu, Aspect::Links)
}

/// Modules with no NVLink only warn. It can be switched off on purpose, and a vGPU may have none.
fn inspect_absence(inspection: &mut Inspection) {
    let gpus = inspection.described_gpus();
    if gpus.clone().count() > 1 && gpus.clone().all(shows_no_link) {
        let message = "the driver shows no NVLink at all, though this model has it";
        let all = gpus.map(|gpu| gpu.index).collect();
        inspection.report(Observation::warn(Code::LinksMissing, message).on_gpus(all));
    }
}

fn lists_only_working_links(gpu: &Device) -> bool {
    let has_unread_links = gpu
        .problems
        .iter()
        .any(|problem| problem.aspect() == Aspect::Links && problem.cause() != Cause::NotSupported);
    links_up(gpu) == gpu.links.len() && !has_unread_links
}

/// Whether every GPU should have as many links as `typical`. Bridged pairs beside lone cards differ
/// by design, and so do the dies of an MI250.
fn is_uniform_by_design(inspection: &Inspection, typical: &Device) -> bool {
    let own = typical.index as usize;
    if inspection.graph.to_switch(own).links > 0 {
        return true;
    }
    let count = inspection.node.devices.len();
    let peers = (0..count)
        .filter(|peer| inspection.graph.one_way(own, *peer).links > 0)
        .count();
    if typical.links.first().map(Link::kind) == Some(LinkKind::Xgmi) {
        // A full mesh has one link to each other GPU, less the one that may have died.
        peers == links_up(typical) && peers + 2 >= count
    } else {
        peers >= 2 && count.is_power_of_two() && !matches!(wiring(typical), Wiring::Bridged { .. })
    }
}

fn inspect_against_sisters(inspection: &mut Inspection) {
    let gpus = inspection.described_gpus().filter(|gpu| !has_mig_on(gpu));
    let Some(usual) = majority(gpus.clone().map(links_up)) else {
        return;
    };
    let Some(typical) = gpus.clone().find(|gpu| links_up(gpu) == usual.value) else {
        return;
    };
    if usual.count < MIN_GPUS_THAT_AGREE {
        return;
    }
    for gpu in gpus {
        if links_up(gpu) < usual.value
            && gpu.remembered_links.is_none()
            && gpu.model == typical.model
            && lists_only_working_links(gpu)
            && is_uniform_by_design(inspection, typical)
        {
            let links = counted(links_up(gpu), "link");
            let message = format!("{links}; {} other GPUs have {}", usual.count, usual.value);
            inspection.report(Observation::fail(Code::LinksMissing, message).on_gpu(gpu));
        }
    }
}

/// On a board of four, a dead link weakens half of the GPUs, so no majority of them shows it. But
/// one of the six pairs differs from the other five.
fn inspect_mesh_of_four(inspection: &mut Inspection) {
    let devices = &inspection.node.devices;
    let all_links_work = devices
        .iter()
        .all(|gpu| !gpu.links.is_empty() && links_up(gpu) == gpu.links.len());
    if devices.len() != 4 || !all_links_work {
        return;
    }
    let counts = PAIRS_OF_FOUR.map(|[a, b]| inspection.graph.direct(a, b).links);
    let Some(usual) = majority(counts).filter(|usual| usual.count + 1 == counts.len()) else {
        return;
    };
    for ([a, b], count) in PAIRS_OF_FOUR.into_iter().zip(counts) {
        if count < usual.value {
            let message = format!(
                "{} between gpu{a} and gpu{b}; the other pairs have {}",
                counted(count, "link"),
                usual.value
            );
            let pair = GpuSet::from_iter([a as u32, b as u32]);
            inspection.report(Observation::fail(Code::LinksMissing, message).on_gpus(pair));
        }
    }
}

/// POWER9 joins its pairs with three links. Where a file shows no sockets, two such pairs give it
/// away, because two bridges hardly fail alike.
fn is_power9(devices: &[Device]) -> bool {
    let all_have_three = devices.len() >= 4 && devices.iter().all(|gpu| gpu.links.len() == 3);
    all_have_three
        || devices.iter().any(|gpu| {
            home_numa_node(gpu) == Some(POWER9_SECOND_NUMA_NODE)
                || gpu.links.iter().any(|link| link.far_end() == FarEnd::Cpu)
        })
}

fn has_three_links_to_one_peer(gpu: &Device) -> bool {
    let [first, second, third] = &gpu.links[..] else {
        return false;
    };
    first.far_gpu.is_some() && first.far_gpu == second.far_gpu && first.far_gpu == third.far_gpu
}

fn inspect_bridges(inspection: &mut Inspection) {
    let devices = &inspection.node.devices;
    if is_power9(devices) {
        return;
    }
    for gpu in devices {
        if gpu.vendor() == Vendor::Nvidia && has_three_links_to_one_peer(gpu) {
            let message = "3 links to one peer; a bridge has 2 or 4";
            inspection.report(Observation::warn(Code::OddBridge, message).on_gpu(gpu));
        }
    }
}
