//! dcgm-exporter's names, labels and units, for the readings that we have. Its profiling metrics
//! need counters that we do not program, and are left out.

use gputopo_proto::v1::{Device, DeviceStatus, DeviceTelemetry, ErrorCounters, Vendor};
use gputopo_shared::health::xid;
use gputopo_shared::ids::pci_address::PciAddress;

use crate::outputs::metrics::inputs::Inputs;
use crate::outputs::metrics::metric::{Kind, Metric};
use crate::outputs::metrics::point::{Label, Point};

const BYTES_PER_MEBIBYTE: u64 = 1 << 20;
const BYTES_PER_MEGABYTE: f64 = 1e6;

pub const METRICS: &[Metric] = &[
    Metric {
        name: "DCGM_FI_DEV_SM_CLOCK",
        kind: Kind::Gauge,
        help: "SM clock in MHz.",
        points: |inputs| inputs.per_reading(|gpu| gpu.clocks?.compute_mhz),
    },
    Metric {
        name: "DCGM_FI_DEV_MEM_CLOCK",
        kind: Kind::Gauge,
        help: "Memory clock in MHz.",
        points: |inputs| inputs.per_reading(|gpu| gpu.clocks?.memory_mhz),
    },
    Metric {
        name: "DCGM_FI_DEV_GPU_TEMP",
        kind: Kind::Gauge,
        help: "GPU temperature in degrees Celsius.",
        points: |inputs| inputs.per_reading(gpu_celsius),
    },
    Metric {
        name: "DCGM_FI_DEV_MEMORY_TEMP",
        kind: Kind::Gauge,
        help: "Memory temperature in degrees Celsius.",
        points: |inputs| inputs.per_reading(|gpu| gpu.temperatures?.memory_celsius),
    },
    Metric {
        name: "DCGM_FI_DEV_POWER_USAGE",
        kind: Kind::Gauge,
        help: "Power in W.",
        points: |inputs| inputs.per_reading(|gpu| gpu.power?.draw_watts),
    },
    Metric {
        name: "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
        kind: Kind::Counter,
        help: "Energy in mJ.",
        points: |inputs| inputs.per_reading(|gpu| Some(gpu.power?.energy?.millijoules)),
    },
    Metric {
        name: "DCGM_FI_DEV_GPU_UTIL",
        kind: Kind::Gauge,
        help: "GPU utilisation in percent.",
        points: |inputs| inputs.per_reading(|gpu| gpu.utilization?.gpu_percent),
    },
    Metric {
        name: "DCGM_FI_DEV_MEM_COPY_UTIL",
        kind: Kind::Gauge,
        help: "Memory utilisation in percent.",
        points: |inputs| inputs.per_reading(|gpu| gpu.utilization?.memory_percent),
    },
    Metric {
        name: "DCGM_FI_DEV_FB_USED",
        kind: Kind::Gauge,
        help: "Memory used in MiB.",
        points: |inputs| inputs.per_reading(|gpu| gpu.memory?.used_bytes.map(mebibytes)),
    },
    Metric {
        name: "DCGM_FI_DEV_FB_FREE",
        kind: Kind::Gauge,
        help: "Memory free in MiB.",
        points: |inputs| inputs.per_reading(|gpu| free_bytes(gpu).map(mebibytes)),
    },
    Metric {
        name: "DCGM_FI_DEV_FB_RESERVED",
        kind: Kind::Gauge,
        help: "Memory reserved in MiB.",
        points: |inputs| inputs.per_reading(|gpu| gpu.memory?.reserved_bytes.map(mebibytes)),
    },
    Metric {
        name: "DCGM_FI_DEV_PCIE_REPLAY_COUNTER",
        kind: Kind::Counter,
        help: "PCIe replays.",
        points: |inputs| inputs.per_reading(|gpu| gpu.pcie?.errors?.replays),
    },
    Metric {
        name: "DCGM_FI_PROF_PCIE_TX_BYTES",
        kind: Kind::Gauge,
        help: "PCIe bytes sent a second.",
        points: |inputs| inputs.per_reading(|gpu| Some(gpu.pcie?.rates?.tx_bytes_per_second)),
    },
    Metric {
        name: "DCGM_FI_PROF_PCIE_RX_BYTES",
        kind: Kind::Gauge,
        help: "PCIe bytes received a second.",
        points: |inputs| inputs.per_reading(|gpu| Some(gpu.pcie?.rates?.rx_bytes_per_second)),
    },
    Metric {
        name: "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL",
        kind: Kind::Counter,
        help: "Corrected memory errors.",
        points: |inputs| inputs.per_reading(|gpu| gpu.ecc?.corrected),
    },
    Metric {
        name: "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL",
        kind: Kind::Counter,
        help: "Uncorrected memory errors.",
        points: |inputs| inputs.per_reading(|gpu| gpu.ecc?.uncorrected),
    },
    // dcgm-exporter declares a counter here, and serves a rate.
    Metric {
        name: "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL",
        kind: Kind::Counter,
        help: "Link traffic in MB/s, both ways.",
        points: |inputs| inputs.per_reading(link_megabytes_per_second),
    },
    Metric {
        name: "DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL",
        kind: Kind::Counter,
        help: "Link replays.",
        points: |inputs| inputs.per_reading(|gpu| link_errors(gpu, |errors| errors.replays)),
    },
    Metric {
        name: "DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL",
        kind: Kind::Counter,
        help: "Link recoveries.",
        points: |inputs| inputs.per_reading(|gpu| link_errors(gpu, |errors| errors.recoveries)),
    },
    Metric {
        name: "DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL",
        kind: Kind::Counter,
        help: "Link CRC errors.",
        points: |inputs| inputs.per_reading(|gpu| link_errors(gpu, |errors| errors.corruptions)),
    },
    // A GPU that has fallen off the bus has no readings, but its Xid matters most.
    Metric {
        name: "DCGM_FI_DEV_XID_ERRORS",
        kind: Kind::Gauge,
        help: "The gravest Xid of the last five minutes, or 0.",
        points: |inputs| inputs.per_gpu(gravest_xid),
    },
];

