//! What the error reports of NVIDIA's driver mean, and what to do about each.
//!
//! The remedies follow NVIDIA's Xid catalogue. Where it gives none, as from 162 on, they follow from
//! the error's name in the driver's source.

use gputopo_proto::v1::{Severity, Xid, XidCause};

/// The Xid of an uncorrected memory error that harmed only the job which met it.
pub const CONTAINED_MEMORY_ERROR: u32 = 94;
/// The Xid of each job that the driver ends, whether for an earlier Xid or for a signal.
pub const JOB_TORN_DOWN: u32 = 45;
/// The Xid of an uncorrected memory error on any generation of GPU.
pub const DOUBLE_BIT_ERROR: u32 = 48;
/// The Xid by which the driver says that it now asks for another recovery.
pub const RECOVERY_ACTION: u32 = 154;
/// The Xid of all NVLink errors before NVLink 5.
pub const NVLINK_ERROR: u32 = 74;

#[derive(Clone, Copy)]
enum Remedy {
    Nothing,
    RestartJob,
    Watch,
    UpdateSoftware,
    Reset,
    Reboot,
    SeeToPower,
}

impl Remedy {
    fn severity(self) -> Option<Severity> {
        match self {
            Self::Nothing | Self::RestartJob => None,
            Self::Watch | Self::UpdateSoftware => Some(Severity::Warn),
            Self::Reset | Self::Reboot | Self::SeeToPower => Some(Severity::Fail),
        }
    }

    fn action(self) -> &'static str {
        match self {
            Self::Nothing => "nothing needs doing",
            Self::RestartJob => "run the job again, and debug it if this recurs",
            Self::Watch => "jobs may go on, but tell the vendor if this recurs",
            Self::UpdateSoftware => "update the driver and the firmware",
            Self::Reset => "reset the GPU",
            Self::Reboot => "reboot the node",
            Self::SeeToPower => "switch the node off, and see to the GPU's power cables",
        }
    }
}

struct Row {
    meaning: &'static str,
    cause: XidCause,
    remedy: Remedy,
}

impl Row {
    fn new(cause: XidCause, remedy: Remedy, meaning: &'static str) -> Self {
        Self {
            meaning,
            cause,
            remedy,
        }
    }
}

