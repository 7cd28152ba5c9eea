//! Whether GPUs and NICs are there, answer, and run without errors.

use std::cell::LazyCell;
use std::time::Duration;

use gputopo_proto::v1::Severity::*;
use gputopo_proto::v1::*;
use gputopo_shared::health::xid;
use gputopo_shared::text::{counted, word};
use gputopo_shared::topology::network::{Network, Port};
use gputopo_shared::topology::wiring::{Wiring, wiring};

use super::{Code, Inspection};

/// Corrected errors are routine. This many in five minutes are not.
const MANY_CORRECTED_ERRORS: u64 = 100;

pub(super) fn inspect(inspection: &mut Inspection) {
    let node = inspection.node;
    for gpu in &node.devices {
        inspect_status(inspection, gpu);
        inspect_recovery(inspection, gpu);
        inspect_ecc(inspection, gpu);
        for error in &gpu.recent_errors {
            inspect_error(inspection, gpu, error);
        }
    }
    inspect_count(inspection);
    inspect_nics(inspection);
    let silent_gpu = node
        .devices
        .iter()
        .find(|gpu| gpu.status() == DeviceStatus::Stale)
        .map(|gpu| format!("gpu{}: {}", gpu.index, reason(gpu)));
    let failed_source = node
        .sources
        .iter()
        .find(|source| !matches!(source.state(), SourceState::Active | SourceState::Absent));
    let from_source = failed_source.map(|source| {
        format!(
            "{} {}: {}",
            source.name,
            word(source.state()),
            source.detail
        )
    });
    inspection.verdict.stale_reason = from_source.or(silent_gpu).unwrap_or_default();
    if inspection.is_imported() {
        inspection.skip("GPU health", "");
        inspection.skip("error counters", "");
        inspection.skip("NIC state", "");
    }
}

fn reason(gpu: &Device) -> String {
    let problems = gpu
        .problems
        .iter()
        .filter(|problem| problem.aspect() == Aspect::Device);
    problems
        .map(|problem| problem.detail.as_str())
        .collect::<Vec<_>>()
        .join("; ")
}

fn inspect_status(inspection: &mut Inspection, gpu: &Device) {
    let denied = |problem: &Problem| {
        problem.aspect() == Aspect::Device && problem.cause() == Cause::NoPermission
    };
    match gpu.status() {
        DeviceStatus::Lost => {
            let ago = inspection
                .uptime_ms
                .zip(gpu.last_seen_uptime_ms)
                .map(|(now, then)| Duration::from_secs(now.saturating_sub(then) / 1000));
            let seen = ago.map_or("never seen by this agent".into(), |ago| {
                format!("last seen {} ago", humantime::format_duration(ago))
            });
            inspection.verdict.lost_gpus |= 1 << gpu.index;
            inspection.find(
                Fail,
                Code::GpuLost,
                Some(gpu),
                format!("{}; {seen}", reason(gpu)),
            );
        }
        DeviceStatus::Unreadable if gpu.problems.iter().any(denied) => {
            inspection.skip("GPU health", "the agent may not open some GPUs")
        }
        DeviceStatus::Unreadable => {
            inspection.find(Unknown, Code::GpuUnreadable, Some(gpu), reason(gpu))
        }
        DeviceStatus::Unspecified if !inspection.is_imported() => {
            inspection.find(
                Unknown,
                Code::GpuUnreadable,
                Some(gpu),
                "the agent gives a status that this release does not know".into(),
            );
        }
        _ => {}
    }
}

fn inspect_recovery(inspection: &mut Inspection, gpu: &Device) {
    let (severity, message) = match gpu.recovery() {
        _ if gpu.recovery.is_none() => return,
        Recovery::RowRemap => (Warn, "a bad memory row waits for the next reset"),
        Recovery::Reset => (Fail, "the driver asks for a GPU reset"),
        Recovery::BusReset => (Fail, "the driver asks for a reset of the GPU's PCIe bus"),
        Recovery::DrainPeerTraffic => {
            (Warn, "the driver asks that traffic between GPUs be stopped")
        }
        Recovery::ImexDomain => (
            Warn,
            "the driver asks for a restart of the IMEX domain; until then no memory is shared across nodes",
        ),
        Recovery::Reboot => (Fail, "the driver asks for a reboot of the node"),
        Recovery::Replacement => (
            Fail,
            "a bad memory row could not be remapped; replace the GPU",
        ),
        Recovery::Unspecified => (
            Unknown,
            "the driver asks for a recovery; `nvidia-smi -q` names it",
        ),
    };
    inspection.find(severity, Code::NeedsRecovery, Some(gpu), message.into());
}

fn inspect_ecc(inspection: &mut Inspection, gpu: &Device) {
    if let Some(count) = gpu.uncorrected_ecc_errors {
        let message = format!(
            "{} since the driver loaded",
            counted(count, "uncorrected memory error")
        );
        inspection.find(Fail, Code::EccErrors, Some(gpu), message);
    }
    if gpu
        .problems
        .iter()
        .any(|problem| problem.aspect() == Aspect::Ecc)
    {
        inspection.skip("ECC", "the driver gives no counts");
    }
}

