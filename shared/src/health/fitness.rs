//! What a node's findings leave usable. Everything that counts or hands out GPUs asks here.

use gputopo_proto::v1::{Device, Effect, Finding, Gap, Severity};

use crate::ids::gpu_set::GpuSet;
use crate::topology::status::is_described;

/// The GPUs that a finding's effect applies to: those that it lists, or else all.
pub fn covered_gpus(finding: &Finding) -> GpuSet {
    if finding.gpus.is_empty() {
        GpuSet::ALL
    } else {
        finding.gpus.iter().copied().collect()
    }
}

/// Which of one node's GPUs may take which jobs. The default is that of a node with no GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fitness {
    able_to_run: GpuSet,
    with_too_few_links: GpuSet,
    without_network: GpuSet,
    with_findings: GpuSet,
    worst: Option<Severity>,
    has_undescribed_gpu: bool,
    has_unlisted_gpu: bool,
    has_unknown_domain: bool,
}

impl Fitness {
    /// The fitness of a node with these GPUs and findings.
    pub fn new(devices: &[Device], findings: &[Finding]) -> Self {
        let described = devices.iter().filter(|gpu| is_described(gpu));
        let mut fitness = Self {
            able_to_run: described.map(|gpu| gpu.index).collect(),
            has_undescribed_gpu: !devices.iter().all(is_described),
            ..Self::default()
        };
        for finding in findings {
            fitness.add(finding);
        }
        fitness
    }

    /// Takes one more finding into account.
    pub fn add(&mut self, finding: &Finding) {
        let gpus = covered_gpus(finding);
        self.with_findings |= gpus;
        match finding.effect() {
            Effect::Advisory => {}
            Effect::NoMultiNodeJobs => self.without_network |= gpus,
            Effect::DegradedJobsOnly => self.with_too_few_links |= gpus,
            Effect::NoJobs | Effect::Unspecified => self.able_to_run -= gpus,
        }
        match finding.gap.map(|_| finding.gap()) {
            None => {}
            Some(Gap::UndescribedGpu | Gap::Unspecified) => self.has_undescribed_gpu = true,
            Some(Gap::UnlistedGpu) => self.has_unlisted_gpu = true,
            Some(Gap::FabricDomain) => self.has_unknown_domain = true,
        }
        self.worst = self.worst.max(Some(finding.severity()));
    }

    /// The GPUs that may take a job on their own node.
    pub fn usable(&self) -> GpuSet {
        self.able_to_run - self.with_too_few_links
    }

    /// The usable GPUs that may also take part in a job that spans nodes.
    pub fn usable_across_nodes(&self) -> GpuSet {
        self.usable() - self.without_network
    }

    /// The usable GPUs, and those whose only fault is links that are down or missing.
    pub fn usable_or_degraded(&self) -> GpuSet {
        self.able_to_run
    }

    /// The GPUs that must stay out of jobs that span nodes, whatever else is so of them.
    pub fn without_network(&self) -> GpuSet {
        self.without_network
    }

    /// The GPUs that any finding covers, whatever its effect.
    pub fn with_findings(&self) -> GpuSet {
        self.with_findings
    }

    /// The severity of the worst finding. `None` when there is no finding.
    pub fn worst(&self) -> Option<Severity> {
        self.worst
    }

    /// Whether the node's description falls short in this way.
    pub fn has_gap(&self, gap: Gap) -> bool {
        match gap {
            Gap::UndescribedGpu | Gap::Unspecified => self.has_undescribed_gpu,
            Gap::UnlistedGpu => self.has_unlisted_gpu,
            Gap::FabricDomain => self.has_unknown_domain,
        }
    }
}
