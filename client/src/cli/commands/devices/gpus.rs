//! A row for each GPU, and under it one for each of its partitions.

use gputopo_proto::v1::{Aspect, Device, Partition, Vendor};
use gputopo_shared::text::counted;

use crate::cli::grades::Grades;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell, Table};
use crate::cli::{hardware, notes, units};

pub struct Row<'a> {
    node: &'a str,
    gpu: &'a Device,
    /// `None` in the GPU's own row.
    partition: Option<&'a Partition>,
    grades: &'a Grades<'a>,
}

impl Row<'_> {
    /// The GPU, for the columns that a partition's row leaves blank.
    fn whole(&self) -> Option<&Device> {
        self.partition.is_none().then_some(self.gpu)
    }
}

type Column = table::Column<fn(&Row) -> Cell>;

pub const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.node.into()),
    Column::new("GPU", "gpu", index),
    Column::new("STATUS", "status", |row| {
        row.whole().map(|gpu| hardware::status(gpu.status())).into()
    }),
    Column::new("MODEL", "model", model),
    Column::new("MEMORY", "memory_bytes", memory).right(),
    Column::new("PCI", "pci_address", |row| {
        row.whole().map(|gpu| &gpu.pci_address).into()
    }),
    Column::new("PCIE", "pcie", link_to_host),
    Column::new("NUMA", "numa_affinity", |row| {
        row.whole().map(|gpu| &gpu.numa_affinity).into()
    }),
    Column::new("CPUS", "cpu_affinity", |row| {
        row.whole().map(|gpu| &gpu.cpu_affinity).into()
    }),
    Column::new("NVML", "nvml_index", |row| {
        row.whole().and_then(|gpu| gpu.nvml_index).into()
    })
    .right(),
    Column::new("MINOR", "minor", minor).right(),
    Column::new("MODULE", "module_id", |row| {
        row.whole().and_then(|gpu| gpu.module_id).into()
    })
    .right(),
    Column::new("UUID", "uuid", uuid),
    Column::csv_only("serial", |row| row.whole().map(|gpu| &gpu.serial).into()),
    Column::csv_only("driver_version", |row| {
        row.whole().map(|gpu| &gpu.driver_version).into()
    }),
    Column::csv_only("problems", problems),
];

pub fn add_rows(table: &mut Table<fn(&Row) -> Cell>, selected: &Selected, grades: &Grades) {
    for gpu in selected.devices() {
        let whole = Row {
            node: selected.name(),
            gpu,
            partition: None,
            grades,
        };
        table.add(&whole);
        for partition in &gpu.partitions {
            let partition = Some(partition);
            table.add(&Row { partition, ..whole });
        }
    }
}

fn index(row: &Row) -> Cell {
    match row.partition {
        Some(partition) => format!("{}.{}", row.gpu.index, partition.index).into(),
        None => row.gpu.index.into(),
    }
}

fn model(row: &Row) -> Cell {
    let Some(partition) = row.partition else {
        return Cell::from(&row.gpu.model);
    };
    let description = describe(row.gpu, partition);
    Cell::with_raw(format!("└ {description}"), description)
}

/// Such as `MIG 3g.40gb 60 SMs`.
fn describe(gpu: &Device, partition: &Partition) -> String {
    let unit = match gpu.vendor() {
        Vendor::Amd => "CU",
        _ => "SM",
    };
    let mut words = vec![gpu.partition_mode.clone(), partition.profile.clone()];
    words.extend(partition.compute_units.map(|count| counted(count, unit)));
    words.retain(|word| !word.is_empty());
    words.join(" ")
}

fn memory(row: &Row) -> Cell {
    units::memory(match row.partition {
        Some(partition) => partition.memory_bytes,
        None => row.gpu.memory_total_bytes,
    })
}

fn link_to_host(row: &Row) -> Cell {
    match row.whole() {
        Some(gpu) if gpu.c2c.is_some() => "C2C".into(),
        Some(gpu) => hardware::gpu_pcie(gpu, row.grades),
        None => Cell::default(),
    }
}

fn minor(row: &Row) -> Cell {
    match row.partition {
        Some(partition) => partition.render_minor.into(),
        None => row.gpu.minor.into(),
    }
}

fn uuid(row: &Row) -> Cell {
    match row.partition {
        Some(partition) => Cell::from(&partition.uuid),
        None => Cell::from(&row.gpu.uuid),
    }
}

fn problems(row: &Row) -> Cell {
    let gpu = row.whole();
    gpu.map(|gpu| notes::reasons(gpu, Aspect::Inventory)).into()
}
