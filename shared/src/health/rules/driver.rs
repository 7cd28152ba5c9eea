//! The recovery that the driver asks for.

use gputopo_proto::v1::{Aspect, Effect, Recovery};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};
use crate::topology::status::has_problem;

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in &inspection.node.devices {
        // The accessor gives the same for a healthy GPU as for a demand that we do not know.
        if gpu.recovery.is_some() {
            inspection.report(demand(gpu.recovery()).on_gpu(gpu));
        } else if has_problem(gpu, Aspect::Recovery) {
            inspection.skip("need of recovery", "the driver does not answer");
        }
    }
}

fn demand(recovery: Recovery) -> Observation {
    let code = Code::NeedsRecovery;
    match recovery {
        Recovery::RowRemap => Observation::warn(code, "a bad memory row waits for the next reset"),
        Recovery::DrainPeerTraffic => {
            Observation::warn(code, "the driver asks that traffic between GPUs be stopped")
        }
        Recovery::ImexDomain => Observation::warn(
            code,
            "the driver asks for a restart of the IMEX domain; until then no memory is shared across nodes",
        ).with_effect(Effect::NoMultiNodeJobs),
        Recovery::Reset => Observation::fail(code, "the driver asks for a GPU reset"),
        Recovery::BusReset => {
            Observation::fail(code, "the driver asks for a reset of the GPU's PCIe bus")
        }
        Recovery::Reboot => Observation::fail(code, "the driver asks for a reboot of the node"),
        Recovery::Replacement => Observation::fail(
            code,
            "a bad memory row could not be remapped; replace the GPU",
        ),
        Recovery::Unspecified => Observation::unknown(
            code,
            "the driver asks for a recovery; `nvidia-smi -q` names it",
        ),
    }
}
