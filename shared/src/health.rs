//! Whether a node is fit for jobs: every rule about one node, and what its findings rule out.
//!
//! A false alarm costs as much as a miss, so a rule fails hardware only on evidence that it is not
//! meant to be as it is.

mod catalogue;
mod expectations;
mod fitness;
mod inspection;
pub mod kernel_log;
pub mod labels;
mod limits;
pub mod majority;
mod observation;
mod rules;
mod verdict;
pub mod xid;

pub use catalogue::{Code, UnknownCode};
pub use expectations::{Expectations, ExpectationsError, Expected};
pub use fitness::{Fitness, covered_gpus};
pub use inspection::Circumstances;
pub use limits::{FABRIC_STUCK_AFTER_MS, MANY_CORRECTED_ERRORS};
pub use observation::{Observation, identity};
pub use verdict::Verdict;
