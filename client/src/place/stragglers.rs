//! The GPUs of a running job whose clocks hold the others back.

use std::collections::BTreeMap;
use std::fmt;

use gputopo_proto::v1::{DeviceStatus, DeviceTelemetry, Placement, ThrottleReason};
use gputopo_shared::ids::gpu_set::GpuSet;
use gputopo_shared::text::word;

use super::placed_gpus;
use crate::view::cluster::Cluster;

/// Sound GPUs under one load differ by up to a tenth, as their power limits bite.
const LEAST_PERCENT_OF_USUAL_CLOCK: u64 = 85;

/// The clocks of a job's GPUs over a few samples.
///
/// ```
/// use gputopo_client::place::{ClockWatch, Placer};
/// use gputopo_client::proto::{Clocks, DeviceStatus, DeviceTelemetry, PlaceRequest};
/// use gputopo_client::{Cluster, Groups, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("n1", matrix)?);
/// let placer = Placer::new(cluster.clone().into(), Groups::default());
/// let job = placer.place(&PlaceRequest { gpus: 2, ..PlaceRequest::default() })?;
///
/// let sample = [(0, 1980), (1, 345)].map(|(index, mhz)| DeviceTelemetry {
///     index,
///     status: DeviceStatus::Ok.into(),
///     clocks: Some(Clocks { compute_mhz: Some(mhz), memory_mhz: None }),
///     ..DeviceTelemetry::default()
/// });
/// let mut watch = ClockWatch::new(&cluster, &job);
/// watch.add("n1", &sample);
/// assert_eq!(watch.stragglers()[0].to_string(), "n1 gpu1: 345 MHz, the other at 1,980");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClockWatch {
    nodes: BTreeMap<String, WatchedNode>,
}

#[derive(Clone, Debug)]
struct WatchedNode {
    model: String,
    gpus: GpuSet,
    /// By index, each GPU's fastest reading. A dip in one sample makes no straggler.
    peaks: BTreeMap<u32, Reading>,
}

#[derive(Clone, Debug)]
struct Reading {
    mhz: u32,
    reasons: Vec<ThrottleReason>,
}

/// A GPU that runs well below most of its job's GPUs of the same model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Straggler {
    /// The name of its node.
    pub node: String,
    /// Its index.
    pub gpu: u32,
    /// Its highest clock in any sample.
    pub mhz: u32,
    /// What its driver says holds it down. It may be empty.
    pub reasons: Vec<ThrottleReason>,
    /// The number of GPUs that keep pace.
    pub other_gpus: usize,
    /// The clock of the slowest of those.
    pub lowest_other_mhz: u32,
    /// The clock of the fastest of those.
    pub highest_other_mhz: u32,
}

impl ClockWatch {
    /// Watches the GPUs of a placement that was made from `cluster`.
    pub fn new(cluster: &Cluster, job: &Placement) -> Self {
        let nodes = job.nodes.iter().map(|placed| {
            let model = cluster.get(&placed.name).and_then(|entry| entry.model());
            let watched = WatchedNode {
                model: model.unwrap_or_default().into(),
                gpus: placed_gpus(placed),
                peaks: BTreeMap::new(),
            };
            (placed.name.clone(), watched)
        });
        Self {
            nodes: nodes.collect(),
        }
    }

    /// Takes in one sample of a node. It ignores other jobs' GPUs, and readings that are old.
    pub fn add(&mut self, node: &str, sample: &[DeviceTelemetry]) {
        let Some(watched) = self.nodes.get_mut(node) else {
            return;
        };
        for gpu in sample {
            if watched.gpus.contains(gpu.index)
                && gpu.status() == DeviceStatus::Ok
                && let Some(mhz) = gpu.clocks.and_then(|clocks| clocks.compute_mhz)
                && watched
                    .peaks
                    .get(&gpu.index)
                    .is_none_or(|peak| peak.mhz <= mhz)
            {
                let reasons = gpu.throttle.iter().flat_map(|throttle| throttle.reasons());
                let reasons = reasons.collect();
                watched.peaks.insert(gpu.index, Reading { mhz, reasons });
            }
        }
    }

    /// The number of the job's GPUs whose clock is in no sample.
    pub fn unread_gpus(&self) -> usize {
        let nodes = self.nodes.values();
        nodes
            .map(|node| node.gpus.len() as usize - node.peaks.len())
            .sum()
    }

