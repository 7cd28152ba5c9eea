//! What each page of `top` says. Columns fit 80 characters.

use gputopo_shared::topology::nvlink::version_name;
use gputopo_shared::topology::wiring;

use super::super::{check::Tally, links::far_end, prelude::*, telemetry};
use super::{Data, Place};

#[derive(Default)]
pub struct Page {
    pub title: String,
    /// Heading and width. A width of 0 shares what is left.
    pub columns: &'static [(&'static str, u16)],
    pub rows: Vec<Vec<Cell>>,
    /// On the cluster's page, each row's node.
    pub node_names: Vec<String>,
    pub notes: Vec<Cell>,
}

pub(super) fn current(data: &Data, place: &mut Place) -> Page {
    let Some(name) = &place.node else {
        let page = cluster(data);
        let followed = page
            .node_names
            .iter()
            .position(|name| Some(name) == place.selected_node.as_ref());
        place.rows[0] = followed.unwrap_or(place.rows[0]);
        return page;
    };
    let node = data
        .view
        .get(name)
        .and_then(crate::view::entry::Entry::node)
        .unwrap_or_default();
    let gpu = place.gpu.and_then(|index| node.devices.get(index));
    let is_relevant = |finding: &&Finding| {
        finding.node == *name && gpu.is_none_or(|gpu| finding.gpus.contains(&gpu.index))
    };
    let note = |finding: &Finding| {
        Cell::from(format!(
            "{} {} {}",
            finding.code,
            super::super::check::subject(finding),
            finding.message
        ))
        .graded(Some(finding.severity()))
    };
    let page = gpu.map_or_else(
        || gpus(data, name, &node),
        |gpu| links(data, name, &node, gpu),
    );
    Page {
        notes: data
            .report
            .findings
            .iter()
            .filter(is_relevant)
            .map(note)
            .collect(),
        ..page
    }
}

/// Old readings are not shown as if they were new.
fn current_readings(all: &[DeviceTelemetry]) -> impl Iterator<Item = &DeviceTelemetry> + Clone {
    all.iter().filter(|gpu| gpu.status() == DeviceStatus::Ok)
}

fn mean(values: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    let count = values.clone().count();
    (count > 0).then(|| values.sum::<f64>() / count as f64)
}

/// The worst nodes first.
fn cluster(data: &Data) -> Page {
    let findings = data.report.by_position(&data.view);
    let worst = |position: usize| findings[position].first().copied();
    let mut entries: Vec<_> = data.view.distinct().collect();
    entries.sort_by_key(|(position, _)| std::cmp::Reverse(worst(*position).map(Finding::severity)));
    let row = |(position, entry): &(usize, &crate::view::entry::Entry)| {
        let readings = current_readings(
            data.readings
                .get(entry.address())
                .map_or(&[], Vec::as_slice),
        );
        let busy = mean(
            readings
                .clone()
                .filter_map(|gpu| gpu.utilization?.gpu_percent)
                .map(f64::from),
        );
        let watts = readings
            .clone()
            .filter_map(|gpu| gpu.power?.draw_watts)
            .reduce(|a, b| a + b);
        let model = entry.model().map(|model| {
            model
                .trim_start_matches("NVIDIA ")
                .trim_start_matches("AMD Instinct ")
        });
        let state = Cell::from(worst(*position).map_or("ok", |finding| &finding.code))
            .graded(worst(*position).map(Finding::severity));
        let hottest = readings.filter_map(telemetry::celsius).reduce(f32::max);
        cells![
            entry.name(),
            state,
            entry.data.as_ref().map(|data| data.gpu_count),
            units::measured(busy, "%"),
            units::measured(watts, " W"),
            units::measured(hottest, "°C"),
            model
        ]
    };
    Page {
        title: Tally::of(
            entries
                .iter()
                .map(|(position, _)| worst(*position).map(Finding::severity)),
        )
        .to_string(),
        columns: &[
            ("NODE", 0),
            ("STATE", 15),
            ("GPUS", 4),
            ("BUSY", 4),
            ("POWER", 7),
            ("TEMP", 5),
            ("MODEL", 0),
        ],
        rows: entries.iter().map(row).collect(),
        node_names: entries
            .iter()
            .map(|(_, entry)| entry.name().into())
            .collect(),
        notes: Vec::new(),
    }
}

fn readings_of(data: &Data, gpu: &Device) -> DeviceTelemetry {
    current_readings(&data.details)
        .find(|readings| readings.index == gpu.index)
        .cloned()
        .unwrap_or_default()
}

fn gpus(data: &Data, name: &str, node: &Node) -> Page {
    let row = |gpu: &Device| {
        let (readings, up, fitted) = (
            readings_of(data, gpu),
            wiring::links_up(gpu),
            wiring::links_fitted(gpu),
        );
        let links = (fitted > 0 && gpu.status() == DeviceStatus::Ok).then(|| {
            Cell::from(format!("{up}/{fitted}")).graded((up < fitted).then_some(Severity::Fail))
        });
        let [sent, _] = telemetry::link_rates(&readings);
        cells![
            gpu.index,
            units::status(gpu.status()),
            units::measured(readings.utilization.and_then(|busy| busy.gpu_percent), "%"),
            units::memory(readings.memory.and_then(|memory| memory.used_bytes)),
            units::measured(readings.power.and_then(|power| power.draw_watts), " W"),
            units::measured(telemetry::celsius(&readings), "°C"),
            links,
            sent,
            units::pcie(gpu.pcie.as_ref().and_then(|path| path.link)),
        ]
    };
    Page {
        title: format!(
            "{name}  {}",
            node.devices.first().map_or("", |gpu| &gpu.model)
        ),
        columns: &[
            ("GPU", 3),
            ("STATUS", 10),
            ("BUSY", 4),
            ("MEMORY", 9),
            ("POWER", 6),
            ("TEMP", 5),
            ("LINKS", 5),
            ("LINK TX", 11),
            ("PCIE", 0),
        ],
        rows: node.devices.iter().map(row).collect(),
        ..Page::default()
    }
}

fn links(data: &Data, name: &str, node: &Node, gpu: &Device) -> Page {
    let readings = readings_of(data, gpu);
    let row = |link: &Link| {
        let own = readings
            .links
            .iter()
            .find(|own| own.index == link.index)
            .copied()
            .unwrap_or_default();
        let errors = own.errors.and_then(|errors| {
            [errors.replays, errors.recoveries, errors.corruptions]
                .into_iter()
                .flatten()
                .reduce(u64::saturating_add)
        });
        let rate = |direction: fn(TrafficRates) -> f32| {
            units::rate(own.rates.map(|rates| direction(rates) as u64))
        };
        cells![
            link.index,
            units::link_state(link.state()),
            version_name(link.version()),
            rate(|rates| rates.tx_bytes_per_second),
            rate(|rates| rates.rx_bytes_per_second),
            errors,
            far_end(link, node, true)
        ]
    };
    Page {
        title: format!(
            "{name}  gpu{}  {}  {}",
            gpu.index, gpu.pci_address, gpu.uuid
        ),
        columns: &[
            ("LINK", 4),
            ("STATE", 10),
            ("VERSION", 7),
            ("TX", 11),
            ("RX", 11),
            ("ERRORS", 7),
            ("FAR END", 0),
        ],
        rows: gpu.links.iter().map(row).collect(),
        ..Page::default()
    }
}