fn inspect_error(inspection: &mut Inspection, gpu: &Device, error: &RecentError) {
    let is_many = error.count >= MANY_CORRECTED_ERRORS;
    let on_link = |what| format!("{what} on link {}", error.link());
    let (severity, code, what) = match error.kind() {
        ErrorKind::GpuUnavailable => (
            Fail,
            Code::NeedsRecovery,
            "the driver called the GPU unavailable".into(),
        ),
        // The lasting count covers these too.
        ErrorKind::EccUncorrected if gpu.uncorrected_ecc_errors.is_some() => return,
        ErrorKind::EccUncorrected => (
            Fail,
            Code::EccErrors,
            counted(error.count, "uncorrected memory error"),
        ),
        ErrorKind::EccCorrected if is_many => (
            Warn,
            Code::EccErrors,
            counted(error.count, "corrected memory error"),
        ),
        ErrorKind::PcieReplay if is_many => {
            (Warn, Code::LinkErrors, counted(error.count, "PCIe replay"))
        }
        ErrorKind::LinkReplay if is_many => (
            Warn,
            Code::LinkErrors,
            on_link(counted(error.count, "replay")),
        ),
        ErrorKind::LinkCorruption if is_many => (
            Warn,
            Code::LinkErrors,
            on_link(counted(error.count, "damaged packet")),
        ),
        ErrorKind::LinkRecovery => (
            Warn,
            Code::LinkErrors,
            on_link(counted(error.count, "retraining")),
        ),
        ErrorKind::Xid => {
            let xid = xid::describe(error.xid());
            let severity = match xid.usual_cause() {
                _ if xid::is_fatal(xid.code) => Fail,
                XidCause::Hardware => Warn,
                _ => return,
            };
            (
                severity,
                Code::Xid,
                format!("Xid {} ({})", xid.code, xid.meaning),
            )
        }
        _ => return,
    };
    inspection.find(
        severity,
        code,
        Some(gpu),
        format!("{what} in the last five minutes"),
    );
}

/// Baseboards hold 4, 8 or 16 GPUs, and guests get a power of two of them.
fn inspect_count(inspection: &mut Inspection) {
    let count = inspection.node.devices.len();
    let is_switched = (0..count).any(|gpu| inspection.graph.to_switch(gpu).links > 0);
    let is_meshed = (0..count).any(|a| {
        (0..count)
            .filter(|b| inspection.graph.direct(a, *b).links > 0)
            .count()
            >= 3
    });
    let devices = &inspection.node.devices;
    let board = count.next_power_of_two();
    // Cards can be bridged in fours, beside any number of others.
    let are_cards = devices
        .iter()
        .any(|gpu| matches!(wiring(gpu), Wiring::Bridged { .. }));
    if count == 0 {
        inspection.find(Warn, Code::NoGpus, None, "the node has no GPU".into());
    } else if count < board && (is_switched || (is_meshed && !are_cards && count + 1 == board)) {
        // Whoever made a file may have been in a container, and so may an agent that sees no bus.
        let sees_the_bus = devices
            .iter()
            .flat_map(|gpu| &gpu.pcie)
            .any(|path| !path.root_complex.is_empty());
        let is_sure =
            !inspection.is_imported() && (sees_the_bus || (count + 1 == board && board >= 8));
        inspection.find(
            if is_sure { Fail } else { Warn },
            Code::GpuMissing,
            None,
            format!("{count} GPUs on a board for {board}"),
        );
    }
}

/// A port whose place in the machine is unknown might serve them, and so counts.
fn serves_gpus(serving: &[Port], nic: &Nic, port: &NicPort) -> bool {
    let is_placed = nic
        .gpu_distances()
        .any(|distance| distance != PathClass::Unspecified);
    let is_this = |other: &Port| other.port.is_some_and(|other| std::ptr::eq(other, port));
    !is_placed || serving.iter().any(is_this)
}

fn inspect_nics(inspection: &mut Inspection) {
    let node = inspection.node;
    // Most nodes have no dead port, and never need it.
    let serving = LazyCell::new(|| Network::intended(node).serving());
    let mut active_less_idle = std::collections::HashMap::<&str, i64>::new();
    let ports = || {
        node.nics
            .iter()
            .flat_map(|nic| nic.ports.iter().map(move |port| (nic, port)))
    };
    for (_, port) in ports() {
        *active_less_idle.entry(&port.link_layer).or_default() +=
            if port.state() == PortState::Active {
                1
            } else {
                -1
            };
    }
    for (nic, port) in ports()
        .filter(|(_, port)| matches!(port.state(), PortState::Down | PortState::Initializing))
    {
        // Dual-port cards often have one cable, so a port never seen up must stand out to count.
        let stands_out = active_less_idle[port.link_layer.as_str()] > 0 || ports().nth(1).is_none();
        let (severity, history) = match port.state() {
            _ if port.was_active && serves_gpus(&serving, nic, port) => (Fail, "it was active"),
            _ if port.was_active => (Warn, "it was active, but the GPUs use other ports"),
            PortState::Initializing => (Warn, "no subnet manager has activated it"),
            _ if stands_out => (
                Warn,
                "the agent has never seen it active, so it may be a spare",
            ),
            _ => continue,
        };
        inspection.find(
            severity,
            Code::NicDown,
            None,
            format!(
                "{} port {} is {}; {history}",
                nic.name,
                port.number,
                word(port.state())
            ),
        );
    }
}
