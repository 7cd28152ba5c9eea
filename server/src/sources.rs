//! The places that data comes from. Everything here runs in a collector process, never in the one
//! that serves, and may block or crash.

mod amdgpu;
mod amdsmi;
mod bytes;
mod cuda;
pub mod gpc;
mod host;
mod nvml;
mod power;
mod sysfs;

use std::path::PathBuf;

use gputopo_proto::v1::{Aspect, Cause, Device, Problem};

use crate::collector::{
    child::Outbox,
    protocol::{Poll, Report},
};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceKind {
    Host,
    Nvml,
    Cuda,
    Gpc,
    Amdgpu,
    Amdsmi,
}

impl SourceKind {
    pub fn name(self) -> String {
        gputopo_shared::text::word(self)
    }

    /// Whether it reads once and exits. `cuInit` has no inverse, and GPC maps never change.
    pub fn is_one_shot(self) -> bool {
        matches!(self, Self::Cuda | Self::Gpc)
    }

    /// Whether a restart costs its healthy GPUs something. NVML takes seconds to open, and the Xids
    /// of that time are lost.
    pub fn is_costly_to_restart(self) -> bool {
        self == Self::Nvml
    }

    /// `gpus` are the GPUs to read, for the sources that add to what another has found.
    pub fn open(
        self,
        roots: &Roots,
        gpus: Vec<Device>,
        outbox: &Outbox,
    ) -> Result<Opened, Problem> {
        match self {
            Self::Host => Ok(host::open(&roots.sysfs_root)),
            Self::Nvml => nvml::open(roots, outbox),
            Self::Cuda => cuda::open(gpus),
            Self::Gpc => Ok(gpc::open(roots, gpus)),
            Self::Amdgpu => amdgpu::open(&roots.sysfs_root),
            Self::Amdsmi => amdsmi::open(gpus),
        }
    }
}

/// Where the kernel's files are.
#[derive(clap::Args, Clone, Debug)]
pub struct Roots {
    /// The directory that stands for /sys
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    pub sysfs_root: PathBuf,
    /// The directory that stands for /dev
    #[arg(long, value_name = "DIR", default_value = "/dev")]
    pub dev_root: PathBuf,
    /// The directory that stands for /proc, where nvdebug's files are
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    pub proc_root: PathBuf,
}

/// Reads one unit of a source, usually a GPU. Each has a thread to itself.
pub type Reader = Box<dyn FnMut(&Poll) -> Report + Send>;

pub struct Opened {
    /// What was found, for a person to read.
    pub detail: String,
    pub readers: Vec<Reader>,
    /// The PCI addresses of GPUs that, unless a reader has them, this process may not open.
    pub withheld_addresses: Vec<String>,
    /// Asked every second. True when the readers no longer match the machine, which restarts the
    /// collector.
    pub is_outdated: Box<dyn Fn() -> bool + Send>,
}

impl Opened {
    fn new(detail: String, readers: Vec<Reader>) -> Self {
        Self {
            detail,
            readers,
            withheld_addresses: Vec::new(),
            is_outdated: Box::new(|| false),
        }
    }
}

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
struct Notes {
    aspect: Aspect,
    problems: Vec<Problem>,
}

impl Notes {
    fn new(aspect: Aspect) -> Self {
        Self {
            aspect,
            problems: Vec::new(),
        }
    }

    fn about(&mut self, aspect: Aspect) -> &mut Self {
        self.aspect = aspect;
        self
    }

    /// Whether a call failed that might work at another try.
    fn has_failures(&self) -> bool {
        self.problems.iter().any(is_worth_retrying)
    }

    fn note(&mut self, cause: Cause, detail: impl Into<String>) {
        let problem = problem(self.aspect, cause, detail);
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

fn io_cause(error: &std::io::Error) -> Cause {
    match error.kind() {
        std::io::ErrorKind::NotFound => Cause::NotFound,
        std::io::ErrorKind::PermissionDenied => Cause::NoPermission,
        std::io::ErrorKind::Unsupported => Cause::NotSupported,
        _ => Cause::Failed,
    }
}
