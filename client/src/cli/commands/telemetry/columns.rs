//! Samples as rows: one for each GPU, or one for each link.

use anyhow::Result;
use gputopo_proto::v1::{
    Clocks, DeviceTelemetry, EccCounters, ErrorCounters, LinkTelemetry, MemoryUse, PcieTelemetry,
    Power, StreamTelemetryResponse, Temperatures, Utilization,
};
use gputopo_shared::text::word;

use crate::cli::context::Context;
use crate::cli::readings::{self, over_all_links, rate, received, sent};
use crate::cli::table::{Cell, Column, Table};
use crate::cli::{hardware, units};

// Rows print as they come, so each column keeps room for its widest usual value.
const MEMORY_WIDTH: usize = "123.4 GiB".len();
const POWER_WIDTH: usize = "1234 W".len();
const CLOCK_WIDTH: usize = "1234 MHz".len();
const RATE_WIDTH: usize = "123.4 GB/s".len();

pub enum SampleTable {
    Gpus(Table<fn(&GpuRow) -> Cell>),
    Links(Table<fn(&LinkRow) -> Cell>),
}

impl SampleTable {
    pub fn of_gpus(context: &Context, name_width: usize) -> Self {
        let identity = [
            GpuColumn::new("TIME", "time", |row| units::time_of_day(row.time_unix_ms)),
            GpuColumn::new("NODE", "node", |row| row.node.into()).at_least(name_width),
            GpuColumn::new("GPU", "gpu", |row| row.gpu.index.into()),
            GpuColumn::csv_only("uuid", |row| Cell::from(&row.gpu.uuid)),
        ];
        Self::Gpus(context.table(&[&identity, GPU_READINGS].concat()))
    }

    pub fn of_links(context: &Context, name_width: usize) -> Self {
        let identity = [
            LinkColumn::new("TIME", "time", |row| units::time_of_day(row.time_unix_ms)),
            LinkColumn::new("NODE", "node", |row| row.node.into()).at_least(name_width),
            LinkColumn::new("GPU", "gpu", |row| row.gpu.index.into()),
            LinkColumn::csv_only("uuid", |row| Cell::from(&row.gpu.uuid)),
            LinkColumn::new("LINK", "link", |row| row.link.index.into()).right(),
        ];
        Self::Links(context.table(&[&identity, LINK_READINGS].concat()))
    }

    pub fn print(
        &mut self,
        context: &mut Context,
        node: &str,
        sample: &StreamTelemetryResponse,
    ) -> Result<()> {
        let time_unix_ms = sample.time_unix_ms;
        match self {
            Self::Gpus(table) => {
                for gpu in &sample.devices {
                    table.add(&GpuRow::new(time_unix_ms, node, gpu));
                }
                context.print(table)
            }
            Self::Links(table) => {
                for gpu in &sample.devices {
                    for link in &gpu.links {
                        table.add(&LinkRow {
                            time_unix_ms,
                            node,
                            gpu,
                            link,
                            errors: link.errors.unwrap_or_default(),
                        });
                    }
                }
                context.print(table)
            }
        }
    }
}

/// A group of readings that the sample lacks is here with every value unknown.
pub struct GpuRow<'a> {
    time_unix_ms: u64,
    node: &'a str,
    gpu: &'a DeviceTelemetry,
    busy: Utilization,
    memory: MemoryUse,
    power: Power,
    heat: Temperatures,
    clocks: Clocks,
    ecc: EccCounters,
    pcie: PcieTelemetry,
}

impl<'a> GpuRow<'a> {
    fn new(time_unix_ms: u64, node: &'a str, gpu: &'a DeviceTelemetry) -> Self {
        Self {
            time_unix_ms,
            node,
            gpu,
            busy: gpu.utilization.unwrap_or_default(),
            memory: gpu.memory.unwrap_or_default(),
            power: gpu.power.unwrap_or_default(),
            heat: gpu.temperatures.unwrap_or_default(),
            clocks: gpu.clocks.unwrap_or_default(),
            ecc: gpu.ecc.unwrap_or_default(),
            pcie: gpu.pcie.unwrap_or_default(),
        }
    }
}

type GpuColumn = Column<fn(&GpuRow) -> Cell>;

