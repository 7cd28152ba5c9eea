//! What NVML says of NVLinks. A test holds these answers against the real library's.

use crate::Out;
use crate::nvml::FieldValue::{self, Narrow, Wide};
use crate::nvml::{
    Call, INVALID_ARGUMENT, NOT_SUPPORTED, device_functions, milliseconds, put_pci_info,
};
use crate::scenario;

const FAR_LINK_FIELD: u32 = 146;
const TO_GPU: u32 = 0;
const TO_SWITCH: u32 = 2;
/// Stands for a dead link's far end, and for its number there.
const UNKNOWN: u32 = 255;

impl Call<'_> {
    /// Under MIG the driver withdraws NVLink altogether.
    fn has_nvlink(&self) -> bool {
        self.gpu.links > 0 && !self.gpu.has_mig_on()
    }

    fn is_up(&self, link: u32) -> bool {
        self.scenario.link_is_up(self.slot, link)
    }

    fn on_link(&self, link: u32, answer: impl FnOnce() -> u32) -> u32 {
        match link {
            _ if !self.has_nvlink() => NOT_SUPPORTED,
            _ if link >= self.gpu.links => INVALID_ARGUMENT,
            _ => answer(),
        }
    }

    fn link_version(&self) -> u32 {
        match self.gpu.link_version {
            _ if !self.gpu.links_enabled => 0,
            // These libraries pass on the kernel's coding, which skips a number.
            version @ 3.. if self.scenario.driver_branch() <= 555 => version + 1,
            version => version,
        }
    }

    fn link_state(&self, link: u32) -> u32 {
        const ASLEEP: u32 = 2;
        let tells_sleep = self.scenario.driver_branch() >= 570;
        if tells_sleep && self.is_up(link) && self.gpu.sleeping_links.contains(&link) {
            ASLEEP
        } else {
            self.is_up(link).into()
        }
    }

    fn far_link(&self, link: u32) -> u32 {
        if self.is_up(link) {
            scenario::far_link(link)
        } else {
            UNKNOWN
        }
    }

    pub fn link_field(&self, id: u32, link: u32) -> Result<FieldValue, u32> {
        if id == FAR_LINK_FIELD && self.gpu.enabled_links() > 0 && link >= self.gpu.links {
            return Err(INVALID_ARGUMENT);
        }
        self.supported_link_field(id, link).ok_or(NOT_SUPPORTED)
    }

    fn supported_link_field(&self, id: u32, link: u32) -> Option<FieldValue> {
        let gpu = self.gpu;
        let is_switched = |link: &u32| self.is_up(*link) && gpu.peer_of(*link).is_none();
        Some(match id {
            _ if !self.has_nvlink() => return None,
            91 if gpu.counts_links => Narrow(gpu.links),
            147 => Narrow((0..gpu.links).filter(is_switched).count() as u32),
            _ if link >= gpu.links => return None,
            165 => Narrow(self.link_state(link)),
            166 => Narrow(self.link_version()),
            FAR_LINK_FIELD if gpu.links_enabled => Narrow(self.far_link(link)),
            _ if !self.is_up(link) => return None,
            164 => Narrow(gpu.link_megabytes),
            _ => Wide(self.link_counter(id)?),
        })
    }

    /// Each link sends 1,000 KiB a millisecond, and receives half of that.
    fn link_counter(&self, id: u32) -> Option<u64> {
        let sent_kib = self.gpu.traffic_offset_kib + milliseconds() * 1000;
        let received_kib = self.gpu.traffic_offset_kib + milliseconds() * 500;
        let is_blackwell = self.gpu.architecture >= 10;
        match (id, is_blackwell) {
            (138, false) => Some(sent_kib),
            (139, false) => Some(received_kib),
            (161, false) => Some(self.gpu.link_replays),
            (162 | 163, false) | (208 | 215, true) => Some(0),
            (202, true) => Some(1024 * sent_kib),
            (204, true) => Some(1024 * received_kib),
            _ => None,
        }
    }
}

device_functions! { call;
    nvmlDeviceGetNvLinkState(link: u32, out: Out) {
        call.on_link(link, || out.put(0, u32::from(call.is_up(link))))
    }
    nvmlDeviceGetNvLinkVersion(link: u32, out: Out) {
        call.on_link(link, || out.put(0, call.link_version()))
    }
    nvmlDeviceGetNvLinkRemoteDeviceType(link: u32, out: Out) {
        call.on_link(link, || match call.gpu.peer_of(link) {
            _ if !call.is_up(link) => out.put(0, UNKNOWN),
            Some(_) => out.put(0, TO_GPU),
            None => out.put(0, TO_SWITCH),
        })
    }
    nvmlDeviceGetNvLinkRemotePciInfo_v2(link: u32, out: Out) {
        call.on_link(link, || match call.gpu.hides_far_ends {
            _ if !call.is_up(link) => NOT_SUPPORTED,
            // Newer libraries are reported to give an address of all ones.
            true if call.scenario.driver_branch() > 555 => put_pci_info(out, u32::MAX, 0xff, 0xff),
            true => NOT_SUPPORTED,
            false => put_pci_info(out, 0, call.gpu.far_bus(link), 0),
        })
    }
}
