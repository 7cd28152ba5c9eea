//! NVLink, XGMI and C2C links.

use gputopo_proto::v1::Severity::*;
use gputopo_proto::v1::*;
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::text::{self, counted};
use gputopo_shared::topology::pcie::home_numa_node;
use gputopo_shared::topology::wiring::{
    self, Wiring, has_mig_on, links_fitted, links_up, was_up, wiring,
};

use super::{Code, Inspection, majority};

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in inspection.described_gpus() {
        inspect_down_links(inspection, gpu);
        inspect_symmetry(inspection, gpu);
        inspect_link_rate(inspection, gpu);
        if let Some((up, all)) = gpu
            .c2c
            .and_then(|c2c| c2c.links_up.zip(c2c.links))
            .filter(|(up, all)| up < all)
        {
            inspection.find(
                Fail,
                Code::C2cDown,
                Some(gpu),
                format!("{up} of {all} C2C links up"),
            );
        }
        let unread = gpu
            .problems
            .iter()
            .any(|problem| problem.aspect() == Aspect::Links);
        if has_mig_on(gpu) {
            inspection.skip("link state", "under MIG the driver withdraws NVLink");
        } else if unread
            || gpu
                .links
                .iter()
                .any(|link| link.state() == LinkState::Unspecified)
        {
            inspection.skip("link state", "the driver does not give it for every link");
        }
    }
    inspect_link_counts(inspection);
    if inspection.is_imported() {
        inspection.skip("link speed", "");
        inspect_bridges(inspection);
    } else {
        inspect_absence(inspection);
    }
}

fn inspect_link_rate(inspection: &mut Inspection, gpu: &Device) {
    let Some(slow) = wiring::slow_link(&inspection.node.devices, gpu) else {
        return;
    };
    let message = format!(
        "a link runs at {}; most of the node's run at {}",
        text::rate(slow.bytes_per_second),
        text::rate(slow.usual_bytes_per_second)
    );
    inspection.find(Warn, Code::LinkSlow, Some(gpu), message);
}

/// Modules that show no NVLink at all. It can be switched off on purpose, and a vGPU may have none.
fn inspect_absence(inspection: &mut Inspection) {
    let shows_no_link = |gpu: &Device| {
        gpu.links.is_empty()
            && matches!(wiring(gpu), Wiring::Baseboard { .. })
            && gpu
                .problems
                .iter()
                .all(|problem| problem.aspect() != Aspect::Links)
    };
    let mut gpus = inspection.described_gpus();
    if gpus.clone().count() > 1 && gpus.all(shows_no_link) {
        for gpu in inspection.described_gpus() {
            let message = "the driver shows no NVLink at all, though this model has it";
            inspection.find(Warn, Code::LinksMissing, Some(gpu), message.into());
        }
    }
}

/// Until the fabric manager has trained them, all links read as down. The fabric's finding says so.
fn awaits_training(inspection: &Inspection, gpu: &Device) -> bool {
    let registration = gpu
        .fabric
        .as_ref()
        .and_then(|fabric| fabric.nvlink.as_ref());
    let is_registering = registration.is_some_and(|nvlink| {
        matches!(
            nvlink.state(),
            RegistrationState::NotStarted | RegistrationState::InProgress
        )
    });
    let is_whole_board = || {
        inspection
            .described_gpus()
            .all(|other| links_up(other) == 0)
    };
    is_registering && (!gpu.links.iter().any(was_up) || is_whole_board())
}

/// A snapshot keeps the states that it was saved with, so unused links may be down in it.
fn down_links<'a>(devices: &[Device], gpu: &'a Device) -> impl Iterator<Item = &'a Link> + use<'a> {
    let unused = wiring::unused_links(devices, gpu);
    let links = gpu.links.iter().enumerate();
    links
        .filter(move |(position, link)| {
            link.state() == LinkState::Down && !unused.contains(position)
        })
        .map(|(_, link)| link)
}