const GPU_READINGS: &[GpuColumn] = &[
    GpuColumn::new("STATUS", "status", |row| hardware::status(row.gpu.status())),
    GpuColumn::csv_only("age_ms", |row| row.gpu.age_ms.into()),
    GpuColumn::new("BUSY", "gpu_percent", |row| {
        units::percent(row.busy.gpu_percent)
    })
    .right(),
    GpuColumn::csv_only("memory_percent", |row| row.busy.memory_percent.into()),
    GpuColumn::new("MEMORY", "memory_used_bytes", |row| {
        units::memory(row.memory.used_bytes)
    })
    .right()
    .at_least(MEMORY_WIDTH),
    GpuColumn::csv_only("memory_total_bytes", |row| row.memory.total_bytes.into()),
    GpuColumn::new("POWER", "power_watts", |row| {
        units::watts(row.power.draw_watts)
    })
    .right()
    .at_least(POWER_WIDTH),
    GpuColumn::csv_only("power_limit_watts", |row| {
        units::watts(row.power.limit_watts)
    }),
    GpuColumn::csv_only("energy_millijoules", |row| {
        row.power.energy.map(|energy| energy.millijoules).into()
    }),
    GpuColumn::table_only("TEMP", |row| units::celsius(readings::celsius(row.gpu))).right(),
    GpuColumn::csv_only("gpu_celsius", |row| units::celsius(row.heat.gpu_celsius)),
    GpuColumn::csv_only("hotspot_celsius", |row| {
        units::celsius(row.heat.hotspot_celsius)
    }),
    GpuColumn::csv_only("memory_celsius", |row| {
        units::celsius(row.heat.memory_celsius)
    }),
    GpuColumn::new("CLOCK", "compute_mhz", |row| {
        units::megahertz(row.clocks.compute_mhz)
    })
    .right()
    .at_least(CLOCK_WIDTH),
    GpuColumn::csv_only("memory_mhz", |row| row.clocks.memory_mhz.into()),
    GpuColumn::csv_only("ecc_corrected", |row| row.ecc.corrected.into()),
    GpuColumn::csv_only("ecc_uncorrected", |row| row.ecc.uncorrected.into()),
    GpuColumn::table_only("PCIE", pcie_both_ways)
        .right()
        .at_least(RATE_WIDTH),
    GpuColumn::csv_only("pcie_tx_bytes_per_second", |row| {
        rate(row.pcie.rates.map(|rates| rates.tx_bytes_per_second))
    }),
    GpuColumn::csv_only("pcie_rx_bytes_per_second", |row| {
        rate(row.pcie.rates.map(|rates| rates.rx_bytes_per_second))
    }),
    GpuColumn::csv_only("pcie_combined_bytes_per_second", |row| {
        rate(row.pcie.combined_bytes_per_second)
    }),
    GpuColumn::csv_only("pcie_replays", |row| {
        row.pcie.errors.and_then(|errors| errors.replays).into()
    }),
    GpuColumn::new("LINK TX", "link_tx_bytes_per_second", |row| {
        over_all_links(row.gpu, sent)
    })
    .right()
    .at_least(RATE_WIDTH),
    GpuColumn::new("LINK RX", "link_rx_bytes_per_second", |row| {
        over_all_links(row.gpu, received)
    })
    .right()
    .at_least(RATE_WIDTH),
    GpuColumn::new("THROTTLE", "throttle", throttle),
];

fn pcie_both_ways(row: &GpuRow) -> Cell {
    rate(match row.pcie.rates {
        Some(rates) => Some(rates.tx_bytes_per_second + rates.rx_bytes_per_second),
        None => row.pcie.combined_bytes_per_second,
    })
}

fn throttle(row: &GpuRow) -> Cell {
    match &row.gpu.throttle {
        None => Cell::default(),
        Some(throttle) if throttle.reasons.is_empty() => "none".into(),
        Some(throttle) => {
            let reasons: Vec<String> = throttle.reasons().map(word).collect();
            reasons.join(" ").into()
        }
    }
}

pub struct LinkRow<'a> {
    time_unix_ms: u64,
    node: &'a str,
    gpu: &'a DeviceTelemetry,
    link: &'a LinkTelemetry,
    errors: ErrorCounters,
}

type LinkColumn = Column<fn(&LinkRow) -> Cell>;

const LINK_READINGS: &[LinkColumn] = &[
    LinkColumn::new("TX", "tx_bytes_per_second", |row| rate(sent(row.link)))
        .right()
        .at_least(RATE_WIDTH),
    LinkColumn::new("RX", "rx_bytes_per_second", |row| rate(received(row.link)))
        .right()
        .at_least(RATE_WIDTH),
    LinkColumn::csv_only("tx_bytes", |row| {
        row.link.traffic.map(|traffic| traffic.tx_bytes).into()
    }),
    LinkColumn::csv_only("rx_bytes", |row| {
        row.link.traffic.map(|traffic| traffic.rx_bytes).into()
    }),
    LinkColumn::new("REPLAYS", "replays", |row| row.errors.replays.into()).right(),
    LinkColumn::new("RECOVERIES", "recoveries", |row| {
        row.errors.recoveries.into()
    })
    .right(),
    LinkColumn::new("CORRUPTIONS", "corruptions", |row| {
        row.errors.corruptions.into()
    })
    .right(),
];
