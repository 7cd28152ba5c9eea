//! Errors that a GPU has counted or reported.

use gputopo_proto::v1::{Aspect, Device, ErrorKind, RecentError, Severity, XidCause};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation, xid};
use crate::text::counted;
use crate::topology::status::has_problem;

/// Corrected errors are routine. This many in five minutes are not.
const MANY_CORRECTED_ERRORS: u64 = 100;

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in &inspection.node.devices {
        inspect_lasting_count(inspection, gpu);
        for error in &gpu.recent_errors {
            if let Some(observation) = judge_error(gpu, error) {
                inspection.report(observation);
            }
        }
    }
    if inspection.is_imported() {
        inspection.skip_for_format("error counters");
    }
}

fn inspect_lasting_count(inspection: &mut Inspection, gpu: &Device) {
    if let Some(count) = gpu.uncorrected_ecc_errors {
        let errors = counted(count, "uncorrected memory error");
        let message = format!("{errors} since the driver loaded");
        inspection.report(Observation::fail(Code::EccErrors, message).on_gpu(gpu));
    }
    if has_problem(gpu, Aspect::Ecc) {
        inspection.skip("ECC", "the driver gives no counts");
    }
}

fn recently(what: &str) -> String {
    format!("{what} in the last five minutes")
}

fn judge_error(gpu: &Device, error: &RecentError) -> Option<Observation> {
    let are_many = error.count >= MANY_CORRECTED_ERRORS;
    let observation = match error.kind() {
        ErrorKind::LinkRecovery => return Some(link_errors(gpu, error, "retraining")),
        ErrorKind::LinkReplay if are_many => return Some(link_errors(gpu, error, "replay")),
        ErrorKind::LinkCorruption if are_many => {
            return Some(link_errors(gpu, error, "damaged packet"));
        }
        ErrorKind::Xid => judge_xid(error.xid())?,
        ErrorKind::GpuUnavailable => {
            let message = recently("the driver called the GPU unavailable");
            Observation::fail(Code::NeedsRecovery, message)
        }
        // Where there is a lasting count, its finding covers the recent errors too.
        ErrorKind::EccUncorrected if gpu.uncorrected_ecc_errors.is_none() => {
            let errors = counted(error.count, "uncorrected memory error");
            Observation::fail(Code::EccErrors, recently(&errors))
        }
        ErrorKind::EccCorrected if are_many => {
            let errors = counted(error.count, "corrected memory error");
            Observation::warn(Code::EccErrors, recently(&errors))
        }
        ErrorKind::PcieReplay if are_many => {
            let errors = counted(error.count, "PCIe replay");
            Observation::warn(Code::LinkErrors, recently(&errors))
        }
        _ => return None,
    };
    Some(observation.on_gpu(gpu))
}

fn link_errors(gpu: &Device, error: &RecentError, noun: &str) -> Observation {
    let errors = format!("{} on link {}", counted(error.count, noun), error.link());
    Observation::warn(Code::LinkErrors, recently(&errors)).on_links(gpu, [error.link()])
}

fn judge_xid(code: u32) -> Option<Observation> {
    let xid = xid::describe(code);
    let severity = if xid::is_fatal(code) {
        Severity::Fail
    } else if xid.usual_cause() == XidCause::Hardware {
        Severity::Warn
    } else {
        return None;
    };
    let message = recently(&format!("Xid {code} ({})", xid.meaning));
    Some(Observation::new(severity, Code::Xid, message).with_xid(code))
}
