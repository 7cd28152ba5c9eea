//! NVLink, XGMI and C2C links.

use gputopo_proto::v1::{Severity::*, *};
use gputopo_shared::wiring::{Wiring, links_fitted, links_up, wiring};
use gputopo_shared::{id_set::IdSet, pcie::home_numa_node, text::counted};

use super::{Code, Inspection, majority};

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in inspection.described_gpus() {
        inspect_down_links(inspection, gpu);
        inspect_symmetry(inspection, gpu);
        if let Some((up, all)) =
            gpu.c2c.and_then(|c2c| c2c.links_up.zip(c2c.links)).filter(|(up, all)| up < all)
        {
            inspection.find(Fail, Code::C2cDown, Some(gpu), format!("{up} of {all} C2C links up"));
        }
        let unread = gpu.problems.iter().any(|problem| problem.aspect() == Aspect::Links);
        if unread || gpu.links.iter().any(|link| link.state() == LinkState::Unspecified) {
            inspection.skip("link state", "the driver does not give it for every link");
        }
    }
    inspect_link_counts(inspection);
    if inspection.is_imported() {
        inspection.skip("link speed", "");
        inspect_bridges(inspection);
    }
}

fn down_links(gpu: &Device) -> impl Iterator<Item = &Link> {
    gpu.links.iter().filter(|link| link.state() == LinkState::Down)
}

fn inspect_down_links(inspection: &mut Inspection, gpu: &Device) {
    let devices = &inspection.node.devices;
    // The lost GPU's own finding covers the links to it.
    let leads_to_lost_gpu = |link: &&Link| {
        link.far_gpu
            .and_then(|far| devices.get(far as usize))
            .is_some_and(|far| far.status() == DeviceStatus::Lost)
    };
    let down: Vec<&Link> = down_links(gpu).filter(|link| !leads_to_lost_gpu(link)).collect();
    let Some(first) = down.first() else { return };

    let (up, fitted) = (links_up(gpu), links_fitted(gpu));
    let sisters = || {
        inspection
            .described_gpus()
            .filter(|other| other.model == gpu.model && other.index != gpu.index)
    };
    let most_up = sisters().map(links_up).max().unwrap_or(0);
    let was_up = down.iter().any(|link| link.far_end() != FarEnd::Unspecified);
    // Half of a cube mesh, as clouds rent it, has its links to the other half inactive.
    let is_part_of_a_mesh =
        devices.len() <= 4 && matches!(gpu.architecture.as_str(), "pascal" | "volta");
    let severity = match wiring(gpu) {
        _ if was_up => Fail,
        _ if is_part_of_a_mesh => Warn,
        Wiring::Baseboard { .. } if up > 0 || most_up > 0 || devices.len() >= 8 => Fail,
        _ if up > 0 && up < most_up => Fail,
        // A guest with one GPU of a board has no use for links.
        _ if devices.len() == 1 => return,
        _ => Warn,
    };
    let mut message = format!(
        "{up} of {fitted} links up; down: {}",
        down.iter().map(|link| link.index).collect::<IdSet>()
    );
    if most_up > up {
        message += &format!(
            "; {} have {most_up}",
            counted(sisters().filter(|other| links_up(other) == most_up).count(), "other GPU")
        );
    }
    inspection.find(
        severity,
        if first.kind() == LinkKind::Xgmi { Code::XgmiDown } else { Code::NvlinkDown },
        Some(gpu),
        message,
    );
}

fn inspect_symmetry(inspection: &mut Inspection, gpu: &Device) {
    let all_known_up = |gpu: &Device| {
        gpu.links
            .iter()
            .all(|link| !matches!(link.state(), LinkState::Down | LinkState::Unspecified))
    };
    let is_read = |gpu: &Device| {
        !gpu.links.is_empty()
            || gpu.problems.iter().all(|problem| problem.aspect() != Aspect::Links)
    };
    for peer in inspection.described_gpus() {
        let (own, other) = (gpu.index as usize, peer.index as usize);
        let (reported, answered) = (
            inspection.graph.one_way(own, other).links,
            inspection.graph.one_way(other, own).links,
        );
        if reported < answered && all_known_up(gpu) && is_read(gpu) {
            let message = format!(
                "it reports {} to gpu{other}, which reports {answered}",
                counted(reported, "link")
            );
            inspection.find(Fail, Code::LinkAsymmetric, Some(gpu), message);
        }
    }
}

