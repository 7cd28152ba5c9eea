//! The errors that the agent remembers of a GPU.

use gputopo_proto::v1::{Device, ErrorKind, LastingError, Recovery, Severity, Xid};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation, xid};
use crate::text::counted;

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in &inspection.node.devices {
        for error in &gpu.lasting_errors {
            let error = LastingError {
                inherited: error.inherited && !shows_no_reset(gpu, error),
                ..error.clone()
            };
            if let Some(observation) = judge(gpu, &error) {
                inspection.report(observation.on_gpu(gpu));
            }
        }
    }
    let problem = &inspection.node.kernel_log_problem;
    if !problem.is_empty() && !inspection.node.devices.is_empty() {
        inspection.skip("kernel log", problem);
    }
}

/// The driver's count of memory errors starts again at a reset. Together with a double-bit Xid, or
/// with bad memory that is still in use, it shows that the GPU has not got over them.
fn shows_no_reset(gpu: &Device, error: &LastingError) -> bool {
    let mut errors = gpu.lasting_errors.iter();
    let has_double_bit_xid = errors.any(|other| other.xid == Some(xid::DOUBLE_BIT_ERROR));
    let uses_bad_memory = gpu.recovery() == Recovery::RowRemap
        || gpu.bad_pages.is_some_and(|pages| pages.pending > 0);
    error.kind() == ErrorKind::EccUncorrected && (has_double_bit_xid || uses_bad_memory)
}

fn judge(gpu: &Device, error: &LastingError) -> Option<Observation> {
    let severity = if error.fatal && !error.inherited {
        Severity::Fail
    } else {
        Severity::Warn
    };
    let when = period(error);
    let detail = &error.detail;
    let memory_errors = counted(error.count, "uncorrected memory error");
    let (code, message) = match error.kind() {
        // The driver's present request has a finding of its own.
        ErrorKind::Xid if error.xid == Some(xid::RECOVERY_ACTION) && gpu.recovery.is_some() => {
            return None;
        }
        ErrorKind::Xid => return Some(judge_xid(error, severity)),
        ErrorKind::Switch => (Code::SwitchErrors, format!("{detail}, {when}")),
        ErrorKind::GpuUnavailable => (
            Code::NeedsRecovery,
            format!("the driver called the GPU unavailable, {when}"),
        ),
        ErrorKind::ResetFailed => (
            Code::NeedsRecovery,
            format!("the driver failed to reset the GPU, {when}"),
        ),
        ErrorKind::Reset => (
            Code::GpuReset,
            format!("{} by the driver {when}", counted(error.count, "reset")),
        ),
        ErrorKind::PcieFatal => (
            Code::LinkErrors,
            format!("{}, {when}", counted(error.count, "fatal PCIe error")),
        ),
        ErrorKind::EccCorrected => (
            Code::EccErrors,
            format!(
                "at least {}",
                counted(error.count, "corrected memory error")
            ),
        ),
        ErrorKind::Overheated if gpu.slowdowns.is_empty() => (
            Code::GpuThrottled,
            "heat has cut its clocks, and it has not yet stayed cool under load".into(),
        ),
        // AMD's driver keeps counts of its own, which have their own findings.
        ErrorKind::EccUncorrected if gpu.uncorrected_ecc_errors.is_some() => return None,
        ErrorKind::EccUncorrected if error.inherited => (
            Code::EccErrors,
            format!("{memory_errors} from before the agent looked, which may have been contained"),
        ),
        ErrorKind::EccUncorrected => (Code::EccErrors, format!("{memory_errors}, {when}")),
        ErrorKind::Uncorrectable
            if gpu.uncorrected_ecc_errors.is_none() && gpu.block_errors.is_empty() =>
        {
            (
                Code::EccErrors,
                format!("the driver logged \"{detail}\", {when}"),
            )
        }
        ErrorKind::EccContained => (
            Code::EccErrors,
            format!("{memory_errors}, which the GPU contained"),
        ),
        _ => return None,
    };
    let observation = Observation::new(severity, code, message);
    Some(match severity {
        Severity::Fail => observation.ruling_out_all_jobs(),
        _ => observation,
    })
}

fn period(error: &LastingError) -> &'static str {
    if error.inherited {
        "from before the agent looked; the GPU may have been reset since"
    } else if error.fatal {
        "with no reset since"
    } else {
        "in the last day"
    }
}

fn judge_xid(error: &LastingError, severity: Severity) -> Observation {
    let code = error.xid();
    let described = Xid {
        sub_code: error.detail.clone(),
        ..xid::describe_as(code, error.fatal)
    };
    let times = match error.count {
        1 => String::new(),
        count => format!(" {count} times"),
    };
    let name = xid::name(&described);
    let message = format!("{name}{times}, {}; {}", period(error), described.action);
    Observation::new(severity, Code::Xid, message).with_xid(code)
}
