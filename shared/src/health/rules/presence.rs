//! Whether a node's GPUs are all there, and answer.

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Gap, Node, Severity, SourceState};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};
use crate::text::word;
use crate::topology::wiring::{Wiring, wiring};

/// A GPU with direct links to this many others is on a board, and not in a bridged pair.
const PEERS_IN_A_MESH: usize = 3;
/// Nobody rents out all but one GPU of a board that is this large.
const LARGE_BOARD: usize = 8;

pub(super) fn inspect(inspection: &mut Inspection) {
    inspect_staleness(inspection);
    for gpu in &inspection.node.devices {
        inspect_status(inspection, gpu);
    }
    inspect_count(inspection);
    if inspection.is_imported() {
        inspection.skip_for_format("GPU health");
    }
}

/// Why a GPU does not answer, in the words of the sources that tried.
fn reason(gpu: &Device) -> String {
    let problems = gpu.problems.iter();
    let details: Vec<&str> = problems
        .filter(|problem| problem.aspect() == Aspect::Device)
        .map(|problem| problem.detail.as_str())
        .collect();
    if details.is_empty() {
        format!("the GPU is {}", word(gpu.status()))
    } else {
        details.join("; ")
    }
}

/// A driver that hangs on one GPU often holds up jobs on all, so the finding is about the node.
fn inspect_staleness(inspection: &mut Inspection) {
    let node = inspection.node;
    let mut gpus = node.devices.iter();
    let message = match gpus.find(|gpu| gpu.status() == DeviceStatus::Stale) {
        Some(gpu) => format!("gpu{}: {}", gpu.index, reason(gpu)),
        None if inspection.circumstances.is_stale => silent_sources(node),
        None => return,
    };
    inspection.report(Observation::unknown(Code::Stale, message));
}

fn silent_sources(node: &Node) -> String {
    let mut reasons = Vec::new();
    for source in &node.sources {
        if !matches!(source.state(), SourceState::Active | SourceState::Absent) {
            let state = word(source.state());
            reasons.push(format!("{} {state}: {}", source.name, source.detail));
        }
    }
    if reasons.is_empty() {
        "the agent says that its data is old".into()
    } else {
        reasons.join("; ")
    }
}

fn is_withheld(gpu: &Device) -> bool {
    gpu.problems
        .iter()
        .any(|problem| problem.aspect() == Aspect::Device && problem.cause() == Cause::NoPermission)
}

fn inspect_status(inspection: &mut Inspection, gpu: &Device) {
    let observation = match gpu.status() {
        DeviceStatus::Ok | DeviceStatus::Stale => return,
        DeviceStatus::Unspecified if inspection.is_imported() => return,
        DeviceStatus::Unspecified => Observation::unknown(
            Code::GpuUnreadable,
            "the agent gives a status that this release does not know",
        ),
        DeviceStatus::Unreadable if inspection.circumstances.awaits_first_listing => return,
        DeviceStatus::Unreadable if is_withheld(gpu) => {
            return inspection.skip("GPU health", "the agent may not open some GPUs");
        }
        DeviceStatus::Unreadable => Observation::unknown(Code::GpuUnreadable, reason(gpu)),
        DeviceStatus::Lost if gpu.last_seen_uptime_ms.is_none() && gpu.uuid.is_empty() => {
            let message = format!("{}; never seen by this agent", reason(gpu));
            Observation::fail(Code::GpuLost, message)
        }
        DeviceStatus::Lost => Observation::fail(Code::GpuLost, reason(gpu)),
    };
    inspection.report(observation.on_gpu(gpu).with_gap(Gap::UndescribedGpu));
}

/// Baseboards hold 4, 8 or 16 GPUs, and guests get a power of two of them.
fn inspect_count(inspection: &mut Inspection) {
    if inspection.circumstances.awaits_first_listing {
        return;
    }
    let count = inspection.node.devices.len();
    if count == 0 {
        return inspection.report(Observation::warn(Code::NoGpus, "the node has no GPU"));
    }
    let board = count.next_power_of_two();
    let lacks_one = count + 1 == board;
    let is_short = count < board && (is_switched(inspection) || (lacks_one && is_mesh(inspection)));
    if !is_short {
        return;
    }
    // Whoever made a file may have been in a container, and so may an agent that sees no bus.
    let is_certain = !inspection.is_imported()
        && (sees_the_bus(inspection.node) || (lacks_one && board >= LARGE_BOARD));
    let severity = if is_certain {
        Severity::Fail
    } else {
        Severity::Warn
    };
    let message = format!("{count} GPUs on a board for {board}");
    inspection
        .report(Observation::new(severity, Code::GpuMissing, message).with_gap(Gap::UnlistedGpu));
}

fn is_switched(inspection: &Inspection) -> bool {
    let mut gpus = 0..inspection.node.devices.len();
    gpus.any(|gpu| inspection.graph.to_switch(gpu).links > 0)
}

fn is_mesh(inspection: &Inspection) -> bool {
    let devices = &inspection.node.devices;
    // Cards can be bridged in fours, beside any number of others.
    let mut wirings = devices.iter().map(wiring);
    if wirings.any(|wiring| matches!(wiring, Wiring::Bridged { .. })) {
        return false;
    }
    (0..devices.len()).any(|gpu| {
        let peers = (0..devices.len()).filter(|peer| inspection.graph.direct(gpu, *peer).links > 0);
        peers.count() >= PEERS_IN_A_MESH
    })
}

fn sees_the_bus(node: &Node) -> bool {
    let mut paths = node.devices.iter().flat_map(|gpu| &gpu.pcie);
    paths.any(|path| !path.root_complex.is_empty())
}
