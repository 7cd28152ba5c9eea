//! A row for each GPU's standing in its fabric.

use gputopo_proto::v1::{
    DeviceFabric, DeviceStatus, Fabric, HealthSummary, RackPosition, UalinkFabric,
};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::text::{self, word};
use gputopo_shared::topology::domain::{self, FabricState};

use crate::cli::grades::Grades;
use crate::cli::table::{self, Cell};
use crate::cli::units;

pub struct Row<'a> {
    pub node: &'a str,
    pub gpu: &'a DeviceFabric,
    pub grades: &'a Grades<'a>,
}

impl Row<'_> {
    /// A cell that is blank for a GPU with no fabric.
    fn of_fabric(&self, make_cell: fn(&Self, &Fabric) -> Cell) -> Cell {
        let fabric = self.gpu.fabric.as_ref();
        fabric.map(|fabric| make_cell(self, fabric)).into()
    }
}

type Column = table::Column<fn(&Row) -> Cell>;

pub const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.node.into()),
    Column::new("GPU", "gpu", |row| row.gpu.index.into()),
    Column::csv_only("uuid", |row| Cell::from(&row.gpu.uuid)),
    Column::new("KIND", "kind", |row| kind(row.gpu)),
    Column::new("STATE", "state", |row| row.of_fabric(state)),
    Column::new("HEALTH", "health", |row| row.of_fabric(health)),
    Column::new("DOMAIN", "domain", |row| row.of_fabric(domain_id)),
    Column::new("PLACE", "place", |row| row.of_fabric(place)),
];

fn kind(gpu: &DeviceFabric) -> Cell {
    let was_fully_read = gpu.status() == DeviceStatus::Ok && gpu.problems.is_empty();
    match &gpu.fabric {
        Some(fabric) => match &fabric.ualink {
            Some(pod) => word(pod.link_type()).into(),
            None => "nvlink".into(),
        },
        None if was_fully_read => "none".into(),
        None => Cell::default(),
    }
}

fn state(row: &Row, fabric: &Fabric) -> Cell {
    let mut cell = Cell::from(FabricState::of(fabric).to_string());
    if domain::is_up(fabric) {
        cell = cell.good();
    }
    cell.flagged(row.grades.fabric_state(row.gpu.index))
}

fn health(row: &Row, fabric: &Fabric) -> Cell {
    let faults = domain::health_faults(fabric);
    if !faults.is_empty() {
        let texts: Vec<&str> = faults.iter().map(|fault| fault.text).collect();
        return Cell::from(texts.join(", ")).flagged(row.grades.fabric_health(row.gpu.index));
    }
    let nvlink = fabric.nvlink.as_ref();
    match nvlink.and_then(|nvlink| nvlink.health.as_ref()) {
        Some(health) if health.summary() == HealthSummary::Healthy => Cell::from("healthy").good(),
        _ => Cell::default(),
    }
}

fn domain_id(_: &Row, fabric: &Fabric) -> Cell {
    units::domain(&fabric.domain_id)
}

fn place(row: &Row, fabric: &Fabric) -> Cell {
    let parts = match (&fabric.ualink, &row.gpu.rack_position) {
        (Some(pod), _) => place_in_pod(pod),
        (None, Some(rack)) => place_in_rack(rack),
        (None, None) => Vec::new(),
    };
    parts.join(", ").into()
}

fn place_in_pod(pod: &UalinkFabric) -> Vec<String> {
    let mut parts = Vec::new();
    parts.extend(pod.accelerator_id.map(|id| format!("id {id}")));
    let members: IdSet = pod.vpod_active_accelerators.iter().copied().collect();
    if !members.is_empty() {
        parts.push(format!("members {members}"));
    }
    parts.extend(pod.ppod_size.map(|size| format!("pod of {size}")));
    parts.extend(pod.bytes_per_second.map(text::rate));
    parts.extend(pod.latency_ns.map(|latency| format!("{latency} ns")));
    parts
}

fn place_in_rack(rack: &RackPosition) -> Vec<String> {
    let mut parts = vec![format!("rack {}", rack.chassis_serial)];
    parts.extend(rack.tray.map(|tray| format!("tray {tray}")));
    parts.extend(rack.slot.map(|slot| format!("slot {slot}")));
    parts
}