fn row(code: u32) -> Row {
    use Remedy::{Nothing, Reboot, Reset, RestartJob, SeeToPower, UpdateSoftware, Watch};
    use XidCause::{Application, Driver, Hardware, Unspecified};
    match code {
        8 => Row::new(Application, RestartJob, "a job's work stalled"),
        11 | 25 | 32 => Row::new(Application, RestartJob, "bad commands from a job"),
        13 => Row::new(Application, RestartJob, "graphics engine exception"),
        31 => Row::new(Application, RestartJob, "GPU memory page fault"),
        37 | 38 => Row::new(Driver, Nothing, "driver firmware error"),
        39..=41 | 70..=72 | 75..=77 | 85 | 126..=135 => {
            Row::new(Application, RestartJob, "copy engine error")
        }
        43 => Row::new(Application, Nothing, "GPU stopped processing a faulty job"),
        44 => Row::new(Driver, Nothing, "fault while switching between jobs"),
        45 => Row::new(
            Application,
            Nothing,
            "job torn down after an earlier error or a kill",
        ),
        46 => Row::new(Hardware, Reset, "GPU timed out"),
        47 | 65 | 73 | 142 => Row::new(Application, RestartJob, "video encoder error"),
        48 => Row::new(Hardware, Reset, "double-bit ECC error"),
        54 => Row::new(Hardware, SeeToPower, "no auxiliary power"),
        60 => Row::new(Driver, RestartJob, "security processor error"),
        61 => Row::new(Driver, Nothing, "internal microcontroller warning"),
        62 => Row::new(Hardware, Reset, "internal microcontroller halted"),
        63 => Row::new(Hardware, Watch, "memory row or page retired"),
        64 => Row::new(Hardware, Reset, "memory row or page could not be retired"),
        66 | 67 => Row::new(Driver, Nothing, "forbidden access by the driver"),
        68 | 83 | 84 | 88 | 89 | 96..=98 => {
            Row::new(Application, RestartJob, "video decoder error")
        }
        69 => Row::new(Application, RestartJob, "a job misused the graphics engine"),
        // Its sub-code says whether it is fatal. If a link has died of it, that is a finding of its own.
        74 => Row::new(Hardware, Watch, "NVLink error"),
        78 => Row::new(Driver, UpdateSoftware, "a vGPU could not start"),
        79 => Row::new(Hardware, Reboot, "GPU fell off the bus"),
        80 => Row::new(Application, RestartJob, "damaged commands reached the GPU"),
        82 | 99..=105 => Row::new(Application, RestartJob, "JPEG engine error"),
        86 | 139 => Row::new(Application, RestartJob, "optical flow engine error"),
        92 => Row::new(Hardware, Watch, "high rate of single-bit ECC errors"),
        93 => Row::new(Hardware, Watch, "the GPU's own storage is wearing out"),
        94 => Row::new(Hardware, Watch, "contained memory error"),
        95 => Row::new(Hardware, Reset, "uncontained memory error"),
        106 | 107 => Row::new(Driver, Nothing, "test message from the management bus"),
        // The catalogue asks for a reset. But a job can cause it, and must not be able to drain a node.
        109 => Row::new(Driver, Watch, "context switch timed out"),
        110 => Row::new(Hardware, Reset, "security fault"),
        119 => Row::new(Driver, Reset, "GPU firmware did not answer"),
        120 => Row::new(Driver, Reset, "GPU firmware error"),
        121 => Row::new(Hardware, Watch, "C2C link error, corrected"),
        136 => Row::new(Hardware, Reset, "a link failed to train"),
        137 => Row::new(Application, Nothing, "NVLink privilege error"),
        140 => Row::new(Hardware, Reset, "unrecovered ECC error"),
        141 => Row::new(Driver, Nothing, "error in CUDA's fast path"),
        143 => Row::new(Hardware, Reset, "GPU failed to initialise"),
        // The event lacks the sub-code. Most sub-codes of these are harmless.
        144..=148 => Row::new(Hardware, Watch, "NVLink 5 error"),
        // Most sub-codes of 149 need a reset, and 150 always does.
        149 => Row::new(Hardware, Reset, "NVLink 5 port or link failure"),
        150 => Row::new(Hardware, Reset, "NVLink 5 management processor failed"),
        151 => Row::new(
            Driver,
            Reboot,
            "keys of confidential computing could not be renewed",
        ),
        152 | 153 => Row::new(Driver, Nothing, "deep learning accelerator error"),
        // The action itself is read from the driver, and has a finding of its own.
        154 => Row::new(Driver, Nothing, "recovery action changed"),
        155 => Row::new(Hardware, Reset, "NVLink taken down by software"),
        156 => Row::new(Hardware, Reset, "a faulty part of the GPU was retired"),
        157 => Row::new(
            Hardware,
            Watch,
            "a faulty part of the GPU could not be retired",
        ),
        158 => Row::new(Hardware, Reset, "fatal timeout"),
        159 => Row::new(Hardware, Watch, "error on the way to the CPU"),
        160 => Row::new(Hardware, Watch, "memory channel retired"),
        161 => Row::new(Hardware, Watch, "memory channel could not be retired"),
        162 => Row::new(Hardware, Nothing, "power smoothing is on again"),
        163 => Row::new(Hardware, Watch, "power smoothing has switched off"),
        164 | 165 => Row::new(
            Hardware,
            Watch,
            "the power smoothing circuit is wearing out",
        ),
        166 | 170 => Row::new(Driver, Watch, "NVLink error under confidential computing"),
        167 => Row::new(Hardware, Reset, "fatal PCIe timeout"),
        168 => Row::new(
            Hardware,
            Watch,
            "less memory, because of errors in a protected region",
        ),
        169 => Row::new(Hardware, Reset, "security processor halted"),
        // These only add detail to an Xid 48, which has a finding of its own.
        171 => Row::new(
            Hardware,
            Watch,
            "uncorrected error in the GPU's main memory",
        ),
        172 => Row::new(Hardware, Watch, "uncorrected error in memory on the chip"),
        _ => Row::new(Unspecified, Watch, ""),
    }
}

/// Whether the kernel's log says more of this Xid than its number, and so whether it is fatal.
pub fn has_sub_codes(code: u32) -> bool {
    matches!(code, NVLINK_ERROR | 144..=150)
}

/// The word of the kernel's log counts for more than the catalogue's, which is for a whole number.
fn remedy(code: u32, is_fatal: Option<bool>) -> Remedy {
    let usual = row(code).remedy;
    match is_fatal {
        Some(true) if usual.severity() != Some(Severity::Fail) => Remedy::Reset,
        Some(false) if usual.severity() == Some(Severity::Fail) => Remedy::Watch,
        _ => usual,
    }
}

/// The meaning is empty for a number that is not listed.
pub fn describe(code: u32) -> Xid {
    let row = row(code);
    Xid {
        code,
        meaning: row.meaning.into(),
        usual_cause: row.cause.into(),
        action: row.remedy.action().into(),
        ..Xid::default()
    }
}

/// An Xid of which it is known whether it was fatal.
pub fn describe_as(code: u32, is_fatal: bool) -> Xid {
    Xid {
        action: remedy(code, Some(is_fatal)).action().into(),
        fatal: Some(is_fatal),
        ..describe(code)
    }
}

/// Its number, meaning and sub-code, such as `Xid 145 (NVLink 5 error, RLW_RXPIPE link 3)`.
pub fn name(xid: &Xid) -> String {
    let meaning = match xid.meaning.as_str() {
        "" => "unknown to this release",
        meaning => meaning,
    };
    match xid.sub_code.as_str() {
        "" => format!("Xid {} ({meaning})", xid.code),
        sub_code => format!("Xid {} ({meaning}, {sub_code})", xid.code),
    }
}

/// `None` for an Xid that says nothing against the GPU. A number that is not listed warns.
pub fn severity(xid: &Xid) -> Option<Severity> {
    remedy(xid.code, xid.fatal).severity()
}

/// Whether the GPU is unfit for jobs until it is reset.
pub fn is_fatal(xid: &Xid) -> bool {
    severity(xid) == Some(Severity::Fail)
}
