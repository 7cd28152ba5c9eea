//! NVLink, XGMI and C2C links that are down, slow or one-way.

use gputopo_proto::v1::{
    Aspect, Device, DeviceStatus, Link, LinkKind, LinkState, RegistrationState, Severity,
};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};
use crate::ids::id_set::IdSet;
use crate::text::{self, counted};
use crate::topology::status::has_problem;
use crate::topology::wiring::{self, Wiring, has_mig_on, links_fitted, links_up, was_up};

/// A node with this many modules has a whole board, whose links must be up.
const GPUS_ON_A_WHOLE_BOARD: usize = 8;
const GPUS_IN_HALF_A_CUBE_MESH: usize = 4;

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in inspection.described_gpus() {
        inspect_down_links(inspection, gpu);
        inspect_symmetry(inspection, gpu);
        inspect_rate(inspection, gpu);
        inspect_c2c(inspection, gpu);
        note_unknown_states(inspection, gpu);
    }
    if inspection.is_imported() {
        inspection.skip_for_format("link speed");
    }
}

fn has_link_in(gpu: &Device, state: LinkState) -> bool {
    gpu.links.iter().any(|link| link.state() == state)
}

fn note_unknown_states(inspection: &mut Inspection, gpu: &Device) {
    if has_mig_on(gpu) {
        inspection.skip("link state", "under MIG the driver withdraws NVLink");
    } else if has_problem(gpu, Aspect::Links) || has_link_in(gpu, LinkState::Unspecified) {
        inspection.skip("link state", "the driver does not give it for every link");
    }
}

fn inspect_c2c(inspection: &mut Inspection, gpu: &Device) {
    let Some(c2c) = gpu.c2c else { return };
    if let Some(up) = c2c.links_up
        && let Some(all) = c2c.links
        && up < all
    {
        let message = format!("{up} of {all} C2C links up");
        inspection.report(Observation::fail(Code::C2cDown, message).on_gpu(gpu));
    }
}

fn inspect_rate(inspection: &mut Inspection, gpu: &Device) {
    if let Some(slow) = wiring::slow_link(&inspection.node.devices, gpu) {
        let message = format!(
            "a link runs at {}; most of the node's links run at {}",
            text::rate(slow.bytes_per_second),
            text::rate(slow.usual_bytes_per_second)
        );
        inspection.report(Observation::warn(Code::LinkSlow, message).on_gpu(gpu));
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
    let was_never_trained = !gpu.links.iter().any(was_up);
    let mut board = inspection.described_gpus();
    is_registering && (was_never_trained || board.all(|other| links_up(other) == 0))
}

fn leads_to_lost_gpu(devices: &[Device], link: &Link) -> bool {
    let far_gpu = link.far_gpu.and_then(|far| devices.get(far as usize));
    far_gpu.is_some_and(|far| far.status() == DeviceStatus::Lost)
}

/// The links that are down for no known reason. A lost GPU's own finding covers the links to it.
fn broken_links<'a>(devices: &[Device], gpu: &'a Device) -> Vec<&'a Link> {
    // A snapshot keeps the states that it was saved with, so unused links may be down in it.
    let unused = wiring::unused_links(devices, gpu);
    let mut broken = Vec::new();
    for (position, link) in gpu.links.iter().enumerate() {
        if link.state() == LinkState::Down
            && !unused.contains(&position)
            && !leads_to_lost_gpu(devices, link)
        {
            broken.push(link);
        }
    }
    broken
}

/// The most links that another GPU of the same model has up, and how many GPUs have that many.
struct BestSisters {
    links_up: usize,
    gpus: usize,
}

fn best_sisters(inspection: &Inspection, gpu: &Device) -> BestSisters {
    let counts = inspection
        .described_gpus()
        .filter(|other| other.model == gpu.model && other.index != gpu.index)
        .map(links_up);
    let most = counts.clone().max().unwrap_or(0);
    BestSisters {
        links_up: most,
        gpus: counts.filter(|count| *count == most).count(),
    }
}

/// Whether links that nobody has seen up must have been wired all the same.
fn must_be_wired(devices: &[Device], gpu: &Device, sisters: &BestSisters) -> bool {
    // Half of a cube mesh, as clouds rent it, has its links to the other half inactive.
    let may_be_half_a_mesh = devices.len() <= GPUS_IN_HALF_A_CUBE_MESH
        && matches!(gpu.architecture.as_str(), "pascal" | "volta");
    if may_be_half_a_mesh {
        return false;
    }
    let up = links_up(gpu);
    match wiring::wiring(gpu) {
        Wiring::Baseboard { .. } => {
            up > 0 || sisters.links_up > 0 || devices.len() >= GPUS_ON_A_WHOLE_BOARD
        }
        Wiring::Bridged { .. } | Wiring::Unknown => up > 0 && up < sisters.links_up,
    }
}

fn inspect_down_links(inspection: &mut Inspection, gpu: &Device) {
    let devices = &inspection.node.devices;
    let broken = broken_links(devices, gpu);
    if broken.is_empty() || awaits_training(inspection, gpu) {
        return;
    }
    let sisters = best_sisters(inspection, gpu);
    let one_was_up = broken.iter().any(|link| was_up(link));
    let severity = if one_was_up || must_be_wired(devices, gpu, &sisters) {
        Severity::Fail
    } else {
        Severity::Warn
    };
    let code = match broken[0].kind() {
        LinkKind::Xgmi => Code::XgmiDown,
        LinkKind::Nvlink | LinkKind::Unspecified => Code::NvlinkDown,
    };
    let indexes: Vec<u32> = broken.iter().map(|link| link.index).collect();
    let message = describe_down_links(gpu, &indexes, &sisters);
    inspection.report(Observation::new(severity, code, message).on_links(gpu, indexes));
}

fn describe_down_links(gpu: &Device, down: &[u32], sisters: &BestSisters) -> String {
    let which = match down {
        [only] => format!("link {only} is down"),
        _ => format!("links {} are down", IdSet::from_iter(down.iter().copied())),
    };
    let up = links_up(gpu);
    let own = format!("{which}, leaving {up} of {} links up", links_fitted(gpu));
    match sisters.gpus {
        _ if sisters.links_up <= up => own,
        1 => format!("{own}; another GPU has {}", sisters.links_up),
        gpus => format!("{own}; {gpus} other GPUs have {}", sisters.links_up),
    }
}

/// Whether a GPU's list of links is whole, and all of them work.
fn reports_every_link_up(gpu: &Device) -> bool {
    let is_unread = gpu.links.is_empty() && has_problem(gpu, Aspect::Links);
    !is_unread
        && !has_mig_on(gpu)
        && !has_link_in(gpu, LinkState::Down)
        && !has_link_in(gpu, LinkState::Unspecified)
}

fn inspect_symmetry(inspection: &mut Inspection, gpu: &Device) {
    let own = gpu.index as usize;
    for peer in inspection.described_gpus() {
        let other = peer.index as usize;
        let reported = inspection.graph.one_way(own, other).links;
        let answered = inspection.graph.one_way(other, own).links;
        if reported < answered && reports_every_link_up(gpu) {
            let links = counted(reported, "link");
            let message = format!("it reports {links} to gpu{other}, which reports {answered}");
            inspection.report(Observation::fail(Code::LinkAsymmetric, message).on_gpu(gpu));
        }
    }
}
