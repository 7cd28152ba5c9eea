//! Parts of a GPU that keep going down and coming back.

use gputopo_proto::v1::{Flap, FlappingPart};

use crate::health::inspection::Inspection;
use crate::health::{Code, Observation};

pub(super) fn inspect(inspection: &mut Inspection) {
    for gpu in &inspection.node.devices {
        for flap in &gpu.flaps {
            inspection.report(match flap.part() {
                FlappingPart::Link => {
                    let name = format!("link {}", flap.link());
                    observe(&name, flap).on_links(gpu, [flap.link()])
                }
                FlappingPart::Gpu => observe("the GPU", flap).on_gpu(gpu),
                FlappingPart::Fabric => observe("its fabric", flap).on_gpu(gpu),
                FlappingPart::Unspecified => observe("a part of it", flap).on_gpu(gpu),
            });
        }
    }
}

pub(super) fn observe(part: &str, flap: &Flap) -> Observation {
    let message = format!("{part} has gone down {} times in the last hour", flap.count);
    Observation::warn(Code::Flapping, message)
}
