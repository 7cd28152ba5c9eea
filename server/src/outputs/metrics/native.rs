//! Our own metric names: the same for both vendors, in base units.

use gputopo_proto::v1::*;
use gputopo_shared::health::xid;
use gputopo_shared::text::word;
use gputopo_shared::topology::graph::LinkGraph;
use gputopo_shared::topology::{domain, pcie, wiring};

use super::exposition::{COUNTER, Exposition, GAUGE, Labels};
use crate::hub::{EventLog, Sample};

fn gpu_labels(gpu: &Device) -> Labels {
    Labels::default()
        .with("gpu", gpu.index)
        .with("uuid", &gpu.uuid)
}

pub fn write(out: &mut Exposition, node: &Node, sample: &Sample, events: &EventLog) {
    out.add(
        (
            "gputopo_gpus",
            GAUGE,
            "GPU slots on the node, lost ones included.",
        ),
        &Labels::default(),
        Some(node.devices.len()),
    );
    for gpu in &node.devices {
        write_health(out, gpu, &gpu_labels(gpu));
    }
    for (gpu, readings) in super::current(node, sample) {
        write_topology(out, gpu, &gpu_labels(gpu));
        write_readings(out, readings, &gpu_labels(gpu));
    }
    for pair in LinkGraph::new(&node.devices).pairs() {
        let labels = Labels::default()
            .with("gpu", pair.first)
            .with("peer", pair.second)
            .with("path", word(pair.path_class()));
        out.add(
            (
                "gputopo_pair_bandwidth_bytes_per_second",
                GAUGE,
                "Nominal one-way rate between two GPUs.",
            ),
            &labels,
            pair.bytes_per_second,
        );
    }
    for nic in &node.nics {
        for port in nic
            .ports
            .iter()
            .filter(|port| port.state() != PortState::Unspecified)
        {
            let labels = Labels::default()
                .with("nic", &nic.name)
                .with("port", port.number);
            out.add(
                (
                    "gputopo_nic_port_up",
                    GAUGE,
                    "1 when an RDMA port is active.",
                ),
                &labels,
                Some(u8::from(port.state() == PortState::Active)),
            );
            out.add(
                (
                    "gputopo_nic_port_bandwidth_bytes_per_second",
                    GAUGE,
                    "An RDMA port's one-way rate.",
                ),
                &labels,
                port.bytes_per_second,
            );
        }
    }
    for (series, count) in &events.totals {
        let gpu = node.devices.iter().find(|gpu| series.is_about(gpu));
        let Some(labels) = gpu.map(gpu_labels) else {
            continue;
        };
        match series.xid {
            Some(code) => {
                let labels = labels
                    .with("xid", code)
                    .with("usual_cause", word(xid::describe(code).usual_cause()));
                out.add(
                    (
                        "gputopo_gpu_xids_total",
                        COUNTER,
                        "Xids since the agent started.",
                    ),
                    &labels,
                    Some(count),
                );
            }
            None => {
                let labels = labels.with("kind", word(series.kind));
                out.add(
                    (
                        "gputopo_gpu_events_total",
                        COUNTER,
                        "Events since the agent started.",
                    ),
                    &labels,
                    Some(count),
                );
            }
        }
    }
}

fn write_health(out: &mut Exposition, gpu: &Device, labels: &Labels) {
    let identity = labels
        .with("pci_address", &gpu.pci_address)
        .with("vendor", word(gpu.vendor()))
        .with("model", &gpu.model);
    out.add(
        ("gputopo_gpu_info", GAUGE, "A GPU's identity."),
        &identity.with("driver_version", &gpu.driver_version),
        Some(1),
    );
    for status in [
        DeviceStatus::Ok,
        DeviceStatus::Stale,
        DeviceStatus::Lost,
        DeviceStatus::Unreadable,
    ] {
        out.add(
            (
                "gputopo_gpu_status",
                GAUGE,
                "1 for the status that a GPU is in.",
            ),
            &labels.with("status", word(status)),
            Some(u8::from(gpu.status() == status)),
        );
    }
    for error in &gpu.recent_errors {
        let Some(code) = error.xid else { continue };
        let labels = labels
            .with("xid", code)
            .with("usual_cause", word(xid::describe(code).usual_cause()));
        out.add(
            (
                "gputopo_gpu_recent_xids",
                GAUGE,
                "Xids of the last five minutes.",
            ),
            &labels,
            Some(error.count),
        );
    }
}

