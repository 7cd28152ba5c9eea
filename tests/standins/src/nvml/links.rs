//! What NVML says of NVLinks. A test holds these answers against the real library's.

use gputopo_standin_driver::out::Out;

use super::call::{Call, device_functions};
use super::identity::answer_pci_info;
use super::status::{INVALID_ARGUMENT, NOT_SUPPORTED};

const TO_GPU: u32 = 0;
const TO_SWITCH: u32 = 2;
/// Stands for a dead link's far end, and for its number there.
pub const UNKNOWN: u32 = 255;

/// Under MIG the driver withdraws NVLink altogether.
pub fn has_nvlink(call: &Call) -> bool {
    call.gpu.links > 0 && !call.gpu.has_mig_on()
}

pub fn version(call: &Call) -> u32 {
    let version = call.gpu.link_version;
    if !call.gpu.links_enabled {
        0
    } else if version >= 3 && call.scenario.driver_branch() <= 555 {
        // These libraries pass on the kernel's coding, which skips a number.
        version + 1
    } else {
        version
    }
}

/// Gives the status of `answer`, if the GPU has this link.
fn on_link(call: &Call, link: u32, answer: impl FnOnce() -> u32) -> u32 {
    if !has_nvlink(call) {
        NOT_SUPPORTED
    } else if link >= call.gpu.links {
        INVALID_ARGUMENT
    } else {
        answer()
    }
}

fn far_end_type(call: &Call, link: u32) -> u32 {
    if !call.gpu.link_is_up(link) {
        UNKNOWN
    } else if call.gpu.peer_of(link).is_some() {
        TO_GPU
    } else {
        TO_SWITCH
    }
}

fn answer_far_address(call: &Call, link: u32, out: Out) -> u32 {
    if !call.gpu.link_is_up(link) {
        NOT_SUPPORTED
    } else if !call.gpu.hides_far_ends {
        answer_pci_info(out, 0, call.gpu.far_bus(link), 0)
    } else if call.scenario.driver_branch() > 555 {
        // Newer libraries are reported to give a hidden peer an address of all ones.
        answer_pci_info(out, u32::MAX, 0xff, 0xff)
    } else {
        NOT_SUPPORTED
    }
}

device_functions! {
    fn nvmlDeviceGetNvLinkState(call, link: u32, out: Out) {
        on_link(&call, link, || out.answer(u32::from(call.gpu.link_is_up(link))))
    }

    fn nvmlDeviceGetNvLinkVersion(call, link: u32, out: Out) {
        on_link(&call, link, || out.answer(version(&call)))
    }

    fn nvmlDeviceGetNvLinkRemoteDeviceType(call, link: u32, out: Out) {
        on_link(&call, link, || out.answer(far_end_type(&call, link)))
    }

    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(call, link: u32, out: Out) {
        on_link(&call, link, || answer_far_address(&call, link, out))
    }
}
