//! What a source is given, and what it gives back when it opens.

use std::path::PathBuf;
use std::time::{Duration, Instant};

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

/// A reader that calls `read` at most once in each interval, and has no news in between.
pub fn paced_reader(
    interval: Duration,
    mut read: impl FnMut() -> Report + Send + 'static,
) -> Reader {
    let mut read_at: Option<Instant> = None;
    Box::new(move |_| {
        if read_at.is_some_and(|at| at.elapsed() < interval) {
            return Report::default();
        }
        read_at = Some(Instant::now());
        read()
    })
}

/// A source that is ready for polls.
pub struct Opened {
    /// What was found, for a person to read.
    pub detail: String,
    pub readers: Vec<Reader>,
    /// PCI addresses. A GPU that is among them and has no reader is not broken: this process is
    /// only forbidden to open it.
    pub withheld_addresses: Vec<String>,
    /// The collector calls this every second, and is restarted when it says that the readers no
    /// longer match the machine.
    pub is_outdated: Box<dyn Fn() -> bool + Send>,
}

impl Opened {
    /// A source that withholds no GPU and never becomes outdated.
    pub fn new(detail: String, readers: Vec<Reader>) -> Self {
        Self {
            detail,
            readers,
            withheld_addresses: Vec::new(),
            is_outdated: Box::new(|| false),
        }
    }
}
