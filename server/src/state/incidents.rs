//! What has just gone wrong with a GPU, or with all of a vendor's, in the form that the memory keeps.

use gputopo_proto::v1::{Device, ErrorKind, Event, EventKind, LastingError, Vendor, Xid};
use gputopo_shared::health::kernel_log::Logged;
use gputopo_shared::health::xid;
use gputopo_shared::ids::pci_address::PciAddress;

use super::kernel_log::Sighting;

pub struct Incident {
    pub target: Target,
    pub what: What,
    /// How long ago it happened.
    pub age_ms: u64,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// A GPU with no address can report no error.
    Address(PciAddress),
    AllOf(Vendor),
}

pub enum What {
    /// Its times are not set yet.
    Error(LastingError),
    /// An error that a later line names as its cause. It may have been counted already.
    Cause(LastingError),
    DriverLoaded,
}

impl Target {
    pub fn covers(self, gpu: &Device) -> bool {
        match self {
            Self::Address(address) => gpu.pci_address.parse().ok() == Some(address),
            Self::AllOf(vendor) => gpu.vendor() == vendor,
        }
    }
}

fn error(kind: ErrorKind, count: u64, fatal: bool) -> LastingError {
    LastingError {
        kind: kind.into(),
        count,
        fatal,
        ..LastingError::default()
    }
}

/// `None` for an Xid that says nothing against the GPU.
fn xid_error(xid: &Xid, count: u64) -> Option<LastingError> {
    xid::severity(xid)?;
    Some(LastingError {
        xid: Some(xid.code),
        detail: xid.sub_code.clone(),
        ..error(ErrorKind::Xid, count, xid::is_fatal(xid))
    })
}

impl Incident {
    /// Of an event that a driver's own report gave.
    pub fn reported(event: &Event) -> Option<Self> {
        let error = match &event.xid {
            Some(xid) => xid_error(xid, 1)?,
            None if event.kind() == EventKind::GpuUnavailable => {
                error(ErrorKind::GpuUnavailable, event.count(), true)
            }
            None => return None,
        };
        Some(Self {
            target: Target::Address(event.pci_address.parse().ok()?),
            what: What::Error(error),
            age_ms: 0,
        })
    }

    /// `event` is the sighting's own.
    pub fn logged(sighting: &Sighting, event: &Event) -> Option<Self> {
        let count = sighting.count;
        let is_fatal = sighting.logged.is_fatal();
        let what = match &sighting.logged {
            Logged::Xid { xid, .. } => match xid.caused_by {
                Some(cause) => What::Cause(xid_error(&xid::describe(cause), 1)?),
                None => What::Error(xid_error(xid, count)?),
            },
            Logged::Sxid { .. } => What::Error(LastingError {
                detail: event.message.clone(),
                ..error(ErrorKind::Switch, count, is_fatal)
            }),
            Logged::Uncorrectable { detail, .. } => What::Error(LastingError {
                detail: detail.clone(),
                ..error(ErrorKind::Uncorrectable, count, is_fatal)
            }),
            Logged::Reset { .. } => What::Error(error(ErrorKind::Reset, count, is_fatal)),
            Logged::ResetFailed { .. } => {
                What::Error(error(ErrorKind::ResetFailed, count, is_fatal))
            }
            Logged::DriverLoaded(_) => What::DriverLoaded,
        };
        let target = match sighting.logged {
            Logged::DriverLoaded(vendor) => Target::AllOf(vendor),
            // A switch serves every GPU of its board, and they are reset together with it.
            Logged::Sxid { .. } => Target::AllOf(Vendor::Nvidia),
            ref logged => Target::Address(logged.gpu()?),
        };
        Some(Self {
            target,
            what,
            age_ms: sighting.age_ms,
        })
    }
}
