//! A GPU's registration with the fabric manager, its place in a rack, and its link to Grace.

use gputopo_standin_driver::out::{Out, SUCCESS};
use gputopo_standin_driver::scenario::Fabric;

use super::call::device_functions;
use super::status::{FUNCTION_NOT_FOUND, NOT_SUPPORTED, VERSION_MISMATCH};

// A versioned struct begins with a word that holds its version in the top byte, and its size.
const VERSION_SHIFT: u32 = 24;
const FABRIC_INFO_V2: u32 = 2 << VERSION_SHIFT | 36;
const FABRIC_INFO_V3: u32 = 3 << VERSION_SHIFT | 40;
const PLATFORM_INFO_BYTES: u32 = 44;

/// Writes the fields that every version of the fabric struct has.
fn put_registration(fabric: &Fabric, out: Out) {
    const STATUS_OFFSET: usize = 16;
    const CLIQUE_OFFSET: usize = 20;
    const STATE_OFFSET: usize = 24;
    out.put(0, fabric.cluster_uuid());
    out.put(STATUS_OFFSET, fabric.status);
    out.put(CLIQUE_OFFSET, fabric.clique);
    out.put(STATE_OFFSET, fabric.state);
}

fn put_rack_position(out: Out) {
    const CHASSIS_SERIAL_OFFSET: usize = 20;
    const SLOT_OFFSET: usize = 36;
    const TRAY_OFFSET: usize = 37;
    const HOST_OFFSET: usize = 38;
    const PEER_TYPE_OFFSET: usize = 39;
    const MODULE_OFFSET: usize = 40;
    out.put_text(CHASSIS_SERIAL_OFFSET, "1821325190123");
    out.put(SLOT_OFFSET, 19u8);
    out.put(TRAY_OFFSET, 9u8);
    out.put(HOST_OFFSET, 1u8);
    out.put(PEER_TYPE_OFFSET, 1u8);
    out.put(MODULE_OFFSET, 2u8);
}

device_functions! {
    fn nvmlDeviceGetGpuFabricInfo(call, out: Out) {
        put_registration(&call.gpu.fabric, out);
        SUCCESS
    }

    fn nvmlDeviceGetGpuFabricInfoV(call, out: Out) {
        const REGISTRATION_OFFSET: usize = 4;
        const HEALTH_MASK_OFFSET: usize = 32;
        const HEALTH_SUMMARY_OFFSET: usize = 36;
        let version = match out.get(0) {
            FABRIC_INFO_V2 => 2,
            FABRIC_INFO_V3 => 3,
            _ => return VERSION_MISMATCH,
        };
        if version > call.scenario.fabric_version {
            return VERSION_MISMATCH;
        }
        let fabric = &call.gpu.fabric;
        put_registration(fabric, out.at(REGISTRATION_OFFSET));
        out.put(HEALTH_MASK_OFFSET, fabric.health_mask);
        if version >= 3 {
            out.put(HEALTH_SUMMARY_OFFSET, fabric.health_summary);
        }
        SUCCESS
    }

    fn nvmlDeviceGetPlatformInfo(call, out: Out) {
        let known_version = call.scenario.platform_version << VERSION_SHIFT | PLATFORM_INFO_BYTES;
        if out.get::<u32>(0) != known_version {
            return VERSION_MISMATCH;
        }
        if !call.gpu.grace {
            return NOT_SUPPORTED;
        }
        put_rack_position(out);
        SUCCESS
    }

    fn nvmlDeviceGetC2cModeInfoV(call, out: Out) {
        if call.scenario.driver_branch() < 550 {
            return FUNCTION_NOT_FOUND;
        }
        out.answer(u32::from(call.gpu.grace))
    }
}
