//! dcgm-exporter's names, labels and units, for the readings that we have. Its profiling metrics
//! need counters that we do not program, and are left out.

use gputopo_proto::v1::*;
use gputopo_shared::health::xid;
use gputopo_shared::ids::pci_address::PciAddress;

use super::exposition::{COUNTER, Exposition, GAUGE, Labels};
use crate::hub::Sample;

fn labels(gpu: &Device, hostname: &str) -> Labels {
    let number = gpu.nvml_index.unwrap_or(gpu.index);
    let bus_id = gpu.pci_address.parse().map(
        |PciAddress {
             domain,
             bus,
             device,
             function,
         }| { format!("{domain:08X}:{bus:02X}:{device:02X}.{function}") },
    );
    Labels::default()
        .with("gpu", number)
        .with("UUID", &gpu.uuid)
        .with("pci_bus_id", bus_id.unwrap_or_default())
        .with(
            "device",
            format_args!(
                "{}{number}",
                if gpu.vendor() == Vendor::Amd {
                    "amd"
                } else {
                    "nvidia"
                }
            ),
        )
        .with("modelName", &gpu.model)
        // dcgm-exporter renamed this label, and dashboards use either.
        .with("Hostname", hostname)
        .with("hostname", hostname)
        .with("DCGM_FI_DRIVER_VERSION", &gpu.driver_version)
}

pub fn write(out: &mut Exposition, node: &Node, sample: &Sample) {
    let hostname = node.agent.as_ref().map_or("", |agent| &agent.hostname);
    for (gpu, readings) in super::current(node, sample) {
        write_readings(out, readings, &labels(gpu, hostname));
    }
    // A GPU that has fallen off the bus has no readings, but its Xid matters most.
    for gpu in node
        .devices
        .iter()
        .filter(|gpu| gpu.vendor() == Vendor::Nvidia)
    {
        let worst = gpu
            .recent_errors
            .iter()
            .filter_map(|error| error.xid)
            .max_by_key(|code| (xid::is_fatal(*code), *code));
        let code = worst.or((gpu.status() == DeviceStatus::Ok).then_some(0));
        let meaning = worst.map_or("No Error".into(), |code| xid::describe(code).meaning);
        let labels = labels(gpu, hostname)
            .with("err_code", code.unwrap_or(0))
            .with("err_msg", meaning);
        out.add(
            (
                "DCGM_FI_DEV_XID_ERRORS",
                GAUGE,
                "The gravest Xid of the last five minutes, or 0.",
            ),
            &labels,
            code,
        );
    }
}

fn write_readings(out: &mut Exposition, gpu: &DeviceTelemetry, labels: &Labels) {
    let (heat, clocks, busy) = (
        gpu.temperatures.unwrap_or_default(),
        gpu.clocks.unwrap_or_default(),
        gpu.utilization.unwrap_or_default(),
    );
    let (memory, power, pcie, ecc) = (
        gpu.memory.unwrap_or_default(),
        gpu.power.unwrap_or_default(),
        gpu.pcie.unwrap_or_default(),
        gpu.ecc.unwrap_or_default(),
    );
    let mebibytes = |bytes: Option<u64>| bytes.map(|bytes| bytes >> 20);
    let free = memory
        .total_bytes
        .zip(memory.used_bytes)
        .and_then(|(total, used)| {
            total
                .checked_sub(used)?
                .checked_sub(memory.reserved_bytes())
        });
    let link_errors = |kind: fn(&ErrorCounters) -> Option<u64>| {
        gpu.links
            .iter()
            .filter_map(|link| kind(link.errors.as_ref()?))
            .reduce(u64::saturating_add)
    };
    let link_rates = gpu
        .links
        .iter()
        .filter_map(|link| link.rates)
        .map(|rates| f64::from(rates.tx_bytes_per_second + rates.rx_bytes_per_second));

    out.add(
        ("DCGM_FI_DEV_SM_CLOCK", GAUGE, "SM clock in MHz."),
        labels,
        clocks.compute_mhz,
    );
    out.add(
        ("DCGM_FI_DEV_MEM_CLOCK", GAUGE, "Memory clock in MHz."),
        labels,
        clocks.memory_mhz,
    );
    out.add(
        (
            "DCGM_FI_DEV_GPU_TEMP",
            GAUGE,
            "GPU temperature in degrees Celsius.",
        ),
        labels,
        heat.gpu_celsius.or(heat.hotspot_celsius),
    );
    out.add(
        (
            "DCGM_FI_DEV_MEMORY_TEMP",
            GAUGE,
            "Memory temperature in degrees Celsius.",
        ),
        labels,
        heat.memory_celsius,
    );
    out.add(
        ("DCGM_FI_DEV_POWER_USAGE", GAUGE, "Power in W."),
        labels,
        power.draw_watts,
    );
    out.add(
        (
            "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
            COUNTER,
            "Energy in mJ.",
        ),
        labels,
        power.energy.map(|energy| energy.millijoules),
    );
    out.add(
        ("DCGM_FI_DEV_GPU_UTIL", GAUGE, "GPU utilisation in percent."),
        labels,
        busy.gpu_percent,
    );
    out.add(
        (
            "DCGM_FI_DEV_MEM_COPY_UTIL",
            GAUGE,
            "Memory utilisation in percent.",
        ),
        labels,
        busy.memory_percent,
    );
    out.add(
        ("DCGM_FI_DEV_FB_USED", GAUGE, "Memory used in MiB."),
        labels,
        mebibytes(memory.used_bytes),
    );
    out.add(
        ("DCGM_FI_DEV_FB_FREE", GAUGE, "Memory free in MiB."),
        labels,
        mebibytes(free),
    );
    out.add(
        ("DCGM_FI_DEV_FB_RESERVED", GAUGE, "Memory reserved in MiB."),
        labels,
        mebibytes(memory.reserved_bytes),
    );
    out.add(
        ("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", COUNTER, "PCIe replays."),
        labels,
        pcie.errors.and_then(|errors| errors.replays),
    );
    out.add(
        (
            "DCGM_FI_PROF_PCIE_TX_BYTES",
            GAUGE,
            "PCIe bytes sent a second.",
        ),
        labels,
        pcie.rates.map(|rates| rates.tx_bytes_per_second),
    );
    out.add(
        (
            "DCGM_FI_PROF_PCIE_RX_BYTES",
            GAUGE,
            "PCIe bytes received a second.",
        ),
        labels,
        pcie.rates.map(|rates| rates.rx_bytes_per_second),
    );
    out.add(
        (
            "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL",
            COUNTER,
            "Corrected memory errors.",
        ),
        labels,
        ecc.corrected,
    );
    out.add(
        (
            "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
            COUNTER,
            "Uncorrected memory errors.",
        ),
        labels,
        ecc.uncorrected,
    );
    // dcgm-exporter declares a counter here, and serves a rate.
    let megabytes_per_second = link_rates
        .reduce(|a, b| a + b)
        .map(|bytes| (bytes / 1e6).round());
    out.add(
        (
            "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL",
            COUNTER,
            "Link traffic in MB/s, both ways.",
        ),
        labels,
        megabytes_per_second,
    );
    out.add(
        (
            "DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL",
            COUNTER,
            "Link replays.",
        ),
        labels,
        link_errors(|errors| errors.replays),
    );
    out.add(
        (
            "DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL",
            COUNTER,
            "Link recoveries.",
        ),
        labels,
        link_errors(|errors| errors.recoveries),
    );
    out.add(
        (
            "DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL",
            COUNTER,
            "Link CRC errors.",
        ),
        labels,
        link_errors(|errors| errors.corruptions),
    );
}
