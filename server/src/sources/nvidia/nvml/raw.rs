//! The NVML calls that nvml-wrapper lacks or gets wrong, made safe.
#![allow(unsafe_code)]

use std::mem::zeroed;
use std::time::Duration;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings as sys;

use super::errors::VERSION_MISMATCH;

type Result<T> = std::result::Result<T, NvmlError>;
type PciInfo = sys::nvmlPciInfo_t;
type PlatformInfo = sys::nvmlPlatformInfo_v2_t;

/// The scope of a field that is about the whole GPU. For any other field, the scope is a link.
const WHOLE_GPU: u32 = 0;

/// A handle on a GPU or a MIG slice.
#[derive(Clone, Copy)]
pub struct Gpu {
    nvml: &'static Nvml,
    handle: sys::nvmlDevice_t,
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
    (
        $nvml:expr, $function:ident($($argument:expr),*) -> $output:ty
        $(, with $($field:ident = $value:expr),+)?
    ) => {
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

/// The first field of a versioned struct: its size, with its version in the top byte.
const fn version_word<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}

/// What any of the three versions of the fabric call gives.
pub struct FabricInfo {
    pub cluster_uuid: [u8; 16],
    pub status: u32,
    pub clique_id: u32,
    pub state: u8,
    /// Version 1 lacks this.
    pub health_mask: Option<u32>,
    /// This is zero, which means unknown, before version 3.
    pub health_summary: u8,
}

/// Copies the fields that all three versions of the struct have.
macro_rules! fabric_info_without_health {
    ($info:ident) => {
        FabricInfo {
            cluster_uuid: $info.clusterUuid,
            status: $info.status,
            clique_id: $info.cliqueId,
            state: $info.state,
            health_mask: None,
            health_summary: 0,
        }
    };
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
    pub fn far_end_pci_info(self, link: u32) -> Result<PciInfo> {
        query!(self.nvml, nvmlDeviceGetNvLinkRemotePciInfo_v2(self.handle, link) -> PciInfo)
    }

    pub fn c2c_enabled(self) -> Result<bool> {
        type Mode = sys::nvmlC2cModeInfo_v1_t;
        let mode = query!(self.nvml, nvmlDeviceGetC2cModeInfoV(self.handle) -> Mode)?;
        Ok(mode.isC2cEnabled != 0)
    }

    /// The two versions of the struct differ only in the names of their fields.
    pub fn platform_info(self) -> Result<PlatformInfo> {
        match self.platform_info_of_version(2) {
            Err(NvmlError::UnexpectedVariant(VERSION_MISMATCH)) => self.platform_info_of_version(1),
            outcome => outcome,
        }
    }

    fn platform_info_of_version(self, version: u32) -> Result<PlatformInfo> {
        query!(self.nvml, nvmlDeviceGetPlatformInfo(self.handle) -> PlatformInfo,
            with version = version_word::<PlatformInfo>(version))
    }

    /// A bit mask. The wrapper would drop the bits that are newer than itself.
    pub fn supported_event_types(self) -> Result<u64> {
        query!(self.nvml, nvmlDeviceGetSupportedEventTypes(self.handle) -> u64)
    }

    /// A bit mask. The wrapper would drop the bits that are newer than itself.
    pub fn clock_event_reasons(self) -> Result<u64> {
        let reasons = query!(self.nvml, nvmlDeviceGetCurrentClocksEventReasons(self.handle) -> u64);
        // Older drivers have the same call under another name.
        reasons.or_else(
            |_| query!(self.nvml, nvmlDeviceGetCurrentClocksThrottleReasons(self.handle) -> u64),
        )
    }

    /// Tries the newer call, and then the older.
    pub fn temperature_celsius(self) -> Result<i32> {
        const GPU_SENSOR: u32 = sys::nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU;
        type Reading = sys::nvmlTemperature_v1_t;
        let reading = query!(self.nvml, nvmlDeviceGetTemperatureV(self.handle) -> Reading,
            with version = version_word::<Reading>(1), sensorType = GPU_SENSOR);
        match reading {
            Ok(reading) => Ok(reading.temperature),
            Err(_) => query!(self.nvml, nvmlDeviceGetTemperature(self.handle, GPU_SENSOR) -> i32),
        }
    }

    /// Uses the newest version of the call that the driver knows.
    pub fn fabric_info(self) -> Result<FabricInfo> {
        let mut outcome = self.fabric_info_v3();
        if is_too_new(&outcome) {
            outcome = self.fabric_info_v2();
        }
        if is_too_new(&outcome) {
            outcome = self.fabric_info_v1();
        }
        outcome
    }

    fn fabric_info_v3(self) -> Result<FabricInfo> {
        type Info = sys::nvmlGpuFabricInfo_v3_t;
        let info = query!(self.nvml, nvmlDeviceGetGpuFabricInfoV(self.handle) -> Info,
            with version = version_word::<Info>(3))?;
        Ok(FabricInfo {
            health_mask: Some(info.healthMask),
            health_summary: info.healthSummary,
            ..fabric_info_without_health!(info)
        })
    }

    fn fabric_info_v2(self) -> Result<FabricInfo> {
        type Info = sys::nvmlGpuFabricInfo_v2_t;
        let info = query!(self.nvml, nvmlDeviceGetGpuFabricInfoV(self.handle) -> Info,
            with version = version_word::<Info>(2))?;
        Ok(FabricInfo {
            health_mask: Some(info.healthMask),
            ..fabric_info_without_health!(info)
        })
    }

    fn fabric_info_v1(self) -> Result<FabricInfo> {
        type Info = sys::nvmlGpuFabricInfo_t;
        let info = query!(self.nvml, nvmlDeviceGetGpuFabricInfo(self.handle) -> Info)?;
        Ok(fabric_info_without_health!(info))
    }

    /// One field of the whole GPU.
    pub fn field(self, id: u32) -> Result<u64> {
        let [value] = self.fields([id])?;
        value
    }

    /// Several fields of the whole GPU, in one call.
    pub fn fields<const COUNT: usize>(self, ids: [u32; COUNT]) -> Result<[Result<u64>; COUNT]> {
        let mut entries = ids.map(|id| field_request(id, WHOLE_GPU));
        self.fill_fields(&mut entries)?;
        Ok(entries.each_ref().map(field_value))
    }

    /// One field of one link.
    pub fn field_of_link(self, id: u32, link: u32) -> Result<u64> {
        let mut entries = [field_request(id, link)];
        self.fill_fields(&mut entries)?;
        field_value(&entries[0])
    }

    /// One field of each of these links, in one call.
    pub fn field_of_links(self, id: u32, links: &[u32]) -> Result<Vec<Result<u64>>> {
        Ok(self.fields_of_links([id], links)?.into_flattened())
    }

    /// Several fields of each of these links, in one call.
    pub fn fields_of_links<const COUNT: usize>(
        self,
        ids: [u32; COUNT],
        links: &[u32],
    ) -> Result<Vec<[Result<u64>; COUNT]>> {
        let mut entries: Vec<_> = links
            .iter()
            .map(|link| ids.map(|id| field_request(id, *link)))
            .collect();
        self.fill_fields(entries.as_flattened_mut())?;
        let values = entries.iter().map(|link| link.each_ref().map(field_value));
        Ok(values.collect())
    }

    /// The wrapper cannot give a field a scope, which is what selects a link.
    fn fill_fields(self, entries: &mut [sys::nvmlFieldValue_t]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let function = nvml_sym(self.nvml.lib().nvmlDeviceGetFieldValues.as_ref())?;
        // SAFETY: there are as many entries as we say.
        nvml_try(unsafe { function(self.handle, entries.len() as i32, entries.as_mut_ptr()) })
    }
}

/// Whether a call, or the version of its struct, is newer than the library.
fn is_too_new<T>(outcome: &Result<T>) -> bool {
    matches!(
        outcome,
        Err(NvmlError::FailedToLoadSymbol(_)
            | NvmlError::FunctionNotFound
            | NvmlError::InvalidArg
            | NvmlError::UnexpectedVariant(VERSION_MISMATCH))
    )
}

fn field_request(id: u32, scope: u32) -> sys::nvmlFieldValue_t {
    // SAFETY: the struct is plain data, for which all zeros is valid.
    let blank = unsafe { zeroed() };
    sys::nvmlFieldValue_t {
        fieldId: id,
        scopeId: scope,
        // An entry that the driver skips must not read as a successful zero.
        nvmlReturn: sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
        ..blank
    }
}

/// The member of the union that the entry names. A negative value, or one of 64 bits that is all
/// ones, means that the field is not available.
fn field_value(entry: &sys::nvmlFieldValue_t) -> Result<u64> {
    const DOUBLE: u32 = sys::nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE;
    const U16: u32 = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT;
    const U32: u32 = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
    const U64: u32 = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    const UNSIGNED_LONG: u32 = sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG;
    const I32: u32 = sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT;
    const I64: u32 = sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG;

    nvml_try(entry.nvmlReturn)?;
    let value = &entry.value;
    // SAFETY: all members of the union are plain numbers, and all eight bytes were zeroed first.
    let number = unsafe {
        match entry.valueType {
            DOUBLE if value.dVal >= 0.0 => Some(value.dVal as u64),
            U16 => Some(value.usVal.into()),
            U32 => Some(value.uiVal.into()),
            U64 | UNSIGNED_LONG if value.ullVal != u64::MAX => Some(value.ullVal),
            I32 => value.siVal.try_into().ok(),
            I64 => value.sllVal.try_into().ok(),
            _ => None,
        }
    };
    number.ok_or(NvmlError::NotSupported)
}

/// One GPU's events. The wrapper drops the types that are newer than itself.
pub struct EventSet {
    nvml: &'static Nvml,
    set: sys::nvmlEventSet_t,
}

// SAFETY: NVML is thread-safe, and the handle is only an opaque name for the set.
unsafe impl Send for EventSet {}

pub struct Event {
    /// One bit of `nvmlEventType`.
    pub kind: u64,
    pub data: u64,
}

impl EventSet {
    /// Listens for the events whose bits are set in `types`.
    pub fn of(gpu: Gpu, types: u64) -> Result<Self> {
        let nvml = gpu.nvml;
        let register = nvml_sym(nvml.lib().nvmlDeviceRegisterEvents.as_ref())?;
        let events = Self {
            nvml,
            set: query!(nvml, nvmlEventSetCreate() -> sys::nvmlEventSet_t)?,
        };
        // SAFETY: both handles came from this NVML.
        nvml_try(unsafe { register(gpu.handle, types, events.set) })?;
        Ok(events)
    }

    /// Gives the next event, or the error `Timeout` when none came.
    pub fn wait(&self, timeout: Duration) -> Result<Event> {
        let function = nvml_sym(self.nvml.lib().nvmlEventSetWait_v2.as_ref())?;
        // SAFETY: the struct is plain data, for which all zeros is valid.
        let mut event: sys::nvmlEventData_t = unsafe { zeroed() };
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
