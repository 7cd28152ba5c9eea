//! Why the NVIDIA kernel driver did not do what it was asked.

use std::io;

use gputopo_proto::v1::{Aspect, Cause, Problem};

use crate::sources::notes::{io_cause, problem};

// The statuses are those of `nvstatuscodes.h`.
const GPU_IS_LOST: u32 = 0x0f;
const INSUFFICIENT_PERMISSIONS: u32 = 0x1b;
const INVALID_ARGUMENT: u32 = 0x1f;
const INVALID_PARAM_STRUCT: u32 = 0x3a;
const NOT_SUPPORTED: u32 = 0x56;
const OBJECT_NOT_FOUND: u32 = 0x57;

pub enum Refusal {
    /// The parameters have the size that another release of the driver expects.
    WrongSize,
    /// The resource manager answered with another status.
    Status(u32),
    /// The ioctl itself failed.
    System(io::Error),
}

impl Refusal {
    pub fn of_status(status: u32) -> Self {
        match status {
            // The driver checks the size twice, and each check has a status of its own.
            INVALID_ARGUMENT | INVALID_PARAM_STRUCT => Self::WrongSize,
            _ => Self::Status(status),
        }
    }

    /// `what` names the thing that was asked for.
    pub fn into_problem(self, what: &str) -> Problem {
        let detail = format!("NVIDIA driver, {what}: {}", self.meaning());
        problem(Aspect::Gpc, self.cause(), detail)
    }

    fn cause(&self) -> Cause {
        match self {
            Self::WrongSize | Self::Status(NOT_SUPPORTED | OBJECT_NOT_FOUND) => Cause::NotSupported,
            Self::Status(GPU_IS_LOST) => Cause::GpuLost,
            Self::Status(INSUFFICIENT_PERMISSIONS) => Cause::NoPermission,
            Self::Status(_) => Cause::Failed,
            Self::System(error) => io_cause(error),
        }
    }

    fn meaning(&self) -> String {
        match self {
            Self::WrongSize => "no known layout fits this driver".into(),
            Self::Status(GPU_IS_LOST) => "the GPU is lost".into(),
            Self::Status(INSUFFICIENT_PERMISSIONS) => "no permission".into(),
            Self::Status(NOT_SUPPORTED) => "not supported".into(),
            Self::Status(OBJECT_NOT_FOUND) => "unavailable under MIG".into(),
            Self::Status(status) => format!("status {status:#x}"),
            Self::System(error) => error.to_string(),
        }
    }
}
