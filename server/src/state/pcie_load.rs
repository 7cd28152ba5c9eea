//! What a GPU's PCIe link does under load. An idle GPU lowers its link on purpose, so only a busy one
//! shows that the link can do no better.

use gputopo_proto::v1::{Device, DeviceTelemetry, PcieLink};

const BUSY_PERCENT: u32 = 50;
/// The link's figures are read less often than the load, and must have caught up with it.
const SETTLING_MS: u64 = 2500;
/// These have no power states for their PCIe link.
const NEVER_LOWERING: [&str; 4] = ["gfx940", "gfx941", "gfx942", "gfx950"];

#[derive(Clone, Copy, Default)]
struct Figures {
    generation: Option<u32>,
    width: Option<u32>,
}

impl Figures {
    fn raise_to(&mut self, link: &PcieLink) {
        self.generation = self.generation.max(link.generation);
        self.width = self.width.max(link.width);
    }
}

#[derive(Default)]
pub struct PcieLoad {
    /// When the present window of load began.
    busy_since_ms: Option<u64>,
    /// The best figures in that window.
    best: Figures,
    /// Those of the last window that was whole.
    under_load: Option<Figures>,
}

pub fn is_busy(readings: &DeviceTelemetry) -> bool {
    readings.utilization.and_then(|busy| busy.gpu_percent) >= Some(BUSY_PERCENT)
}

impl PcieLoad {
    pub fn has_seen_load(&self) -> bool {
        self.under_load.is_some()
    }

    pub fn note_readings(&mut self, readings: &DeviceTelemetry, now_ms: u64) {
        if !is_busy(readings) {
            self.busy_since_ms = None;
        } else if self.busy_since_ms.is_none() {
            self.busy_since_ms = Some(now_ms);
            self.best = Figures::default();
        }
    }

    /// Notes the GPU's link as it is now, and marks where it fell short under load.
    pub fn apply(&mut self, gpu: &mut Device, now_ms: u64) {
        let Some(link) = gpu.pcie.as_mut().and_then(|path| path.link.as_mut()) else {
            return;
        };
        self.best.raise_to(link);
        if NEVER_LOWERING.contains(&gpu.architecture.as_str()) {
            self.under_load = Some(Figures::default());
        } else if self
            .busy_since_ms
            .is_some_and(|since_ms| now_ms - since_ms >= SETTLING_MS)
        {
            self.under_load = Some(std::mem::take(&mut self.best));
            self.busy_since_ms = Some(now_ms);
        }
        let Some(under_load) = &mut self.under_load else {
            return;
        };
        // A link that does better now has been repaired.
        under_load.raise_to(link);
        link.generation_under_load = under_load
            .generation
            .filter(|own| Some(*own) < link.max_generation);
        link.width_under_load = under_load.width.filter(|own| Some(*own) < link.max_width);
    }
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::{PciePath, Utilization};

    use super::*;

    /// The generation under load after each step of a second, given as load and generation.
    fn shortfalls(steps: &[(u32, u32)]) -> Vec<Option<u32>> {
        let mut load = PcieLoad::default();
        let mut shortfalls = Vec::new();
        for (&(percent, generation), second) in steps.iter().zip(0..) {
            let utilization = Some(Utilization {
                gpu_percent: Some(percent),
                memory_percent: None,
            });
            load.note_readings(
                &DeviceTelemetry {
                    utilization,
                    ..Default::default()
                },
                second * 1000,
            );
            let link = PcieLink {
                generation: Some(generation),
                max_generation: Some(5),
                ..Default::default()
            };
            let pcie = Some(PciePath {
                link: Some(link),
                ..Default::default()
            });
            let mut gpu = Device {
                pcie,
                ..Default::default()
            };
            load.apply(&mut gpu, second * 1000);
            shortfalls.push(gpu.pcie.unwrap().link.unwrap().generation_under_load);
        }
        shortfalls
    }

    #[test]
    fn a_link_that_lags_behind_the_load_is_no_fault() {
        let steps = [(0, 1), (90, 1), (90, 5), (90, 5), (90, 5), (90, 1), (0, 1)];
        assert_eq!(shortfalls(&steps), [None; 7]);
    }

    #[test]
    fn a_link_that_degrades_in_the_middle_of_a_job_is_found() {
        let steps = [[(90, 5); 4], [(90, 1); 4]].concat();
        assert_eq!(shortfalls(&steps).last(), Some(&Some(1)));
    }

    #[test]
    fn a_slow_link_is_remembered_at_idle_until_it_does_better() {
        let steps = [(90, 3), (90, 3), (90, 3), (90, 3), (0, 1), (0, 5)];
        assert_eq!(
            shortfalls(&steps),
            [None, None, None, Some(3), Some(3), None]
        );
    }
}
