//! One sample of all GPUs, encoded once for each selection that subscribers ask for.

use std::collections::HashMap;
use std::sync::Mutex;

use gputopo_proto::Encoded;
use gputopo_proto::v1::{Agent, DeviceTelemetry, MetricGroup, StreamTelemetryResponse};
use gputopo_shared::ids::gpu_set::GpuSet;

use super::lock::lock;

/// Subscribers with yet other selections have theirs encoded each time.
const MAX_CACHED_SELECTIONS: usize = 64;

/// What one subscriber wants of each sample.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Selection {
    pub gpus: GpuSet,
    /// Bit `n` is set for the group whose number is `n`.
    group_bits: u32,
}

impl Selection {
    pub fn of_all_groups(gpus: GpuSet) -> Self {
        Self {
            gpus,
            group_bits: u32::MAX,
        }
    }

    pub fn of_groups(gpus: GpuSet, groups: impl Iterator<Item = MetricGroup>) -> Self {
        let group_bits = groups.fold(0, |bits, group| bits | 1 << group as u32);
        Self { gpus, group_bits }
    }

    fn lacks(self, group: MetricGroup) -> bool {
        self.group_bits & 1 << group as u32 == 0
    }

    fn apply(self, mut gpu: DeviceTelemetry) -> DeviceTelemetry {
        if self.lacks(MetricGroup::Utilization) {
            gpu.utilization = None;
        }
        if self.lacks(MetricGroup::Memory) {
            gpu.memory = None;
        }
        if self.lacks(MetricGroup::Power) {
            gpu.power = None;
        }
        if self.lacks(MetricGroup::Temperature) {
            gpu.temperatures = None;
        }
        if self.lacks(MetricGroup::Clocks) {
            gpu.clocks = None;
            gpu.throttle = None;
        }
        if self.lacks(MetricGroup::Ecc) {
            gpu.ecc = None;
        }
        if self.lacks(MetricGroup::Pcie) {
            gpu.pcie = None;
        }
        if self.lacks(MetricGroup::Links) {
            gpu.links.clear();
        }
        gpu
    }
}

#[derive(Default)]
pub struct Sample {
    /// When it was due, on the hub's clock. `None` before the first.
    pub at_ms: Option<u64>,
    time_unix_ms: u64,
    pub devices: Vec<DeviceTelemetry>,
    encoded: Mutex<HashMap<Selection, Encoded<StreamTelemetryResponse>>>,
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
        let mut cache = lock(&self.encoded);
        if let Some(encoded) = cache.get(&selection) {
            return encoded.clone();
        }
        let selected = self
            .devices
            .iter()
            .filter(|gpu| selection.gpus.contains(gpu.index));
        let encoded = Encoded::new(&StreamTelemetryResponse {
            agent: Some(agent.clone()),
            time_unix_ms: self.time_unix_ms,
            devices: selected.map(|gpu| selection.apply(gpu.clone())).collect(),
            ..StreamTelemetryResponse::default()
        });
        if cache.len() < MAX_CACHED_SELECTIONS {
            cache.insert(selection, encoded.clone());
        }
        encoded
    }
}
