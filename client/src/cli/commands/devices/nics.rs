//! A row for each port of each NIC.

use gputopo_proto::v1::{Nic, NicPort, PathClass, PortState};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::word;
use gputopo_shared::topology::graph::class_label;
use gputopo_shared::topology::pcie::distance_at;

use crate::cli::grades::Grades;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell, Table};
use crate::cli::{hardware, units};

pub struct Row<'a> {
    selected: &'a Selected<'a>,
    nic: &'a Nic,
    /// `None` in the one row of a NIC whose ports are unknown.
    port: Option<&'a NicPort>,
    grades: &'a Grades<'a>,
}

type Column = table::Column<fn(&Row) -> Cell>;

pub const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.selected.name().into()),
    Column::new("NIC", "nic", |row| Cell::from(&row.nic.name)),
    Column::new("PORT", "port", |row| {
        row.port.map(|port| port.number).into()
    }),
    Column::new("STATE", "state", state),
    Column::new("TYPE", "link_layer", |row| {
        row.port.map(|port| &port.link_layer).into()
    }),
    Column::new("RATE", "bytes_per_second", |row| {
        units::rate(row.port.and_then(|port| port.bytes_per_second))
    })
    .right(),
    Column::new("PCI", "pci_address", |row| Cell::from(&row.nic.pci_address)),
    Column::new("PCIE", "pcie", |row| hardware::pcie(row.nic.pcie.as_ref())),
    Column::new("NUMA", "numa_node", |row| row.nic.numa_node.into()),
    Column::new("NEAREST GPUS", "nearest_gpus", |row| {
        nearest_gpus(row).into()
    }),
];

pub fn add_rows(table: &mut Table<fn(&Row) -> Cell>, selected: &Selected, grades: &Grades) {
    for nic in &selected.node.nics {
        let portless = Row {
            selected,
            nic,
            port: None,
            grades,
        };
        if nic.ports.is_empty() {
            table.add(&portless);
        }
        for port in &nic.ports {
            let port = Some(port);
            table.add(&Row { port, ..portless });
        }
    }
}

fn state(row: &Row) -> Cell {
    let Some(port) = row.port else {
        return Cell::default();
    };
    let cell = match port.state() {
        PortState::Unspecified => return Cell::default(),
        PortState::Active => Cell::from(word(port.state())).good(),
        idle => Cell::from(word(idle)),
    };
    cell.flagged(row.grades.port_state(&row.nic.name, port.number))
}

/// Such as `0-1 (PXB)`. `None` when no distance is known.
fn nearest_gpus(row: &Row) -> Option<String> {
    let gpus = row.selected.devices().map(|gpu| gpu.index);
    let distances = gpus.clone().map(|gpu| distance(row.nic, gpu));
    let least = distances
        .filter(|class| *class != PathClass::Unspecified)
        .min()?;
    let nearest: GpuSet = gpus
        .filter(|gpu| distance(row.nic, *gpu) == least)
        .collect();
    Some(format!("{nearest} ({})", class_label(least)?))
}

fn distance(nic: &Nic, gpu: u32) -> PathClass {
    distance_at(&nic.gpu_distances, gpu as usize)
}
