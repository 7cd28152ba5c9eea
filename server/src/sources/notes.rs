//! The reasons why readings are missing.

use gputopo_proto::v1::{Aspect, Cause, Problem};

pub fn problem(aspect: Aspect, cause: Cause, detail: impl Into<String>) -> Problem {
    Problem {
        aspect: aspect.into(),
        cause: cause.into(),
        detail: detail.into(),
    }
}

pub fn is_worth_retrying(problem: &Problem) -> bool {
    matches!(problem.cause(), Cause::Failed | Cause::Timeout)
}

/// Collects the reasons for missing readings, so that one failure costs only its own field.
pub struct Notes {
    aspect: Aspect,
    pub problems: Vec<Problem>,
}

impl Notes {
    pub fn new(aspect: Aspect) -> Self {
        Self {
            aspect,
            problems: Vec::new(),
        }
    }

    pub fn about(&mut self, aspect: Aspect) -> &mut Self {
        self.aspect = aspect;
        self
    }

    /// Whether a call failed that might work at another try.
    pub fn has_failures(&self) -> bool {
        self.problems.iter().any(is_worth_retrying)
    }

    pub fn note(&mut self, cause: Cause, detail: impl Into<String>) {
        let problem = problem(self.aspect, cause, detail);
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

pub fn io_cause(error: &std::io::Error) -> Cause {
    match error.kind() {
        std::io::ErrorKind::NotFound => Cause::NotFound,
        std::io::ErrorKind::PermissionDenied => Cause::NoPermission,
        std::io::ErrorKind::Unsupported => Cause::NotSupported,
        _ => Cause::Failed,
    }
}
