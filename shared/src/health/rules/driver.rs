//! What the driver itself holds against a GPU: a recovery that it asks for, or clocks that it holds down.

use gputopo_proto::v1::{Device, Recovery, Slowdown};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in &inspection.node.devices {
        // The accessor gives the same for a healthy GPU as for a demand that we do not know.
        if gpu.recovery.is_some() {
            inspection.report(demand(gpu.recovery()).on_gpu(gpu));
        }
        inspect_slowdowns(inspection, gpu);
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
        ),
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

fn inspect_slowdowns(inspection: &mut Inspection, gpu: &Device) {
    for slowdown in gpu.slowdowns() {
        let message = match slowdown {
            Slowdown::Heat => "heat holds its clocks down",
            Slowdown::PowerBrake => "its power supply holds its clocks down",
            Slowdown::Unspecified => "a fault holds its clocks down",
        };
        inspection.report(Observation::warn(Code::GpuThrottled, message).on_gpu(gpu));
    }
}
