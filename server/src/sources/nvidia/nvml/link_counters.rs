//! The traffic and error counters of a GPU's NVLinks.
//!
//! Each of the two batches locks all GPUs once, however many links it covers, and a link that is
//! down has no counters. So a batch is also the cheap way to see that some link has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, ErrorCounters, LinkTelemetry, NvlinkVersion, TrafficCounters};
use nvml_wrapper_sys::bindings::field_id;

use super::raw::Gpu;
use crate::sources::notes::Notes;
use crate::sources::units::KIBIBYTE;

/// Errors are read about once a second, however fast traffic is.
const ERRORS_LIFETIME: Duration = Duration::from_millis(950);
/// A sample that is this new shows the links as they are.
const SAMPLE_LIFETIME: Duration = Duration::from_millis(150);

/// Which fields hold the counters of an NVLink generation.
struct Fields {
    sent: u32,
    received: u32,
    traffic_unit_bytes: u64,
    replays: u32,
    recoveries: u32,
    corruptions: u32,
}

const BEFORE_NVLINK_5: Fields = Fields {
    sent: field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
    received: field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
    traffic_unit_bytes: KIBIBYTE,
    replays: field_id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    recoveries: field_id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    corruptions: field_id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
};

const FROM_NVLINK_5: Fields = Fields {
    sent: field_id::NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
    received: field_id::NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
    traffic_unit_bytes: 1,
    // NVLink 5 has no replay counter, so this field answers with nothing.
    replays: field_id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    recoveries: field_id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    corruptions: field_id::NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
};

/// One kind of counters, read for all links in one call.
struct Batch<Counters> {
    read_at: Instant,
    /// A link that gave no counters is left out.
    by_link: BTreeMap<u32, Counters>,
}

impl<Counters> Batch<Counters> {
    fn is_newer_than(&self, age: Duration) -> bool {
        self.read_at.elapsed() < age
    }

    fn is_empty(&self) -> bool {
        self.by_link.is_empty()
    }

    fn links(&self) -> BTreeSet<u32> {
        self.by_link.keys().copied().collect()
    }
}

pub struct LinkCounters {
    gpu: Gpu,
    fields: &'static Fields,
    links: Vec<u32>,
    traffic: Option<Batch<TrafficCounters>>,
    errors: Option<Batch<ErrorCounters>>,
}

impl LinkCounters {
    pub fn new(gpu: Gpu, version: NvlinkVersion, links: Vec<u32>) -> Self {
        let fields = if version >= NvlinkVersion::V50 {
            &FROM_NVLINK_5
        } else {
            &BEFORE_NVLINK_5
        };
        Self {
            gpu,
            fields,
            links,
            traffic: None,
            errors: None,
        }
    }

    /// The readings of the links that have any.
    pub fn sample(&mut self, notes: &mut Notes) -> Vec<LinkTelemetry> {
        let errors = match self.errors.take() {
            Some(batch) if batch.is_newer_than(ERRORS_LIFETIME) => batch,
            _ => self.read_errors(notes),
        };
        let traffic = self.read_traffic(notes);
        let readings = self
            .links
            .iter()
            .map(|&index| LinkTelemetry {
                index,
                traffic: traffic.by_link.get(&index).copied(),
                errors: errors.by_link.get(&index).copied(),
                rates: None,
            })
            .filter(|link| link.traffic.is_some() || link.errors.is_some())
            .collect();
        self.errors = Some(errors);
        self.traffic = Some(traffic);
        readings
    }

    /// The links that have counters now. A GPU may lack either kind of counter altogether.
    pub fn links_with_counters(&mut self) -> BTreeSet<u32> {
        if let Some(traffic) = &self.traffic
            && traffic.is_newer_than(SAMPLE_LIFETIME)
            && !traffic.is_empty()
        {
            return traffic.links();
        }
        // These notes are dropped. A failure shows in the next sample, and here it only causes the
        // links' states to be read.
        let mut notes = Notes::new(Aspect::Telemetry);
        let errors = self.read_errors(&mut notes);
        let links = self.errors.insert(errors).links();
        // If the last sample had no traffic counters either, all links are down, and it is soon
        // enough to look for them again at the next sample.
        let lacked_traffic = self.traffic.as_ref().is_some_and(Batch::is_empty);
        if links.is_empty() && !lacked_traffic {
            self.read_traffic(&mut notes).links()
        } else {
            links
        }
    }

    fn read_traffic(&self, notes: &mut Notes) -> Batch<TrafficCounters> {
        let fields = self.fields;
        self.read([fields.sent, fields.received], notes, |[sent, received]| {
            Some(TrafficCounters {
                tx_bytes: sent?.checked_mul(fields.traffic_unit_bytes)?,
                rx_bytes: received?.checked_mul(fields.traffic_unit_bytes)?,
            })
        })
    }

    fn read_errors(&self, notes: &mut Notes) -> Batch<ErrorCounters> {
        let fields = self.fields;
        let ids = [fields.replays, fields.recoveries, fields.corruptions];
        self.read(ids, notes, |[replays, recoveries, corruptions]| {
            let errors = ErrorCounters {
                replays,
                recoveries,
                corruptions,
            };
            (errors != ErrorCounters::default()).then_some(errors)
        })
    }

    /// Reads these fields of every link. `combine` makes one link's counters from its values.
    fn read<const FIELDS: usize, Counters>(
        &self,
        ids: [u32; FIELDS],
        notes: &mut Notes,
        combine: impl Fn([Option<u64>; FIELDS]) -> Option<Counters>,
    ) -> Batch<Counters> {
        let answer = self.gpu.fields_of_links(ids, &self.links);
        let values_of_links = notes.call("link counters", answer).unwrap_or_default();
        let mut by_link = BTreeMap::new();
        for (link, values) in self.links.iter().zip(values_of_links) {
            let values = values.map(|value| notes.call("link counters", value));
            if let Some(counters) = combine(values) {
                by_link.insert(*link, counters);
            }
        }
        Batch {
            read_at: Instant::now(),
            by_link,
        }
    }
}
