//! The places that data comes from, and the table that says what each is for.
//!
//! A source's reading code runs in a collector process, where it may block or crash. The serving
//! process uses only the table, and the messages of `protocol`.
#![deny(dead_code)]

mod amd;
mod bytes;
mod host;
mod library;
pub mod notes;
pub mod nvidia;
pub mod opened;
pub mod outbox;
mod power;
pub mod protocol;
mod sysfs;
mod units;

use clap::ValueEnum;
use gputopo_proto::v1::{Aspect, Device, Problem, Vendor};

use amd::{amdgpu, amdsmi};
use nvidia::{cuda, gpc, nvml};
use opened::{Opened, Roots};
use outbox::Outbox;

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceKind {
    Host,
    Nvml,
    Cuda,
    Gpc,
    Amdgpu,
    Amdsmi,
}

/// All that the agent needs to know of a source.
pub struct SourceSpec {
    pub name: &'static str,
    pub role: Role,
    pub lifetime: Lifetime,
    /// Whether the node is stale without it. A source that only adds detail is not essential.
    pub is_essential: bool,
    /// The GPUs are those to read, for a source that adds to what another has found.
    pub open: fn(&Roots, Vec<Device>, &Outbox) -> Result<Opened, Problem>,
}

/// What a source's reports are about.
#[derive(Clone, Copy)]
pub enum Role {
    /// The machine around the GPUs. It holds no GPU open, and has no telemetry.
    ObservesHost,
    /// One vendor's GPUs, with a unit for each.
    FindsGpus(Vendor),
    /// One more aspect of the GPUs that another source has found.
    AddsToGpus {
        finder: SourceKind,
        aspect: Aspect,
        applies_to: fn(&Device) -> bool,
    },
}

/// How long a source's collector runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// It reads once and exits.
    OneShot,
    /// It answers polls, and is restarted when a unit hangs or fails.
    Restartable,
    /// It answers polls, and a restart would cost its healthy GPUs something. So a fresh collector
    /// must first show that it does better.
    CostlyToRestart,
}

impl SourceKind {
    pub fn spec(self) -> SourceSpec {
        match self {
            Self::Host => SourceSpec {
                name: "host",
                role: Role::ObservesHost,
                lifetime: Lifetime::Restartable,
                is_essential: true,
                open: |roots, _, outbox| Ok(host::open(roots, outbox)),
            },
            Self::Nvml => SourceSpec {
                name: "nvml",
                role: Role::FindsGpus(Vendor::Nvidia),
                // NVML takes seconds to open, and the Xids of that time are lost.
                lifetime: Lifetime::CostlyToRestart,
                is_essential: true,
                open: |roots, _, outbox| nvml::open(roots, outbox),
            },
            Self::Cuda => SourceSpec {
                name: "cuda",
                role: Role::AddsToGpus {
                    finder: Self::Nvml,
                    aspect: Aspect::Cuda,
                    applies_to: is_nvidia,
                },
                // Only exiting undoes `cuInit`.
                lifetime: Lifetime::OneShot,
                is_essential: false,
                open: |roots, gpus, _| cuda::open(roots, gpus),
            },
            Self::Gpc => SourceSpec {
                name: "gpc",
                role: Role::AddsToGpus {
                    finder: Self::Nvml,
                    aspect: Aspect::Gpc,
                    applies_to: is_nvidia,
                },
                // A chip's layout never changes.
                lifetime: Lifetime::OneShot,
                is_essential: false,
                open: |roots, gpus, _| Ok(gpc::open(roots, gpus)),
            },
            Self::Amdgpu => SourceSpec {
                name: "amdgpu",
                role: Role::FindsGpus(Vendor::Amd),
                lifetime: Lifetime::Restartable,
                is_essential: true,
                open: |roots, _, _| amdgpu::open(&roots.sysfs_root),
            },
            Self::Amdsmi => SourceSpec {
                name: "amdsmi",
                role: Role::AddsToGpus {
                    finder: Self::Amdgpu,
                    aspect: Aspect::Fabric,
                    applies_to: is_in_an_amd_pod,
                },
                lifetime: Lifetime::Restartable,
                is_essential: false,
                open: |_, gpus, _| amdsmi::open(gpus),
            },
        }
    }

    /// The sources that a node with these vendors' GPUs needs.
    pub fn all_for(vendors: &[Vendor]) -> Vec<Self> {
        let mut kinds = Self::value_variants().to_vec();
        kinds.retain(|kind| kind.vendor().is_none_or(|vendor| vendors.contains(&vendor)));
        kinds
    }

    /// The vendor whose driver it reads.
    fn vendor(self) -> Option<Vendor> {
        match self.spec().role {
            Role::ObservesHost => None,
            Role::FindsGpus(vendor) => Some(vendor),
            Role::AddsToGpus { finder, .. } => finder.vendor(),
        }
    }

    /// The vendor whose GPUs it lists, if it lists any.
    pub fn vendor_found(self) -> Option<Vendor> {
        match self.spec().role {
            Role::FindsGpus(vendor) => Some(vendor),
            Role::ObservesHost | Role::AddsToGpus { .. } => None,
        }
    }

    pub fn is_one_shot(self) -> bool {
        self.spec().lifetime == Lifetime::OneShot
    }
}

fn is_nvidia(gpu: &Device) -> bool {
    gpu.vendor() == Vendor::Nvidia
}

fn is_in_an_amd_pod(gpu: &Device) -> bool {
    gpu.vendor() == Vendor::Amd && gpu.fabric.is_some()
}
