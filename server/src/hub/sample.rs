//! One sample of all GPUs, encoded once for each selection that subscribers ask for.

use std::sync::Mutex;

use gputopo_proto::{Encoded, v1::*};

/// Subscribers with yet other selections have theirs encoded each time.
const MAX_CACHED_SELECTIONS: usize = 64;

/// GPUs by index, and metric groups by number, as bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Selection {
    pub gpus: u64,
    pub groups: u64,
}

impl Selection {
    pub fn has_gpu(self, index: u32) -> bool {
        self.gpus
            .checked_shr(index)
            .is_some_and(|bits| bits & 1 == 1)
    }

    fn apply(self, mut gpu: DeviceTelemetry) -> DeviceTelemetry {
        let dropped = |group: MetricGroup| self.groups >> group as u32 & 1 == 0;
        gpu.utilization
            .take_if(|_| dropped(MetricGroup::Utilization));
        gpu.memory.take_if(|_| dropped(MetricGroup::Memory));
        gpu.power.take_if(|_| dropped(MetricGroup::Power));
        gpu.temperatures
            .take_if(|_| dropped(MetricGroup::Temperature));
        gpu.clocks.take_if(|_| dropped(MetricGroup::Clocks));
        gpu.throttle.take_if(|_| dropped(MetricGroup::Clocks));
        gpu.ecc.take_if(|_| dropped(MetricGroup::Ecc));
        gpu.pcie.take_if(|_| dropped(MetricGroup::Pcie));
        gpu.links.retain(|_| !dropped(MetricGroup::Links));
        gpu
    }
}

#[derive(Default)]
pub struct Sample {
    /// When it was due, on the hub's clock. `None` before the first.
    pub at_ms: Option<u64>,
    time_unix_ms: u64,
    pub devices: Vec<DeviceTelemetry>,
    encoded: Mutex<Vec<(Selection, Encoded<StreamTelemetryResponse>)>>,
}

impl Sample {
    pub(super) fn new(at_ms: u64, time_unix_ms: u64, devices: Vec<DeviceTelemetry>) -> Self {
        Self {
            at_ms: Some(at_ms),
            time_unix_ms,
            devices,
            encoded: Mutex::default(),
        }
    }

    pub fn encode(&self, selection: Selection, agent: &Agent) -> Encoded<StreamTelemetryResponse> {
        let mut cache = super::lock(&self.encoded);
        if let Some((_, encoded)) = cache.iter().find(|(cached, _)| *cached == selection) {
            return encoded.clone();
        }
        let selected = self
            .devices
            .iter()
            .filter(|gpu| selection.has_gpu(gpu.index));
        let encoded = Encoded::new(&StreamTelemetryResponse {
            agent: Some(agent.clone()),
            time_unix_ms: self.time_unix_ms,
            devices: selected.map(|gpu| selection.apply(gpu.clone())).collect(),
            ..Default::default()
        });
        if cache.len() < MAX_CACHED_SELECTIONS {
            cache.push((selection, encoded.clone()));
        }
        encoded
    }
}
