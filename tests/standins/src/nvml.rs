//! NVML. A handle is the slot plus one, and for a MIG slice also its place plus one, times 256.

use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Out;
use crate::scenario::{self, Gpu, Scenario};

pub const INVALID_ARGUMENT: u32 = 2;
pub const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
pub const TIMEOUT: u32 = 10;
const FUNCTION_NOT_FOUND: u32 = 13;
pub const GPU_LOST: u32 = 15;
const VERSION_MISMATCH: u32 = 25;
const MIB: u64 = 1 << 20;

pub struct Call<'a> {
    pub scenario: &'a Scenario,
    pub gpu: &'a Gpu,
    pub slot: u32,
    mig_place: Option<u32>,
}

pub fn on_gpu(function: &str, handle: usize, answer: impl FnOnce(Call) -> u32) -> u32 {
    static LOG: LazyLock<std::fs::File> = LazyLock::new(|| {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(scenario::path().with_extension("calls"))
            .unwrap()
    });
    (&*LOG).write_all(b".").unwrap();
    let (scenario, slot) = (Scenario::current(), (handle as u32 & 0xff).wrapping_sub(1));
    if scenario.crash {
        unsafe {
            (
                libc::signal(libc::SIGSEGV, libc::SIG_DFL),
                libc::raise(libc::SIGSEGV),
            )
        };
    }
    match scenario.gpu_in(slot) {
        Some(gpu) if gpu.hangs => loop {
            std::thread::park();
        },
        Some(gpu) if gpu.failing.iter().any(|name| name == function) => 999,
        Some(gpu) if !gpu.lost => answer(Call {
            scenario: &scenario,
            gpu,
            slot,
            mig_place: (handle as u32 >> 8).checked_sub(1),
        }),
        _ => GPU_LOST,
    }
}

/// Functions whose first parameter is a device.
macro_rules! device_functions {
    ($call:ident; $($name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub extern "C" fn $name(handle: usize, $($parameter: $type),*) -> u32 {
            $crate::nvml::on_gpu(stringify!($name), handle, |$call| $body)
        })*
    };
}
pub(crate) use device_functions;

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub extern "C" fn $name($($parameter: $type),*) -> u32 $body)*
    };
}
pub(crate) use functions;

functions! {
    nvmlInit_v2() {
        let scenario = Scenario::current();
        std::thread::sleep(Duration::from_millis(scenario.init_milliseconds));
        scenario.init_status
    }
    nvmlInitWithFlags(flags: u32) { nvmlInit_v2() }
    nvmlShutdown() { 0 }
    nvmlSystemGetDriverVersion(out: Out, size: u32) { out.text(0, &Scenario::current().driver_version) }
    nvmlDeviceGetCount_v2(out: Out) { out.put(0, listed_slots(&Scenario::current()).count() as u32) }
    nvmlDeviceGetHandleByIndex_v2(index: u32, out: Out) {
        let Some(slot) = listed_slots(&Scenario::current()).nth(index as usize) else { return INVALID_ARGUMENT };
        on_gpu("nvmlDeviceGetHandleByIndex_v2", slot as usize + 1, |_| out.put(0, slot as usize + 1))
    }
}

/// NVML leaves out the GPUs that it may not open.
fn listed_slots(scenario: &Scenario) -> impl Iterator<Item = u32> {
    scenario
        .gpus_by_slot()
        .filter(|(_, gpu)| !gpu.denied)
        .map(|(slot, _)| slot)
}

pub fn milliseconds() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as u64
}

pub fn put_pci_info(out: Out, domain: u32, bus: u32, device: u32) -> u32 {
    out.put(16, [domain, bus, device, scenario::GPU_PCI_ID, 0x16c1_10de])
        | out.text(36, &format!("{domain:08X}:{bus:02X}:{device:02X}.0"))
}

fn put_words(out: Out, count: u32, words: &[u64]) -> u32 {
    (0..count as usize)
        .map(|position| out.put(8 * position, words.get(position).copied().unwrap_or(0)))
        .sum()
}

fn only_if(is_supported: bool, answer: impl FnOnce() -> u32) -> u32 {
    if is_supported {
        answer()
    } else {
        NOT_SUPPORTED
    }
}

pub enum FieldValue {
    Narrow(u32),
    Wide(u64),
}

