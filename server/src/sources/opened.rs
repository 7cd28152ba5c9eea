//! What a source is given, and what it gives back when it opens.

use std::path::PathBuf;

use super::protocol::{Poll, Report};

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
    pub fn new(detail: String, readers: Vec<Reader>) -> Self {
        Self {
            detail,
            readers,
            withheld_addresses: Vec::new(),
            is_outdated: Box::new(|| false),
        }
    }
}