fn inspect_down_links(inspection: &mut Inspection, gpu: &Device) {
    let devices = &inspection.node.devices;
    // The lost GPU's own finding covers the links to it.
    let leads_to_lost_gpu = |link: &&Link| {
        link.far_gpu
            .and_then(|far| devices.get(far as usize))
            .is_some_and(|far| far.status() == DeviceStatus::Lost)
    };
    let down: Vec<&Link> = down_links(devices, gpu)
        .filter(|link| !leads_to_lost_gpu(link))
        .collect();
    let Some(first) = down.first().filter(|_| !awaits_training(inspection, gpu)) else {
        return;
    };

    let up = links_up(gpu);
    let fitted = links_fitted(gpu);
    let sisters = || {
        inspection
            .described_gpus()
            .filter(|other| other.model == gpu.model && other.index != gpu.index)
    };
    let most_up = sisters().map(links_up).max().unwrap_or(0);
    // Half of a cube mesh, as clouds rent it, has its links to the other half inactive.
    let is_part_of_a_mesh =
        devices.len() <= 4 && matches!(gpu.architecture.as_str(), "pascal" | "volta");
    let severity = match wiring(gpu) {
        _ if down.iter().copied().any(was_up) => Fail,
        _ if is_part_of_a_mesh => Warn,
        Wiring::Baseboard { .. } if up > 0 || most_up > 0 || devices.len() >= 8 => Fail,
        _ if up > 0 && up < most_up => Fail,
        _ => Warn,
    };
    let mut message = format!(
        "{up} of {fitted} links up; down: {}",
        down.iter().map(|link| link.index).collect::<IdSet>()
    );
    if most_up > up {
        message += &format!(
            "; {} have {most_up}",
            counted(
                sisters().filter(|other| links_up(other) == most_up).count(),
                "other GPU"
            )
        );
    }
    inspection.find(
        severity,
        if first.kind() == LinkKind::Xgmi {
            Code::XgmiDown
        } else {
            Code::NvlinkDown
        },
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
            || gpu
                .problems
                .iter()
                .all(|problem| problem.aspect() != Aspect::Links)
    };
    for peer in inspection.described_gpus() {
        let own = gpu.index as usize;
        let other = peer.index as usize;
        let reported = inspection.graph.one_way(own, other).links;
        let answered = inspection.graph.one_way(other, own).links;
        if reported < answered && all_known_up(gpu) && is_read(gpu) && !has_mig_on(gpu) {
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
    let described = inspection.described_gpus().filter(|gpu| !has_mig_on(gpu));
    let gpus = || described.clone();
    let Some((usual, sisters)) =
        majority(gpus().map(links_up)).filter(|(usual, sisters)| *usual > 0 && *sisters >= 3)
    else {
        return;
    };
    let Some(typical) = gpus().find(|gpu| links_up(gpu) == usual) else {
        return;
    };
    let peers = (0..count)
        .filter(|peer| {
            inspection
                .graph
                .one_way(typical.index as usize, *peer)
                .links
                > 0
        })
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
            format!(
                "{}; {sisters} other GPUs have {usual}",
                counted(links_up(gpu), "link")
            ),
        );
    }
}

/// On a four-GPU board a dead link weakens half of the GPUs, so no majority of them shows it. One of
/// the six pairs does.
fn inspect_full_mesh(inspection: &mut Inspection) {
    let (devices, pairs) = (
        &inspection.node.devices,
        [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)],
    );
    if devices.len() != 4
        || devices
            .iter()
            .any(|gpu| gpu.links.is_empty() || links_up(gpu) != gpu.links.len())
    {
        return;
    }
    let counts = pairs.map(|(a, b)| inspection.graph.direct(a, b).links);
    let Some((usual, 5)) = majority(counts.into_iter()) else {
        return;
    };
    for ((a, b), count) in pairs
        .into_iter()
        .zip(counts)
        .filter(|(_, count)| *count < usual)
    {
        let message = format!(
            "{} between gpu{a} and gpu{b}; the other pairs have {usual}",
            counted(count, "link")
        );
        [a, b].into_iter().for_each(|gpu| {
            inspection.find(
                Fail,
                Code::LinksMissing,
                Some(&devices[gpu]),
                message.clone(),
            )
        });
    }
}

/// POWER9 joins its pairs with three links, and numbers its sockets 0 and 8. Where a file shows no
/// sockets, two such pairs give it away, because two bridges hardly fail alike.
fn inspect_bridges(inspection: &mut Inspection) {
    let devices = &inspection.node.devices;
    let is_all_threes = devices.len() >= 4 && devices.iter().all(|gpu| gpu.links.len() == 3);
    let is_power9 = is_all_threes
        || devices.iter().any(|gpu| {
            home_numa_node(gpu) == Some(8)
                || gpu.links.iter().any(|link| link.far_end() == FarEnd::Cpu)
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