fn write_topology(out: &mut Exposition, gpu: &Device, labels: &Labels) {
    // A PCIe link that is only a side channel is narrow, and would read as a fault.
    if let Some(link) = gpu
        .pcie
        .as_ref()
        .and_then(|path| path.link)
        .filter(|_| pcie::is_way_to_host(gpu))
    {
        out.add(
            (
                "gputopo_pcie_generation",
                GAUGE,
                "PCIe generation now. Idle GPUs lower it.",
            ),
            labels,
            link.generation,
        );
        out.add(
            ("gputopo_pcie_lanes", GAUGE, "PCIe lanes now."),
            labels,
            link.width,
        );
        out.add(
            (
                "gputopo_pcie_max_lanes",
                GAUGE,
                "PCIe lanes that card and slot can do.",
            ),
            labels,
            link.max_width,
        );
    }
    out.add(
        (
            "gputopo_host_bandwidth_bytes_per_second",
            GAUGE,
            "One-way rate between a GPU and its CPU.",
        ),
        labels,
        pcie::host_bytes_per_second(gpu),
    );
    out.add(
        (
            "gputopo_gpu_partitions",
            GAUGE,
            "MIG slices or AMD partitions.",
        ),
        labels,
        Some(gpu.partitions.len()),
    );
    for link in gpu
        .links
        .iter()
        .filter(|link| wiring::is_up(link) || link.state() == LinkState::Down)
    {
        let labels = labels
            .with("link", link.index)
            .with("kind", word(link.kind()));
        out.add(
            (
                "gputopo_link_up",
                GAUGE,
                "1 when a fitted NVLink or XGMI link is up or asleep.",
            ),
            &labels,
            Some(u8::from(wiring::is_up(link))),
        );
    }
    if let Some(fabric) = gpu
        .fabric
        .as_ref()
        .filter(|fabric| domain::is_up(fabric) || domain::is_down(fabric))
    {
        let is_healthy = !domain::health_faults(fabric)
            .iter()
            .any(|(is_fatal, _)| *is_fatal);
        out.add(
            (
                "gputopo_fabric_up",
                GAUGE,
                "1 when a GPU has joined its fabric.",
            ),
            &labels.with("domain", &fabric.domain_id),
            Some(u8::from(domain::is_up(fabric))),
        );
        let is_reported = fabric
            .nvlink
            .as_ref()
            .and_then(|nvlink| nvlink.health.as_ref())
            .is_some_and(|health| *health != FabricHealth::default());
        out.add(
            (
                "gputopo_fabric_healthy",
                GAUGE,
                "0 when the driver reports a fabric fault.",
            ),
            labels,
            is_reported.then_some(u8::from(is_healthy)),
        );
    }
}