/// For sources that list only the links that work: files, and KFD.
fn inspect_link_counts(inspection: &mut Inspection) {
    let count = inspection.node.devices.len();
    inspect_full_mesh(inspection);
    let described = inspection.described_gpus();
    let gpus = || described.clone();
    let Some((usual, sisters)) =
        majority(gpus().map(links_up)).filter(|(usual, sisters)| *usual > 0 && *sisters >= 3)
    else {
        return;
    };
    let Some(typical) = gpus().find(|gpu| links_up(gpu) == usual) else { return };
    let peers = (0..count)
        .filter(|peer| inspection.graph.one_way(typical.index as usize, *peer).links > 0)
        .count();
    // Bridged pairs beside lone cards are by design, and so are MI250's uneven counts.
    let is_uniform_by_design = match typical.links.first().map(Link::kind) {
        _ if inspection.graph.to_switch(typical.index as usize).links > 0 => true,
        Some(LinkKind::Xgmi) => peers == usual && peers + 2 >= count,
        _ => {
            peers >= 2
                && count.is_power_of_two()
                && !matches!(wiring(typical), Wiring::Bridged { .. })
        }
    };
    let lists_only_working_links = |gpu: &Device| {
        links_up(gpu) == gpu.links.len()
            && gpu.problems.iter().all(|problem| {
                problem.aspect() != Aspect::Links || problem.cause() == Cause::NotSupported
            })
    };
    for gpu in gpus().filter(|gpu| {
        is_uniform_by_design
            && gpu.model == typical.model
            && links_up(gpu) < usual
            && lists_only_working_links(gpu)
    }) {
        inspection.find(
            Fail,
            Code::LinksMissing,
            Some(gpu),
            format!("{}; {sisters} other GPUs have {usual}", counted(links_up(gpu), "link")),
        );
    }
}

/// On a four-GPU board a dead link weakens half of the GPUs, so no majority of them shows it. One of
/// the six pairs does.
fn inspect_full_mesh(inspection: &mut Inspection) {
    let (devices, pairs) =
        (&inspection.node.devices, [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]);
    if devices.len() != 4
        || devices.iter().any(|gpu| gpu.links.is_empty() || links_up(gpu) != gpu.links.len())
    {
        return;
    }
    let counts = pairs.map(|(a, b)| inspection.graph.direct(a, b).links);
    let Some((usual, 5)) = majority(counts.into_iter()) else { return };
    for ((a, b), count) in pairs.into_iter().zip(counts).filter(|(_, count)| *count < usual) {
        let message = format!(
            "{} between gpu{a} and gpu{b}; the other pairs have {usual}",
            counted(count, "link")
        );
        [a, b].into_iter().for_each(|gpu| {
            inspection.find(Fail, Code::LinksMissing, Some(&devices[gpu]), message.clone())
        });
    }
}

/// POWER9 joins its pairs with three links, and numbers its sockets 0 and 8.
fn inspect_bridges(inspection: &mut Inspection) {
    let devices = &inspection.node.devices;
    let is_power9 = devices.iter().any(|gpu| {
        home_numa_node(gpu) == Some(8) || gpu.links.iter().any(|link| link.far_end() == FarEnd::Cpu)
    });
    for gpu in devices
        .iter()
        .filter(|gpu| !is_power9 && gpu.vendor() == Vendor::Nvidia && gpu.links.len() == 3)
    {
        if gpu
            .links
            .iter()
            .all(|link| link.far_gpu.is_some() && link.far_gpu == gpu.links[0].far_gpu)
        {
            inspection.find(
                Warn,
                Code::OddBridge,
                Some(gpu),
                "3 links to one peer; a bridge has 2 or 4".into(),
            );
        }
    }
}
