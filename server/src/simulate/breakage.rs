//! The kinds of fault, and the table of what each does to a machine.
#![deny(dead_code)]

mod fabric;
mod gpu;
mod host;
mod links;
mod strike;

use anyhow::Result;

use super::machine::Machine;
pub use gpu::reload_driver;
pub use strike::Strike;

/// Each is named after the finding that it gives, except `Silent`.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Silent,
    Stale,
    NoGpus,
    GpuLost,
    GpuUnreadable,
    GpuMissing,
    NeedsRecovery,
    NvlinkDown,
    XgmiDown,
    LinksMissing,
    LinkSlow,
    LinkAsymmetric,
    C2cDown,
    PcieWidth,
    PcieSpeed,
    AcsRedirect,
    FlatTopology,
    FabricStarting,
    FabricStuck,
    FabricFailed,
    FabricUnhealthy,
    FabricSplit,
    PodMismatch,
    EccErrors,
    LinkErrors,
    Xid,
    GpuThrottled,
    SwitchErrors,
    GpuReset,
    CudaFailed,
    PowerLimit,
    EccOff,
    Flapping,
    NicDown,
    NicSlow,
    NicErrors,
    NicGid,
    OddNode,
    DuplicateGpu,
}

pub struct FaultSpec {
    /// Breaks the machine, or says why the fault does not fit it.
    pub strike: fn(&mut Machine, Strike) -> Result<()>,
    pub onset: Onset,
    pub course: Course,
}

/// When a fault can strike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Onset {
    /// With no delay, it struck some minutes before the start.
    AnyTime,
    /// With no delay, it strikes at the start, because it turns into another fault with age.
    JustNow,
    /// An agent that had seen the machine sound would know it for another fault.
    BeforeTheAgent,
}

/// What a fault does while it stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Course {
    Steady,
    /// It gives an error each minute. Its repair is a new GPU.
    RepeatsUntilReplaced,
    /// It gives errors each minute, which age out once it has healed.
    Repeats,
    /// It is logged once. Its repair is to load the driver again.
    LoggedUntilReload,
}

impl FaultSpec {
    fn steady(strike: fn(&mut Machine, Strike) -> Result<()>) -> Self {
        Self {
            strike,
            onset: Onset::AnyTime,
            course: Course::Steady,
        }
    }

    fn repeating(strike: fn(&mut Machine, Strike) -> Result<()>) -> Self {
        Self::steady(strike).running(Course::RepeatsUntilReplaced)
    }

    fn running(self, course: Course) -> Self {
        Self { course, ..self }
    }

    fn with(self, onset: Onset) -> Self {
        Self { onset, ..self }
    }
}

impl FaultKind {
    pub fn spec(self) -> FaultSpec {
        match self {
            // The hardware is sound, and it is the listener that holds back.
            Self::Silent => FaultSpec::steady(|_, _| Ok(())).with(Onset::BeforeTheAgent),
            Self::Stale => FaultSpec::steady(gpu::hang),
            Self::NoGpus => FaultSpec::steady(gpu::remove_all).with(Onset::BeforeTheAgent),
            Self::GpuLost => FaultSpec::steady(gpu::lose),
            Self::GpuUnreadable => FaultSpec::steady(gpu::make_unreadable),
            Self::GpuMissing => FaultSpec::steady(gpu::remove).with(Onset::BeforeTheAgent),
            Self::NeedsRecovery => FaultSpec::steady(gpu::fail_row_remap),
            Self::NvlinkDown => FaultSpec::steady(links::take_down),
            Self::XgmiDown => FaultSpec::steady(links::take_xgmi_down),
            Self::LinksMissing => FaultSpec::steady(links::remove),
            Self::LinkSlow => FaultSpec::steady(links::slow_down),
            Self::LinkAsymmetric => FaultSpec::steady(links::remove_one_end),
            Self::C2cDown => FaultSpec::steady(links::take_c2c_down),
            Self::PcieWidth => FaultSpec::steady(host::narrow_pcie),
            Self::PcieSpeed => FaultSpec::steady(host::slow_pcie),
            Self::AcsRedirect => FaultSpec::steady(host::redirect_peer_traffic),
            Self::FlatTopology => FaultSpec::steady(host::hide_layout).with(Onset::BeforeTheAgent),
            Self::FabricStarting => FaultSpec::steady(fabric::leave).with(Onset::JustNow),
            Self::FabricStuck => FaultSpec::steady(fabric::leave),
            Self::FabricFailed => FaultSpec::steady(fabric::fail),
            Self::FabricUnhealthy => FaultSpec::steady(fabric::break_route),
            Self::FabricSplit => FaultSpec::steady(fabric::split_off),
            Self::PodMismatch => FaultSpec::steady(fabric::miscount_pod),
            Self::EccErrors => FaultSpec::repeating(gpu::corrupt_memory),
            Self::LinkErrors => FaultSpec::repeating(links::keep_retraining),
            Self::Xid => FaultSpec::repeating(gpu::report_xids),
            Self::GpuThrottled => FaultSpec::steady(gpu::overheat),
            Self::NicDown => FaultSpec::steady(host::take_port_down),
            Self::SwitchErrors => {
                FaultSpec::steady(gpu::log_switch_error).running(Course::LoggedUntilReload)
            }
            Self::GpuReset => FaultSpec::steady(gpu::log_reset).running(Course::LoggedUntilReload),
            Self::CudaFailed => FaultSpec::steady(gpu::break_cuda),
            Self::PowerLimit => FaultSpec::steady(gpu::lower_power_limit),
            Self::EccOff => FaultSpec::steady(gpu::turn_ecc_off),
            Self::Flapping => FaultSpec::steady(host::make_port_flap).running(Course::Repeats),
            Self::NicSlow => FaultSpec::steady(host::slow_port_down),
            Self::NicErrors => FaultSpec::steady(host::make_port_retrain).running(Course::Repeats),
            Self::NicGid => FaultSpec::steady(host::remove_gid),
            Self::OddNode => FaultSpec::steady(gpu::downgrade_driver),
            Self::DuplicateGpu => FaultSpec::steady(gpu::copy_neighbours_uuid),
        }
    }
}