fn write_readings(out: &mut Exposition, gpu: &DeviceTelemetry, labels: &Labels) {
    let ratio = |percent: Option<u32>| percent.map(|percent| f64::from(percent) / 100.0);
    let (busy, memory, power) = (
        gpu.utilization.unwrap_or_default(),
        gpu.memory.unwrap_or_default(),
        gpu.power.unwrap_or_default(),
    );
    out.add(
        (
            "gputopo_gpu_utilization_ratio",
            GAUGE,
            "Share of time that a kernel ran.",
        ),
        labels,
        ratio(busy.gpu_percent),
    );
    out.add(
        (
            "gputopo_gpu_memory_utilization_ratio",
            GAUGE,
            "Share of time that memory was busy.",
        ),
        labels,
        ratio(busy.memory_percent),
    );
    out.add(
        ("gputopo_gpu_memory_used_bytes", GAUGE, "Memory allocated."),
        labels,
        memory.used_bytes,
    );
    out.add(
        ("gputopo_gpu_memory_size_bytes", GAUGE, "Memory size."),
        labels,
        memory.total_bytes,
    );
    out.add(
        ("gputopo_gpu_power_watts", GAUGE, "Power drawn."),
        labels,
        power.draw_watts,
    );
    out.add(
        (
            "gputopo_gpu_power_limit_watts",
            GAUGE,
            "Power limit in force.",
        ),
        labels,
        power.limit_watts,
    );
    out.add(
        ("gputopo_gpu_energy_joules_total", COUNTER, "Energy used."),
        labels,
        power
            .energy
            .map(|energy| energy.millijoules as f64 / 1000.0),
    );
    let (heat, clocks, ecc) = (
        gpu.temperatures.unwrap_or_default(),
        gpu.clocks.unwrap_or_default(),
        gpu.ecc.unwrap_or_default(),
    );
    for (sensor, celsius) in [
        ("gpu", heat.gpu_celsius),
        ("hotspot", heat.hotspot_celsius),
        ("memory", heat.memory_celsius),
    ] {
        out.add(
            ("gputopo_gpu_temperature_celsius", GAUGE, "Temperature."),
            &labels.with("sensor", sensor),
            celsius,
        );
    }
    for (clock, megahertz) in [
        ("compute", clocks.compute_mhz),
        ("memory", clocks.memory_mhz),
    ] {
        out.add(
            ("gputopo_gpu_clock_hertz", GAUGE, "Clock now."),
            &labels.with("clock", clock),
            megahertz.map(|megahertz| u64::from(megahertz) * 1_000_000),
        );
    }
    for reason in gpu.throttle.iter().flat_map(Throttle::reasons) {
        out.add(
            (
                "gputopo_gpu_throttled",
                GAUGE,
                "1 for each reason that holds clocks down now.",
            ),
            &labels.with("reason", word(reason)),
            Some(1),
        );
    }
    for (kind, count) in [
        ("corrected", ecc.corrected),
        ("uncorrected", ecc.uncorrected),
    ] {
        out.add(
            ("gputopo_gpu_ecc_errors_total", COUNTER, "Memory errors."),
            &labels.with("kind", kind),
            count,
        );
    }
    let pcie = gpu.pcie.unwrap_or_default();
    let rates = [
        ("tx", pcie.rates.map(|rates| rates.tx_bytes_per_second)),
        ("rx", pcie.rates.map(|rates| rates.rx_bytes_per_second)),
        ("both", pcie.combined_bytes_per_second),
    ];
    for (direction, rate) in rates {
        out.add(
            (
                "gputopo_pcie_traffic_bytes_per_second",
                GAUGE,
                "PCIe traffic now.",
            ),
            &labels.with("direction", direction),
            rate,
        );
    }
    out.add(
        (
            "gputopo_pcie_replays_total",
            COUNTER,
            "PCIe packets sent again.",
        ),
        labels,
        pcie.errors.and_then(|errors| errors.replays),
    );
    for link in &gpu.links {
        let (labels, errors) = (
            labels.with("link", link.index),
            link.errors.unwrap_or_default(),
        );
        out.add(
            (
                "gputopo_link_transmit_bytes_total",
                COUNTER,
                "Bytes sent on a link.",
            ),
            &labels,
            link.traffic.map(|traffic| traffic.tx_bytes),
        );
        out.add(
            (
                "gputopo_link_receive_bytes_total",
                COUNTER,
                "Bytes received on a link.",
            ),
            &labels,
            link.traffic.map(|traffic| traffic.rx_bytes),
        );
        out.add(
            (
                "gputopo_link_replays_total",
                COUNTER,
                "Packets sent again on a link.",
            ),
            &labels,
            errors.replays,
        );
        out.add(
            (
                "gputopo_link_recoveries_total",
                COUNTER,
                "Times that a link had to retrain.",
            ),
            &labels,
            errors.recoveries,
        );
        out.add(
            (
                "gputopo_link_corruptions_total",
                COUNTER,
                "Packets that a link damaged.",
            ),
            &labels,
            errors.corruptions,
        );
    }
}
