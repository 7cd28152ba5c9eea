//! The reasons why readings are missing.

use std::io::{self, ErrorKind};
use std::path::Path;

use gputopo_proto::v1::{Aspect, Cause, Problem};

pub fn problem(aspect: Aspect, cause: Cause, detail: impl Into<String>) -> Problem {
    Problem {
        aspect: aspect.into(),
        cause: cause.into(),
        detail: detail.into(),
        cuda_error: None,
    }
}

/// The problem of a file that could not be opened or read.
pub fn file_problem(aspect: Aspect, path: &Path, error: &io::Error) -> Problem {
    let detail = format!("{}: {error}", path.display());
    problem(aspect, io_cause(error), detail)
}

/// Whether the call that had this problem might work at another try.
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

    /// Files the notes that follow under another aspect.
    pub fn about(&mut self, aspect: Aspect) -> &mut Self {
        self.aspect = aspect;
        self
    }

    /// Whether a call failed that might work at another try.
    pub fn has_failures(&self) -> bool {
        self.problems.iter().any(is_worth_retrying)
    }

    /// Notes a reason, unless it has been noted already.
    pub fn note(&mut self, cause: Cause, detail: impl Into<String>) {
        self.add(problem(self.aspect, cause, detail));
    }

    /// Notes why a file could not be read.
    pub fn note_file(&mut self, path: &Path, error: &io::Error) {
        self.add(file_problem(self.aspect, path, error));
    }

    /// The value of a reading that succeeded. For one that failed, the problem is noted.
    pub fn ok<T>(&mut self, reading: Result<T, Problem>) -> Option<T> {
        match reading {
            Ok(value) => Some(value),
            Err(problem) => {
                self.add(problem);
                None
            }
        }
    }

    fn add(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

pub fn io_cause(error: &io::Error) -> Cause {
    match error.kind() {
        ErrorKind::NotFound => Cause::NotFound,
        ErrorKind::PermissionDenied => Cause::NoPermission,
        ErrorKind::Unsupported => Cause::NotSupported,
        _ => Cause::Failed,
    }
}