impl Call<'_> {
    fn field(&self, id: u32, scope: u32) -> Result<FieldValue, u32> {
        use FieldValue::Narrow;
        let gpu = self.gpu;
        let branch = self.scenario.driver_branch();
        match id {
            82 => Ok(Narrow(47)),
            144 => Ok(Narrow(gpu.recovery[2] as u32)),
            145 => Ok(Narrow(gpu.recovery[1] as u32)),
            // The count is of the C2C links that work, and each below it reads as up.
            170 if gpu.grace => Ok(Narrow(gpu.c2c_links_up)),
            171 if gpu.grace && scope < gpu.c2c_links_up => Ok(Narrow(1)),
            172 if gpu.grace && scope < gpu.c2c_links_up => {
                Ok(Narrow(scenario::C2C_LINK_MEGABYTES))
            }
            197 | 198 if branch >= 555 => Ok(Narrow((milliseconds() * 2_000_000) as u32)),
            230 if branch >= 570 => Ok(Narrow(gpu.recovery[0] as u32)),
            // A library refuses the fields that are newer than itself.
            197 | 198 | 230 => Err(INVALID_ARGUMENT),
            _ => self.link_field(id, scope),
        }
    }

    fn put_fabric(&self, out: Out, start: usize) -> u32 {
        let (state, status, cluster, clique, ..) = self.gpu.fabric;
        out.put(start, [cluster; 16])
            | out.put(start + 16, [status, clique])
            | out.put(start + 24, state)
    }
}