pub fn gpu_labels<'a>(inputs: &'a Inputs, gpu: &'a Device) -> Vec<Label<'a>> {
    let number = gpu.nvml_index.unwrap_or(gpu.index);
    let hostname = &inputs.agent.identity.hostname;
    let device = match gpu.vendor() {
        Vendor::Amd => format!("amd{number}"),
        _ => format!("nvidia{number}"),
    };
    vec![
        Label::new("gpu", number),
        Label::new("UUID", &gpu.uuid),
        Label::new("pci_bus_id", bus_id(gpu).unwrap_or_default()),
        Label::new("device", device),
        Label::new("modelName", &gpu.model),
        // dcgm-exporter renamed this label, and dashboards use either.
        Label::new("Hostname", hostname),
        Label::new("hostname", hostname),
        Label::new("DCGM_FI_DRIVER_VERSION", &gpu.driver_version),
    ]
}

/// The PCI address as NVML writes it.
fn bus_id(gpu: &Device) -> Option<String> {
    let PciAddress {
        domain,
        bus,
        device,
        function,
    } = gpu.pci_address.parse().ok()?;
    Some(format!("{domain:08X}:{bus:02X}:{device:02X}.{function}"))
}

fn gpu_celsius(gpu: &DeviceTelemetry) -> Option<f32> {
    let temperatures = gpu.temperatures?;
    temperatures.gpu_celsius.or(temperatures.hotspot_celsius)
}

fn mebibytes(bytes: u64) -> u64 {
    bytes / BYTES_PER_MEBIBYTE
}

fn free_bytes(gpu: &DeviceTelemetry) -> Option<u64> {
    let memory = gpu.memory?;
    let unused = memory.total_bytes?.checked_sub(memory.used_bytes?)?;
    unused.checked_sub(memory.reserved_bytes())
}

fn link_megabytes_per_second(gpu: &DeviceTelemetry) -> Option<f64> {
    let bytes_per_second = gpu
        .links
        .iter()
        .filter_map(|link| link.rates)
        .map(|rates| f64::from(rates.tx_bytes_per_second + rates.rx_bytes_per_second))
        .reduce(|sum, rate| sum + rate)?;
    Some((bytes_per_second / BYTES_PER_MEGABYTE).round())
}

/// The sum over the links that report this count.
fn link_errors(gpu: &DeviceTelemetry, count_of: fn(ErrorCounters) -> Option<u64>) -> Option<u64> {
    gpu.links
        .iter()
        .filter_map(|link| count_of(link.errors?))
        .reduce(u64::saturating_add)
}

fn gravest_xid(gpu: &Device) -> Option<Point<'_>> {
    if gpu.vendor() != Vendor::Nvidia {
        return None;
    }
    let codes = gpu.recent_errors.iter().filter_map(|error| error.xid);
    match codes.max_by_key(|&code| (xid::is_fatal(&xid::describe(code)), code)) {
        Some(code) => Some(xid_point(code, xid::describe(code).meaning)),
        None if gpu.status() == DeviceStatus::Ok => Some(xid_point(0, "No Error".into())),
        None => None,
    }
}

fn xid_point(code: u32, meaning: String) -> Point<'static> {
    Point::new(code)
        .with("err_code", code)
        .with("err_msg", meaning)
}
