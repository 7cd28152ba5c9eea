//! Which findings colour which cell. A table takes its verdicts from here, to agree with `check`.

use gputopo_proto::v1::{Finding, Gap, Severity};
use gputopo_shared::health::Code;

use crate::analysis::assessment::Assessment;

const LINK_COUNT_CODES: &[Code] = &[
    Code::NvlinkDown,
    Code::XgmiDown,
    Code::LinksMissing,
    Code::LinkAsymmetric,
];

/// The findings of one node. Each method gives the worst severity among those about one cell.
pub struct Grades<'a>(Vec<&'a Finding>);

impl<'a> Grades<'a> {
    /// An agent's second name shows the same hardware, so it gets the findings of the first.
    pub fn of(assessment: &'a Assessment, name: &str) -> Self {
        let cluster = assessment.cluster();
        let Some(position) = cluster.position(name) else {
            return Self(Vec::new());
        };
        let node = assessment.at(cluster.counted_position(position));
        Self(node.findings().collect())
    }

    fn worst(&self, is_relevant: impl Fn(&Finding) -> bool) -> Option<Severity> {
        let relevant = self.0.iter().filter(|finding| is_relevant(finding));
        relevant.map(|finding| finding.severity()).max()
    }

    pub fn pcie_width(&self, gpu: u32) -> Option<Severity> {
        self.worst(|finding| is_about(finding, gpu, &[Code::PcieWidth]))
    }

    pub fn link_count(&self, gpu: u32) -> Option<Severity> {
        self.worst(|finding| is_about(finding, gpu, LINK_COUNT_CODES))
    }

    /// For a cell that stands for all of these links.
    pub fn link_state(&self, gpu: u32, links: &[u32]) -> Option<Severity> {
        self.worst(|finding| {
            let mut named = finding.subject.iter().flat_map(|subject| &subject.links);
            is_about(finding, gpu, LINK_COUNT_CODES) && named.any(|link| links.contains(link))
        })
    }

    pub fn fabric_state(&self, gpu: u32) -> Option<Severity> {
        self.worst(|finding| finding.gpus.contains(&gpu) && finding.gap() == Gap::FabricDomain)
    }

    pub fn fabric_health(&self, gpu: u32) -> Option<Severity> {
        self.worst(|finding| is_about(finding, gpu, &[Code::FabricUnhealthy]))
    }

    pub fn port_state(&self, nic: &str, port: u32) -> Option<Severity> {
        self.worst(|finding| {
            let mut subject = finding.subject.iter();
            subject.any(|subject| subject.nic == nic && subject.port == Some(port))
        })
    }
}

fn is_about(finding: &Finding, gpu: u32, codes: &[Code]) -> bool {
    finding.gpus.contains(&gpu) && Code::of(finding).is_some_and(|code| codes.contains(&code))
}

#[cfg(test)]
mod tests {
    use gputopo_proto::v1::Device;
    use gputopo_shared::health::Observation;

    use super::*;

    #[test]
    fn a_finding_grades_only_its_own_gpu_links_and_column() {
        let gpus = [Device::default()];
        let down = Observation::warn(Code::NvlinkDown, "").on_links(&gpus[0], [3]);
        let finding = down.into_finding(&gpus);
        let grades = Grades(vec![&finding]);

        assert_eq!(grades.link_count(0), Some(Severity::Warn));
        assert_eq!(grades.link_state(0, &[2, 3]), Some(Severity::Warn));
        assert_eq!(grades.link_state(0, &[2]), None);
        assert_eq!(grades.link_count(1), None);
        assert_eq!(grades.pcie_width(0), None);
    }
}
