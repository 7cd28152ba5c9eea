//! Every metric, described once. To add one, add a row to the module of its subject.

// A module whose rows no catalogue lists is an error, not a metric that is silently missing.
#![deny(dead_code)]

mod agent;
mod dcgm;
mod events;
mod fabric;
mod gpus;
mod links;
mod nics;
mod pcie;
mod readings;
mod verdict;

use super::metric::Catalogue;
use super::point::Label;

/// Our own names, which are the same for both vendors, and in base units.
pub const GPUTOPO: Catalogue = Catalogue {
    gpu_labels: |_, gpu| vec![Label::new("gpu", gpu.index), Label::new("uuid", &gpu.uuid)],
    subjects: &[
        gpus::METRICS,
        readings::METRICS,
        pcie::METRICS,
        links::METRICS,
        fabric::METRICS,
        nics::METRICS,
        events::METRICS,
    ],
};

/// dcgm-exporter's names for the same readings.
pub const DCGM: Catalogue = Catalogue {
    gpu_labels: dcgm::gpu_labels,
    subjects: &[dcgm::METRICS],
};

/// The verdict, which is served beside either set of names, so that the alerts work with both.
pub const VERDICT: Catalogue = Catalogue {
    gpu_labels: GPUTOPO.gpu_labels,
    subjects: &[verdict::METRICS],
};

/// The agent's metrics about itself, which are served beside either set of names.
pub const AGENT: Catalogue = Catalogue {
    gpu_labels: |_, _| Vec::new(),
    subjects: &[agent::METRICS],
};

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_rows_share_a_name() {
        let mut names = HashSet::new();
        for catalogue in [GPUTOPO, DCGM, VERDICT, AGENT] {
            for metric in catalogue.metrics() {
                assert!(names.insert(metric.name), "{} has two rows", metric.name);
            }
        }
    }
}
