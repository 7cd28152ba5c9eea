//! The places that data comes from. Everything here runs in a collector process, never in the one
//! that serves, and may block or crash.

mod amd;
mod bytes;
mod host;
pub mod notes;
pub mod nvidia;
pub mod opened;
pub mod outbox;
mod power;
pub mod protocol;
mod sysfs;

use gputopo_proto::v1::{Device, Problem};

use amd::{amdgpu, amdsmi};
use nvidia::{cuda, gpc, nvml};
use opened::{Opened, Roots};
use outbox::Outbox;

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
