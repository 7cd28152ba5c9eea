//! Errors that a GPU's driver counts, and those of the last five minutes.

use gputopo_proto::v1::{Aspect, Device, ErrorKind, RecentError, Vendor};

use crate::health::inspection::Inspection;
use crate::health::{Code, MANY_CORRECTED_ERRORS, Observation, xid};
use crate::text::counted;
use crate::topology::status::has_problem;

/// NVIDIA replaces a GPU that has retired this many pages. Its table holds 64.
const MANY_RETIRED_PAGES: u32 = 60;
/// DCGM has the same limit.
const MAX_BIT_ERROR_RATE: f64 = 1e-12;

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in &inspection.node.devices {
        inspect_drivers_counts(inspection, gpu);
        inspect_bit_error_rates(inspection, gpu);
        if let Some(observation) = judge_bad_pages(gpu) {
            inspection.report(observation.on_gpu(gpu));
        }
        for error in &gpu.recent_errors {
            if !is_lasting(gpu, error)
                && let Some(observation) = judge_error(gpu, error)
            {
                inspection.report(observation);
            }
        }
    }
    if inspection.is_imported() {
        inspection.skip_for_format("error counters");
    }
}

fn inspect_drivers_counts(inspection: &mut Inspection, gpu: &Device) {
    if let Some(count) = gpu.uncorrected_ecc_errors {
        let errors = counted(count, "uncorrected memory error");
        let message = format!("{errors} since the driver loaded");
        inspection.report(Observation::fail(Code::EccErrors, message).on_gpu(gpu));
    }
    for block in &gpu.block_errors {
        let errors = counted(block.uncorrected, "uncorrected error");
        let message = format!(
            "{errors} in its block {} since the driver loaded",
            block.block
        );
        inspection.report(Observation::fail(Code::EccErrors, message).on_gpu(gpu));
    }
    if has_problem(gpu, Aspect::Ecc) {
        inspection.skip("ECC", "the driver gives no counts");
    }
}

fn inspect_bit_error_rates(inspection: &mut Inspection, gpu: &Device) {
    for link in &gpu.links {
        let rate = link.bit_error_rate();
        if rate > MAX_BIT_ERROR_RATE {
            let message = format!("link {} has a bit error rate of {rate:.0e}", link.index);
            let observation = Observation::warn(Code::LinkErrors, message);
            inspection.report(observation.on_links(gpu, [link.index]));
        }
    }
}

fn judge_bad_pages(gpu: &Device) -> Option<Observation> {
    let pages = gpu.bad_pages?;
    if pages.unretirable > 0 {
        let count = counted(pages.unretirable, "bad memory page");
        let message = format!("{count} could not be retired; replace the GPU");
        Some(Observation::fail(Code::NeedsRecovery, message))
    } else if gpu.vendor() == Vendor::Nvidia && pages.retired >= MANY_RETIRED_PAGES {
        let message = format!(
            "{} memory pages are retired; replace the GPU",
            pages.retired
        );
        Some(Observation::fail(Code::NeedsRecovery, message))
    } else if pages.pending > 0 {
        let message = "a bad memory page stays in use until the next reset";
        Some(Observation::warn(Code::NeedsRecovery, message))
    } else {
        None
    }
}

/// Whether a lasting error stands for this recent one. The first release keeps none.
fn is_lasting(gpu: &Device, recent: &RecentError) -> bool {
    gpu.lasting_errors
        .iter()
        .any(|lasting| match lasting.kind() {
            ErrorKind::EccContained => recent.kind() == ErrorKind::EccUncorrected,
            // An agent that keeps Xids has weighed them all, even those that it had no room for.
            kind => kind == recent.kind(),
        })
}

pub(super) fn recently(what: &str) -> String {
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
        _ => Observation::warn(Code::LinkErrors, pcie_errors(error)?),
    };
    Some(observation.on_gpu(gpu))
}

/// What to say of PCIe errors. `None` for other errors, and for a few corrected ones.
pub(super) fn pcie_errors(error: &RecentError) -> Option<String> {
    let are_many = error.count >= MANY_CORRECTED_ERRORS;
    let noun = match error.kind() {
        ErrorKind::PcieReplay if are_many => "PCIe replay",
        ErrorKind::PcieCorrected if are_many => "corrected PCIe error",
        ErrorKind::PcieNonfatal => "uncorrected PCIe error",
        ErrorKind::PcieFatal => "fatal PCIe error",
        _ => return None,
    };
    Some(recently(&counted(error.count, noun)))
}

fn link_errors(gpu: &Device, error: &RecentError, noun: &str) -> Observation {
    let errors = format!("{} on link {}", counted(error.count, noun), error.link());
    Observation::warn(Code::LinkErrors, recently(&errors)).on_links(gpu, [error.link()])
}

fn judge_xid(code: u32) -> Option<Observation> {
    let xid = xid::describe(code);
    let message = format!("{}; {}", recently(&xid::name(&xid)), xid.action);
    Some(Observation::new(xid::severity(&xid)?, Code::Xid, message).with_xid(code))
}
