//! Finds what slows or kills jobs.

pub use gputopo_shared::health::{Code, UnknownCode, covered_gpus};

use super::assessment::Assessment;
pub use super::report::{Options, Report};
use crate::view::cluster::Cluster;

/// Each node's own findings, and those that compare nodes. To also learn which GPUs they leave
/// usable, make an [`Assessment`].
///
/// ```
/// use gputopo_client::check::{self, Code};
/// use gputopo_client::{Cluster, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV3\t0-7\nGPU1\tNV3\t X \t0-7\n";
/// let cluster = Cluster::new(import::parse("node-1", matrix)?);
///
/// let report = check::run(&cluster, &check::Options::default());
/// assert_eq!(Code::of(&report.findings[0]), Some(Code::OddBridge));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn run(cluster: &Cluster, options: &Options) -> Report {
    Assessment::with_options(cluster, options).into_report()
}
