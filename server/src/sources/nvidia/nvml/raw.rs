//! The NVML calls that nvml-wrapper lacks or gets wrong, made safe.
#![allow(unsafe_code)]

use std::mem::zeroed;
use std::time::Duration;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::*;

type Result<T> = std::result::Result<T, NvmlError>;

/// The answer to a version of a struct that the library does not know.
pub const VERSION_MISMATCH: u32 = 25;

/// A handle on a GPU or a MIG slice.
#[derive(Clone, Copy)]
pub struct Gpu {
    nvml: &'static Nvml,
    handle: nvmlDevice_t,
}

// SAFETY: NVML is thread-safe, and a handle is only an opaque name for a device.
unsafe impl Send for Gpu {}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}

/// Calls a function whose last parameter receives one plain C value, and gives that value.
/// `with` first sets the fields that are inputs.
macro_rules! query {
    ($nvml:expr, $function:ident($($argument:expr),*) -> $output:ty $(, with $($field:ident = $value:expr),+)?) => {
        nvml_sym($nvml.lib().$function.as_ref()).and_then(|function| {
            // SAFETY: every output type here is plain data, for which all zeros is valid.
            let mut output: $output = unsafe { zeroed() };
            $($(output.$field = $value;)+)?
            // SAFETY: the handles come from this NVML, which is never shut down. `output` is the
            // type that the header declares, or the version of it that its first field names.
            nvml_try(unsafe { function($($argument,)* (&raw mut output).cast()) }).map(|()| output)
        })
    };
}

const fn version_word<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}

/// What all three versions of the fabric call give.
pub struct FabricInfo {
    pub cluster_uuid: [u8; 16],
    pub status: u32,
    pub clique_id: u32,
    pub state: u8,
    pub health_mask: Option<u32>,
    pub health_summary: u8,
}

impl Gpu {
    fn wrap(device: Device<'static>) -> Self {
        Self {
            nvml: device.nvml(),
            // SAFETY: the handle is used only with the NVML that it came from.
            handle: unsafe { device.handle() },
        }
    }

    pub fn by_index(nvml: &'static Nvml, index: u32) -> Result<Self> {
        nvml.device_by_index(index).map(Self::wrap)
    }

    pub fn mig_slice(self, index: u32) -> Result<Self> {
        self.device().mig_device_by_index(index).map(Self::wrap)
    }

