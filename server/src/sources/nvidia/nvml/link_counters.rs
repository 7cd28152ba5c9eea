//! The traffic and error counters of a GPU's NVLinks.
//!
//! Each of the two batches locks all GPUs once, however many links it covers, and a link that is
//! down has no counters. So a batch is also the cheap way to see that some link has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gputopo_proto::v1::{Aspect, ErrorCounters, LinkTelemetry, NvlinkVersion, TrafficCounters};
use nvml_wrapper_sys::bindings::field_id::*;

use super::raw::Gpu;
use crate::sources::notes::Notes;

/// Errors are read about once a second, however fast traffic is.
const ERRORS_LIFETIME: Duration = Duration::from_millis(950);
/// A sample that is this new shows the links as they are.
const SAMPLE_LIFETIME: Duration = Duration::from_millis(150);

/// Which fields hold the counters of an NVLink generation.
struct Fields {
    /// Sent and received.
    traffic: [u32; 2],
    traffic_unit_bytes: u64,
    /// Replays, recoveries and corruptions.
    errors: [u32; 3],
}

const BEFORE_NVLINK_5: Fields = Fields {
    traffic: [
        NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
        NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
    ],
    traffic_unit_bytes: 1024,
    errors: [
        NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
        NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
        NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    ],
};

/// NVLink 5 has no replay counter, so that field answers with nothing.
const FROM_NVLINK_5: Fields = Fields {
    traffic: [
        NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES,
        NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
    ],
    traffic_unit_bytes: 1,
    errors: [
        NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
        NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
        NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    ],
};

/// The counters of the links that had any, by link.
struct Batch<Counters> {
    read_at: Instant,
    by_link: BTreeMap<u32, Counters>,
}

impl<Counters> Batch<Counters> {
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

    /// The links that have any reading.
    pub fn sample(&mut self, notes: &mut Notes) -> Vec<LinkTelemetry> {
        let errors = self
            .errors
            .take()
            .filter(|batch| batch.read_at.elapsed() < ERRORS_LIFETIME);
        let errors = errors.unwrap_or_else(|| self.read_errors(notes));
        let traffic = self.read_traffic(notes);
        let readings = self.links.iter().map(|&index| LinkTelemetry {
            index,
            traffic: traffic.by_link.get(&index).copied(),
            errors: errors.by_link.get(&index).copied(),
            rates: None,
        });
        let readings = readings
            .filter(|link| link.traffic.is_some() || link.errors.is_some())
            .collect();
        self.errors = Some(errors);
        self.traffic = Some(traffic);
        readings
    }

    /// The links that have counters now. A GPU may lack either kind altogether.
    pub fn counting_links(&mut self) -> BTreeSet<u32> {
        let sample = self
            .traffic
            .as_ref()
            .filter(|batch| batch.read_at.elapsed() < SAMPLE_LIFETIME);
        if let Some(links) = sample.map(Batch::links).filter(|links| !links.is_empty()) {
            return links;
        }
        // A failure shows in the next sample, and here only makes the links' states be read.
        let notes = &mut Notes::new(Aspect::Telemetry);
        let errors = self.read_errors(notes);
        let links = errors.links();
        self.errors = Some(errors);
        // Where no link had traffic either, all are down, and the next sample is soon enough.
        let had_traffic = self
            .traffic
            .as_ref()
            .is_none_or(|batch| !batch.by_link.is_empty());
        if links.is_empty() && had_traffic {
            self.read_traffic(notes).links()
        } else {
            links
        }
    }

    fn read_traffic(&self, notes: &mut Notes) -> Batch<TrafficCounters> {
        let unit_bytes = self.fields.traffic_unit_bytes;
        self.read(self.fields.traffic, notes, |[sent, received]| {
            Some(TrafficCounters {
                tx_bytes: sent?.checked_mul(unit_bytes)?,
                rx_bytes: received?.checked_mul(unit_bytes)?,
            })
        })
    }

    fn read_errors(&self, notes: &mut Notes) -> Batch<ErrorCounters> {
        self.read(
            self.fields.errors,
            notes,
            |[replays, recoveries, corruptions]| {
                Some(ErrorCounters {
                    replays,
                    recoveries,
                    corruptions,
                })
                .filter(|errors| *errors != ErrorCounters::default())
            },
        )
    }

    fn read<const FIELDS: usize, Counters>(
        &self,
        fields: [u32; FIELDS],
        notes: &mut Notes,
        combine: impl Fn([Option<u64>; FIELDS]) -> Option<Counters>,
    ) -> Batch<Counters> {
        let requests = self
            .links
            .iter()
            .flat_map(|link| fields.map(|field| (field, *link)));
        let values = notes
            .call("link counters", self.gpu.fields(requests))
            .unwrap_or_default();
        let values: Vec<Option<u64>> = values
            .into_iter()
            .map(|value| notes.call("link counters", value))
            .collect();
        let by_link = self.links.iter().zip(values.as_chunks::<FIELDS>().0);
        Batch {
            by_link: by_link
                .filter_map(|(link, values)| Some((*link, combine(*values)?)))
                .collect(),
            read_at: Instant::now(),
        }
    }
}