device_functions! { call;
    nvmlDeviceGetUUID(out: Out, size: u32) {
        let hex = scenario::uuid_text(call.slot + 16 * call.mig_place.map_or(0, |place| place + 1));
        out.text(0, &format!("{}-{hex}", if call.mig_place.is_some() { "MIG" } else { "GPU" }))
    }
    nvmlDeviceGetName(out: Out, size: u32) { out.text(0, &(call.gpu.name.clone() + call.mig_place.map_or("", |_| " MIG 1g.10gb"))) }
    nvmlDeviceGetIndex(out: Out) { out.put(0, listed_slots(call.scenario).position(|slot| slot == call.slot).unwrap() as u32) }
    nvmlDeviceGetSerial(out: Out, size: u32) { out.text(0, &format!("16500000{:05}", call.slot)) }
    nvmlDeviceGetPciInfo_v3(out: Out) { put_pci_info(out, 0, scenario::bus(call.slot), 0) }
    nvmlDeviceGetMinorNumber(out: Out) { out.put(0, scenario::minor(call.slot)) }
    nvmlDeviceGetModuleId(out: Out) { out.put(0, (call.slot ^ 1) + 1) }
    nvmlDeviceGetArchitecture(out: Out) { out.put(0, call.gpu.architecture) }
    nvmlDeviceGetCudaComputeCapability(major: Out, minor: Out) { major.put(0, call.gpu.compute_capability.0) | minor.put(0, call.gpu.compute_capability.1) }
    nvmlDeviceGetMemoryInfo_v2(out: Out) {
        let scenario::Memory { total_mib, reserved_mib, used_mib } = scenario::MEMORY;
        let figures = [total_mib, reserved_mib, total_mib - reserved_mib - used_mib, used_mib];
        if out.get::<u32>(0) == 0x0200_0028 { out.put(8, figures.map(|mebibytes| u64::from(mebibytes) * MIB)) } else { VERSION_MISMATCH }
    }
    nvmlDeviceGetCpuAffinity(count: u32, out: Out) { put_words(out, count, if call.slot < 4 { &[0xffff_ffff, 0xffff_ffff] } else { &[!0xffff_ffff, !0xffff_ffff] }) }
    nvmlDeviceGetMemoryAffinity(count: u32, out: Out, scope: u32) { put_words(out, count, &[1 << (call.slot / 4)]) }
    nvmlDeviceGetNumaNodeId(out: Out) { only_if(call.gpu.grace, || out.put(0, 2 + 8 * call.slot)) }
    nvmlDeviceGetCurrPcieLinkGeneration(out: Out) { out.put(0, call.gpu.pcie_generation) }
    nvmlDeviceGetMaxPcieLinkGeneration(out: Out) { out.put(0, 5u32) }
    nvmlDeviceGetCurrPcieLinkWidth(out: Out) { out.put(0, call.gpu.pcie_width) }
    nvmlDeviceGetMaxPcieLinkWidth(out: Out) { out.put(0, 16u32) }
    nvmlDeviceGetTopologyCommonAncestor(other: usize, out: Out) {
        out.put(0, match call.slot ^ (other as u32 - 1) { 1 => 10u32, 2 | 3 => 40, _ => 50 })
    }

    nvmlDeviceGetMigMode(current: Out, pending: Out) { [current, pending].map(|out| out.put(0, u32::from(call.gpu.has_mig_on())))[0] }
    nvmlDeviceGetMaxMigDeviceCount(out: Out) { out.put(0, 7u32) }
    nvmlDeviceGetMigDeviceHandleByIndex(place: u32, out: Out) {
        if call.gpu.mig_places.contains(&place) { out.put(0, (call.slot + 1 + 256 * (place + 1)) as usize) } else { NOT_FOUND }
    }
    nvmlDeviceGetAttributes_v2(out: Out) { only_if(call.mig_place.is_some(), || out.put(0, [16u32, 1, 1, 0, 1, 0, 1, 1]) | out.put(32, 9984u64)) }
    nvmlDeviceGetGpuInstanceId(out: Out) { call.mig_place.map_or(NOT_SUPPORTED, |place| out.put(0, 7 + place)) }
    nvmlDeviceGetComputeInstanceId(out: Out) { only_if(call.mig_place.is_some(), || out.put(0, 0u32)) }

    nvmlDeviceGetFieldValues(count: u32, out: Out) {
        let fill = |start: usize| match call.field(out.get(start), out.get(start + 4)) {
            // A 32-bit value leaves the rest of the union as rubbish.
            Ok(FieldValue::Narrow(value)) => out.put(start + 24, [1, 0, value, 0xdead]),
            Ok(FieldValue::Wide(value)) => out.put(start + 24, [3u32, 0]) | out.put(start + 32, value),
            Err(status) => out.put(start + 28, status),
        };
        (0..count as usize).map(|entry| fill(40 * entry)).sum()
    }

    nvmlDeviceGetGpuFabricInfo(out: Out) { call.put_fabric(out, 0) }
    nvmlDeviceGetGpuFabricInfoV(out: Out) {
        match (out.get::<u32>(0), call.scenario.fabric_version) {
            (0x0300_0028, 3..) => call.put_fabric(out, 4) | out.put(32, call.gpu.fabric.4) | out.put(36, call.gpu.fabric.5),
            (0x0200_0024, 2..) => call.put_fabric(out, 4) | out.put(32, call.gpu.fabric.4),
            _ => VERSION_MISMATCH,
        }
    }
    nvmlDeviceGetPlatformInfo(out: Out) {
        if out.get::<u32>(0) != call.scenario.platform_version << 24 | 0x2c { VERSION_MISMATCH } else { only_if(call.gpu.grace, || out.text(20, "1821325190123") | out.put(36, [19u8, 9, 1, 1, 2])) }
    }
    nvmlDeviceGetC2cModeInfoV(out: Out) { if call.scenario.driver_branch() < 550 { FUNCTION_NOT_FOUND } else { out.put(0, u32::from(call.gpu.grace)) } }

    nvmlDeviceGetUtilizationRates(out: Out) { only_if(!call.gpu.has_mig_on(), || out.put(0, [call.gpu.gpu_percent, 21])) }
    nvmlDeviceGetPowerUsage(out: Out) { out.put(0, 312_500u32) }
    nvmlDeviceGetEnforcedPowerLimit(out: Out) { out.put(0, 700_000u32) }
    nvmlDeviceGetTotalEnergyConsumption(out: Out) { out.put(0, milliseconds() * 312) }
    nvmlDeviceGetTemperature(sensor: u32, out: Out) { out.put(0, call.gpu.temperature_celsius) }
    nvmlDeviceGetClockInfo(clock: u32, out: Out) { out.put(0, [1755u32, 1980, 2619, 1545][clock as usize]) }
    nvmlDeviceGetCurrentClocksEventReasons(out: Out) { out.put(0, call.gpu.clock_event_reasons) }
    nvmlDeviceGetTotalEccErrors(kind: u32, span: u32, out: Out) { out.put(0, if kind == 1 { call.gpu.ecc_uncorrected } else { call.gpu.ecc_corrected }) }
    nvmlDeviceGetPcieReplayCounter(out: Out) { out.put(0, 2u32) }
}
