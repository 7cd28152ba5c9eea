//! The page with a node's GPUs, and the page with one GPU's links.

use gputopo_proto::v1::{
    Device, DeviceStatus, DeviceTelemetry, Finding, Link, LinkTelemetry, Node, Severity,
};
use gputopo_shared::topology::nvlink::version_name;
use gputopo_shared::topology::wiring::{links_fitted, links_up};

use super::data::{Data, current};
use super::page::Width::{Fixed, Shared};
use super::page::{Column, Page};
use crate::analysis::assessment::AssessedNode;
use crate::cli::grades::Grades;
use crate::cli::readings::{self, over_all_links, rate, received, sent};
use crate::cli::table::Cell;
use crate::cli::{findings, hardware, units};

/// The links of `open_gpu`, or else the node's GPUs. The findings about either go below.
pub fn page(data: &Data, name: &str, open_gpu: Option<usize>) -> Page {
    let assessed = data.assessment.node(name);
    let node = assessed.and_then(|assessed| assessed.entry().node());
    let node = node.unwrap_or_default();
    let grades = Grades::of(&data.assessment, name);
    let gpu = open_gpu.and_then(|index| node.devices.get(index));
    let mut page = match gpu {
        Some(gpu) => links_page(data, name, &node, gpu, &grades),
        None => gpus_page(data, name, &node, &grades),
    };
    for finding in assessed.into_iter().flat_map(AssessedNode::findings) {
        if gpu.is_none_or(|gpu| finding.gpus.contains(&gpu.index)) {
            page.notes.push(note(finding));
        }
    }
    page
}

fn note(finding: &Finding) -> Cell {
    let subject = findings::subject(finding);
    let text = format!("{} {subject} {}", finding.code, finding.message);
    Cell::from(text).flagged(finding.severity())
}

fn readings_of(data: &Data, gpu: &Device) -> DeviceTelemetry {
    let own = current(&data.open_node_readings).find(|own| own.index == gpu.index);
    own.cloned().unwrap_or_default()
}

struct GpuRow<'a> {
    gpu: &'a Device,
    readings: DeviceTelemetry,
    grades: &'a Grades<'a>,
}

type GpuColumn = Column<fn(&GpuRow) -> Cell>;

const GPU_COLUMNS: &[GpuColumn] = &[
    GpuColumn::new("GPU", Fixed(3), |row| row.gpu.index.into()),
    GpuColumn::new("STATUS", Fixed(10), |row| {
        hardware::status(row.gpu.status())
    }),
    GpuColumn::new("BUSY", Fixed(4), |row| {
        units::percent(readings::busy_percent(&row.readings))
    }),
    GpuColumn::new("MEMORY", Fixed(9), |row| {
        units::memory(readings::memory_used_bytes(&row.readings))
    }),
    GpuColumn::new("POWER", Fixed(6), |row| {
        units::watts(readings::watts(&row.readings))
    }),
    GpuColumn::new("TEMP", Fixed(5), |row| {
        units::celsius(readings::celsius(&row.readings))
    }),
    GpuColumn::new("LINKS", Fixed(5), link_count),
    GpuColumn::new("LINK TX", Fixed(11), |row| {
        over_all_links(&row.readings, sent)
    }),
    GpuColumn::new("PCIE", Shared, |row| {
        hardware::gpu_pcie(row.gpu, row.grades)
    }),
];

/// Such as `17/18`. The count of a GPU that does not answer would be old, so it is left out.
fn link_count(row: &GpuRow) -> Cell {
    let fitted = links_fitted(row.gpu);
    if fitted == 0 || row.gpu.status() != DeviceStatus::Ok {
        return Cell::default();
    }
    let cell = Cell::from(format!("{}/{fitted}", links_up(row.gpu)));
    cell.good().flagged(row.grades.link_count(row.gpu.index))
}

fn gpus_page(data: &Data, name: &str, node: &Node, grades: &Grades) -> Page {
    let model = node.devices.first().map_or("", |gpu| &gpu.model);
    let rows = node.devices.iter().map(|gpu| GpuRow {
        gpu,
        readings: readings_of(data, gpu),
        grades,
    });
    Page::new(format!("{name}  {model}"), GPU_COLUMNS, rows)
}

struct LinkRow<'a> {
    node: &'a Node,
    link: &'a Link,
    readings: LinkTelemetry,
    severity: Option<Severity>,
}

type LinkColumn = Column<fn(&LinkRow) -> Cell>;

const LINK_COLUMNS: &[LinkColumn] = &[
    LinkColumn::new("LINK", Fixed(4), |row| row.link.index.into()),
    LinkColumn::new("STATE", Fixed(10), |row| {
        hardware::link_state(row.link, row.severity)
    }),
    LinkColumn::new("VERSION", Fixed(7), |row| {
        version_name(row.link.version()).into()
    }),
    LinkColumn::new("TX", Fixed(11), |row| rate(sent(&row.readings))),
    LinkColumn::new("RX", Fixed(11), |row| rate(received(&row.readings))),
    LinkColumn::new("ERRORS", Fixed(7), error_count),
    LinkColumn::new("FAR END", Shared, |row| {
        hardware::exact_far_end(row.link, row.node).into()
    }),
];

/// The sum of the counters that are known.
fn error_count(row: &LinkRow) -> Cell {
    let errors = row.readings.errors.unwrap_or_default();
    let counts = [errors.replays, errors.recoveries, errors.corruptions];
    let known = counts.into_iter().flatten();
    known.reduce(u64::saturating_add).into()
}

fn links_page(data: &Data, name: &str, node: &Node, gpu: &Device, grades: &Grades) -> Page {
    let sampled = readings_of(data, gpu).links;
    let rows = gpu.links.iter().map(|link| {
        let readings = sampled.iter().find(|own| own.index == link.index);
        LinkRow {
            node,
            link,
            readings: readings.copied().unwrap_or_default(),
            severity: grades.link_state(gpu.index, &[link.index]),
        }
    });
    let title = format!(
        "{name}  gpu{}  {}  {}",
        gpu.index, gpu.pci_address, gpu.uuid
    );
    Page::new(title, LINK_COLUMNS, rows)
}