    /// The wrapper's view, for the calls that it gets right.
    pub fn device(self) -> Device<'static> {
        // SAFETY: the handle came from this NVML.
        unsafe { Device::new(self.handle, self.nvml) }
    }

    /// The wrapper refuses architectures newer than itself.
    pub fn architecture(self) -> Result<u32> {
        query!(self.nvml, nvmlDeviceGetArchitecture(self.handle) -> u32)
    }

    pub fn module_id(self) -> Result<u32> {
        query!(self.nvml, nvmlDeviceGetModuleId(self.handle) -> u32)
    }

    pub fn gpu_instance_id(self) -> Result<u32> {
        query!(self.nvml, nvmlDeviceGetGpuInstanceId(self.handle) -> u32)
    }

    pub fn compute_instance_id(self) -> Result<u32> {
        query!(self.nvml, nvmlDeviceGetComputeInstanceId(self.handle) -> u32)
    }

    pub fn far_end_type(self, link: u32) -> Result<u32> {
        query!(self.nvml, nvmlDeviceGetNvLinkRemoteDeviceType(self.handle, link) -> u32)
    }

    /// The wrapper refuses the unprintable bus id of a hidden peer.
    pub fn far_end_pci_info(self, link: u32) -> Result<nvmlPciInfo_t> {
        query!(self.nvml, nvmlDeviceGetNvLinkRemotePciInfo_v2(self.handle, link) -> nvmlPciInfo_t)
    }

    pub fn c2c_enabled(self) -> Result<bool> {
        query!(self.nvml, nvmlDeviceGetC2cModeInfoV(self.handle) -> nvmlC2cModeInfo_v1_t)
            .map(|mode| mode.isC2cEnabled != 0)
    }

    /// The two versions of the struct differ only in the names of their fields.
    pub fn platform_info(self) -> Result<nvmlPlatformInfo_v2_t> {
        match self.platform_info_of_version(2) {
            Err(NvmlError::UnexpectedVariant(VERSION_MISMATCH)) => self.platform_info_of_version(1),
            outcome => outcome,
        }
    }

    fn platform_info_of_version(self, version: u32) -> Result<nvmlPlatformInfo_v2_t> {
        query!(self.nvml, nvmlDeviceGetPlatformInfo(self.handle) -> nvmlPlatformInfo_v2_t,
            with version = version_word::<nvmlPlatformInfo_v2_t>(version))
    }

    /// Bits, with those that the wrapper would drop.
    pub fn supported_event_types(self) -> Result<u64> {
        query!(self.nvml, nvmlDeviceGetSupportedEventTypes(self.handle) -> u64)
    }

    /// Bits, with those that the wrapper would drop.
    pub fn clock_event_reasons(self) -> Result<u64> {
        query!(self.nvml, nvmlDeviceGetCurrentClocksEventReasons(self.handle) -> u64).or_else(
            |_| query!(self.nvml, nvmlDeviceGetCurrentClocksThrottleReasons(self.handle) -> u64),
        )
    }

    pub fn temperature_celsius(self) -> Result<i32> {
        query!(self.nvml, nvmlDeviceGetTemperatureV(self.handle) -> nvmlTemperature_v1_t,
            with version = version_word::<nvmlTemperature_v1_t>(1))
        .map(|reading| reading.temperature)
        .or_else(|_| query!(self.nvml, nvmlDeviceGetTemperature(self.handle, 0) -> i32))
    }

    /// From the newest version of the call that the driver knows.
    pub fn fabric_info(self) -> Result<FabricInfo> {
        let too_new = |outcome: &Result<FabricInfo>| {
            use NvmlError::*;
            matches!(
                outcome,
                Err(FailedToLoadSymbol(_)
                    | FunctionNotFound
                    | InvalidArg
                    | UnexpectedVariant(VERSION_MISMATCH))
            )
        };
        macro_rules! common {
            ($info:ident, $health_mask:expr, $health_summary:expr) => {
                FabricInfo {
                    cluster_uuid: $info.clusterUuid,
                    status: $info.status,
                    clique_id: $info.cliqueId,
                    state: $info.state,
                    health_mask: $health_mask,
                    health_summary: $health_summary,
                }
            };
        }
        let mut outcome =
            query!(self.nvml, nvmlDeviceGetGpuFabricInfoV(self.handle) -> nvmlGpuFabricInfo_v3_t,
            with version = version_word::<nvmlGpuFabricInfo_v3_t>(3))
            .map(|info| common!(info, Some(info.healthMask), info.healthSummary));
        if too_new(&outcome) {
            outcome = query!(self.nvml, nvmlDeviceGetGpuFabricInfoV(self.handle) -> nvmlGpuFabricInfo_v2_t,
                with version = version_word::<nvmlGpuFabricInfo_v2_t>(2))
            .map(|info| common!(info, Some(info.healthMask), 0));
        }
        if too_new(&outcome) {
            outcome =
                query!(self.nvml, nvmlDeviceGetGpuFabricInfo(self.handle) -> nvmlGpuFabricInfo_t)
                    .map(|info| common!(info, None, 0));
        }
        outcome
    }

    /// Reads (field id, scope) pairs in one call. The wrapper cannot give a scope, which is what
    /// selects a link.
    pub fn fields(
        self,
        requests: impl IntoIterator<Item = (u32, u32)>,
    ) -> Result<Vec<Result<u64>>> {
        let request = |(id, scope)| {
            // SAFETY: the struct is plain data, for which all zeros is valid.
            let blank: nvmlFieldValue_t = unsafe { zeroed() };
            // An entry that the driver skips must not read as a successful zero.
            nvmlFieldValue_t {
                fieldId: id,
                scopeId: scope,
                nvmlReturn: nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
                ..blank
            }
        };
        let mut values: Vec<nvmlFieldValue_t> = requests.into_iter().map(request).collect();
        if !values.is_empty() {
            let function = nvml_sym(self.nvml.lib().nvmlDeviceGetFieldValues.as_ref())?;
            // SAFETY: `values` holds as many entries as we say.
            nvml_try(unsafe { function(self.handle, values.len() as i32, values.as_mut_ptr()) })?;
        }
        Ok(values.iter().map(field_value).collect())
    }

    /// One field of each of these links, in one call.
    pub fn field_of_links(self, id: u32, links: &[u32]) -> Result<Vec<Result<u64>>> {
        self.fields(links.iter().map(|link| (id, *link)))
    }

    pub fn field(self, id: u32, scope: u32) -> Result<u64> {
        self.fields([(id, scope)])?
            .pop()
            .unwrap_or(Err(NvmlError::NoData))
    }
}

