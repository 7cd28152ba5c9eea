//! Whether the agent can keep what it remembers.

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};

pub(super) fn inspect(inspection: &mut Inspection) {
    let problem = &inspection.node.memory_problem;
    if !problem.is_empty() {
        let message = format!("the agent cannot remember: {problem}");
        inspection.report(Observation::warn(Code::CannotRemember, message));
    }
}