    /// The stragglers so far, with the slowest first.
    pub fn stragglers(&self) -> Vec<Straggler> {
        let mut by_model = BTreeMap::<&str, Vec<Peak>>::new();
        for (node, watched) in &self.nodes {
            let peaks = watched.peaks.iter();
            let peaks = peaks.map(|(gpu, reading)| Peak {
                node,
                gpu: *gpu,
                reading,
            });
            by_model.entry(&watched.model).or_default().extend(peaks);
        }
        let mut all: Vec<Straggler> = by_model.into_values().flat_map(stragglers_among).collect();
        all.sort_by_key(|straggler| straggler.mhz);
        all
    }
}

struct Peak<'a> {
    node: &'a str,
    gpu: u32,
    reading: &'a Reading,
}

fn stragglers_among(mut peaks: Vec<Peak>) -> Vec<Straggler> {
    peaks.sort_by_key(|peak| peak.reading.mhz);
    let Some(usual) = peaks.get(peaks.len() / 2) else {
        return Vec::new();
    };
    let least_mhz = u64::from(usual.reading.mhz) * LEAST_PERCENT_OF_USUAL_CLOCK / 100;
    let slow_count = peaks.partition_point(|peak| u64::from(peak.reading.mhz) < least_mhz);
    // The usual GPU is among the others, so there is at least one.
    let (slow, others) = peaks.split_at(slow_count);
    let stragglers = slow.iter().map(|peak| Straggler {
        node: peak.node.into(),
        gpu: peak.gpu,
        mhz: peak.reading.mhz,
        reasons: peak.reading.reasons.clone(),
        other_gpus: others.len(),
        lowest_other_mhz: others[0].reading.mhz,
        highest_other_mhz: others[others.len() - 1].reading.mhz,
    });
    stragglers.collect()
}

/// Such as `n12 gpu1: 345 MHz, the other 63 at 1,980; thermal`.
impl fmt::Display for Straggler {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} gpu{}: {} MHz, the other ",
            self.node,
            self.gpu,
            Mhz(self.mhz)
        )?;
        if self.other_gpus > 1 {
            write!(out, "{} ", self.other_gpus)?;
        }
        write!(out, "at {}", Mhz(self.lowest_other_mhz))?;
        if self.highest_other_mhz > self.lowest_other_mhz {
            write!(out, " to {}", Mhz(self.highest_other_mhz))?;
        }
        let reasons: Vec<String> = self.reasons.iter().map(word).collect();
        if !reasons.is_empty() {
            write!(out, "; {}", reasons.join(", "))?;
        }
        Ok(())
    }
}

/// A clock, which prints with a comma after its thousands.
struct Mhz(u32);

impl fmt::Display for Mhz {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            mhz @ ..1000 => write!(out, "{mhz}"),
            mhz => write!(out, "{},{:03}", mhz / 1000, mhz % 1000),
        }
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{Clocks, Throttle};

    use super::*;
    use crate::place::tests::{TestNode, on, placer_of};

    fn sample(clocks: [u32; 4]) -> Vec<DeviceTelemetry> {
        let gpus = clocks
            .into_iter()
            .zip(0..)
            .map(|(mhz, index)| DeviceTelemetry {
                index,
                status: DeviceStatus::Ok.into(),
                clocks: Some(Clocks {
                    compute_mhz: Some(mhz),
                    memory_mhz: None,
                }),
                throttle: Some(Throttle {
                    reasons: vec![ThrottleReason::Thermal.into()],
                }),
                ..DeviceTelemetry::default()
            });
        gpus.collect()
    }

    #[test]
    fn only_a_gpu_of_the_job_that_stays_below_its_own_model_is_named() {
        let placer = placer_of([
            TestNode::new("a", 4).with_model("new"),
            TestNode::new("b", 4).with_model("new"),
            TestNode::new("c", 4).with_model("old"),
        ]);
        let job = placer
            .explain(&[on("a", &[]), on("b", &[0, 1]), on("c", &[0])])
            .unwrap();
        let mut watch = ClockWatch::new(placer.cluster(), &job);
        assert_eq!(watch.unread_gpus(), 7);

        watch.add("a", &sample([345, 345, 1980, 1755]));
        watch.add("a", &sample([1980, 340, 345, 1755]));
        watch.add("b", &sample([1980, 1980, 210, 210]));
        watch.add("c", &sample([1005; 4]));
        let named: Vec<String> = watch.stragglers().iter().map(ToString::to_string).collect();
        assert_eq!(
            named,
            ["a gpu1: 345 MHz, the other 5 at 1,755 to 1,980; thermal"]
        );
        assert_eq!(watch.unread_gpus(), 0);
    }
}
