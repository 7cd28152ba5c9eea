//! Whether jobs can start CUDA.

use gputopo_proto::v1::{Aspect, Cause, Problem, Severity};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};

/// `CUDA_ERROR_SYSTEM_NOT_READY`, which every boot gives until the fabric manager has started.
const SYSTEM_NOT_READY: u32 = 802;

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in inspection.described_gpus() {
        let mut problems = gpu.problems.iter();
        let Some(problem) = problems.find(|problem| problem.aspect() == Aspect::Cuda) else {
            continue;
        };
        if problem.cuda_error.is_some() {
            inspection.report(judge(problem, inspection.circumstances.is_booting).on_gpu(gpu));
        } else if gpu.cuda.is_none() && problem.cause() != Cause::NotSupported {
            inspection.skip("CUDA", &problem.detail);
        }
    }
}

fn judge(problem: &Problem, is_booting: bool) -> Observation {
    let severity = if is_booting && problem.cuda_error == Some(SYSTEM_NOT_READY) {
        Severity::Unknown
    } else {
        Severity::Fail
    };
    Observation::new(severity, Code::CudaFailed, &problem.detail)
}
