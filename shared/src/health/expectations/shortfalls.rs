//! Where a node differs from what is declared.

use gputopo_proto::v1::{Device, Effect, Gap, Severity};

use super::profile::{Profile, count_ports, links_up, reaches};
use crate::health::catalogue::Code;
use crate::health::inspection::Inspection;
use crate::health::observation::Observation;
use crate::text::{counted, gigabits};
use crate::topology::domain::is_down;
use crate::topology::graph::links_are_known;
use crate::topology::network::Network;
use crate::topology::wiring::has_mig_on;

pub fn inspect(inspection: &mut Inspection, profile: &Profile) {
    if inspection.circumstances.awaits_first_listing {
        return;
    }
    if let Some(expected) = profile.gpus {
        inspect_gpu_count(inspection, expected);
    }
    if let Some(expected) = profile.links {
        inspect_links(inspection, expected);
    }
    if inspection.is_imported() && (profile.nics.is_some() || profile.nic_gbps.is_some()) {
        inspection.skip_for_format("expected NICs");
    } else if let Some(expected) = profile.nics {
        inspect_port_count(inspection, expected, profile.nic_gbps);
    } else if let Some(gbps) = profile.nic_gbps {
        inspect_rail_rates(inspection, gbps);
    }
    if let Some(expected) = &profile.driver {
        inspect_version(inspection, "driver", expected, |gpu| &gpu.driver_version);
    }
    if let Some(expected) = &profile.vbios {
        inspect_version(inspection, "VBIOS", expected, |gpu| &gpu.vbios_version);
    }
}

fn inspect_gpu_count(inspection: &mut Inspection, expected: usize) {
    let count = inspection.node.devices.len();
    let message = format!("{}; expected {expected}", counted(count, "GPU"));
    if count < expected {
        // The GPUs that remain are sound.
        let observation =
            Observation::fail(Code::BelowExpectation, message).with_effect(Effect::Advisory);
        inspection.report(observation.with_gap(Gap::UnlistedGpu));
    } else if count > expected {
        inspection.report(Observation::warn(Code::Unexpected, message));
    }
}

fn inspect_links(inspection: &mut Inspection, expected: usize) {
    if inspection.node.devices.iter().any(has_mig_on) {
        return inspection.skip("expected links", "MIG withdraws them");
    }
    for gpu in inspection.described_gpus() {
        let count = links_up(gpu);
        // Links may wait for the fabric, which has a finding of its own.
        if count >= expected || gpu.fabric.as_ref().is_some_and(is_down) {
            continue;
        }
        if !links_are_known(gpu) || gpu.links.iter().any(|link| link.uncounted) {
            inspection.skip("expected links", "the driver does not count them");
        } else {
            let message = format!("{} up; expected {expected}", counted(count, "link"));
            let observation = Observation::fail(Code::BelowExpectation, message);
            inspection.report(
                observation
                    .with_effect(Effect::DegradedJobsOnly)
                    .on_gpu(gpu),
            );
        }
    }
}

fn report_poor_network(inspection: &mut Inspection, message: String) {
    // Ports come up some time after a boot.
    let severity = if inspection.circumstances.is_booting {
        Severity::Warn
    } else {
        Severity::Fail
    };
    let observation = Observation::new(severity, Code::BelowExpectation, message);
    inspection.report(observation.with_effect(Effect::NoMultiNodeJobs));
}

fn inspect_port_count(inspection: &mut Inspection, expected: usize, gbps: Option<u32>) {
    let count = count_ports(inspection.node, gbps);
    if count < expected {
        let ports = counted(count, "active RDMA port");
        let rate = gbps
            .map(|gbps| format!(" of {gbps} Gb/s"))
            .unwrap_or_default();
        report_poor_network(inspection, format!("{ports}{rate}; expected {expected}"));
    }
}

fn inspect_rail_rates(inspection: &mut Inspection, gbps: u32) {
    let node = inspection.node;
    let network = Network::working(node);
    let rails: Vec<_> = node
        .devices
        .iter()
        .flat_map(|gpu| network.best_for(gpu))
        .collect();
    if rails.is_empty() {
        return inspect_port_count(inspection, 1, Some(gbps));
    }
    for rail in rails {
        if let Some(port) = rail.port.filter(|port| !reaches(port, gbps)) {
            let rate = gigabits(port.bytes_per_second());
            let message = format!(
                "{} port {} runs at {rate}; expected {gbps} Gb/s",
                rail.nic.name, port.number
            );
            report_poor_network(inspection, message);
        }
    }
}

/// `580` stands for any release of that branch.
fn is_version(own: &str, expected: &str) -> bool {
    let own = own.to_ascii_lowercase();
    let rest = own.strip_prefix(&expected.trim().to_ascii_lowercase());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
}

fn inspect_version(
    inspection: &mut Inspection,
    name: &str,
    expected: &str,
    version_of: fn(&Device) -> &str,
) {
    for gpu in inspection.described_gpus() {
        match version_of(gpu) {
            "" => inspection.skip(&format!("expected {name}"), "the driver gives no version"),
            own if is_version(own, expected) => {}
            own => {
                let message = format!("{name} {own}; expected {expected}");
                inspection.report(Observation::warn(Code::Unexpected, message).on_gpu(gpu));
            }
        }
    }
}