/// The member that the entry names. Negative values and all ones mean "not available".
fn field_value(entry: &nvmlFieldValue_t) -> Result<u64> {
    nvml_try(entry.nvmlReturn)?;
    // SAFETY: all members of the union are plain numbers, and all eight bytes were zeroed first.
    let value = unsafe {
        match entry.valueType {
            0 => (entry.value.dVal >= 0.0).then_some(entry.value.dVal as u64),
            1 => Some(entry.value.uiVal.into()),
            2 | 3 => Some(entry.value.ullVal).filter(|value| *value != u64::MAX),
            4 => entry.value.sllVal.try_into().ok(),
            5 => entry.value.siVal.try_into().ok(),
            6 => Some(entry.value.usVal.into()),
            _ => None,
        }
    };
    value.ok_or(NvmlError::NotSupported)
}

/// One GPU's events. The wrapper drops the types that are newer than itself.
pub struct EventSet {
    nvml: &'static Nvml,
    set: nvmlEventSet_t,
}

// SAFETY: NVML is thread-safe, and the handle is only an opaque name for the set.
unsafe impl Send for EventSet {}

pub struct Event {
    /// One bit of `nvmlEventType`.
    pub kind: u64,
    pub data: u64,
}

impl EventSet {
    pub fn of(gpu: Gpu, types: u64) -> Result<Self> {
        let nvml = gpu.nvml;
        let register = nvml_sym(nvml.lib().nvmlDeviceRegisterEvents.as_ref())?;
        let events = Self {
            nvml,
            set: query!(nvml, nvmlEventSetCreate() -> nvmlEventSet_t)?,
        };
        // SAFETY: both handles came from this NVML.
        nvml_try(unsafe { register(gpu.handle, types, events.set) })?;
        Ok(events)
    }

    /// The next event. `Timeout` when none came.
    pub fn wait(&self, timeout: Duration) -> Result<Event> {
        let function = nvml_sym(self.nvml.lib().nvmlEventSetWait_v2.as_ref())?;
        // SAFETY: the struct is plain data, for which all zeros is valid.
        let mut event: nvmlEventData_t = unsafe { zeroed() };
        // SAFETY: the set lives as long as we do, and `event` is the type that the header declares.
        nvml_try(unsafe { function(self.set, &mut event, timeout.as_millis() as u32) })?;
        Ok(Event {
            kind: event.eventType,
            data: event.eventData,
        })
    }
}

impl Drop for EventSet {
    fn drop(&mut self) {
        if let Ok(free) = &self.nvml.lib().nvmlEventSetFree {
            // SAFETY: the set came from this NVML, and is not used again.
            unsafe { free(self.set) };
        }
    }
}
