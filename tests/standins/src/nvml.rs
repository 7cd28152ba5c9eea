//! NVML. A handle is the slot plus one, and for a MIG slice also its place plus one, times 256.

use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Out;
use crate::scenario::{self, Gpu, Scenario};

const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const TIMEOUT: u32 = 10;
const GPU_LOST: u32 = 15;
const VERSION_MISMATCH: u32 = 25;
const MIB: u64 = 1 << 20;

struct Call<'a> {
    scenario: &'a Scenario,
    gpu: &'a Gpu,
    slot: u32,
    mig_place: Option<u32>,
}

fn on_gpu(function: &str, handle: usize, answer: impl FnOnce(Call) -> u32) -> u32 {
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
        unsafe { (libc::signal(libc::SIGSEGV, libc::SIG_DFL), libc::raise(libc::SIGSEGV)) };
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
            on_gpu(stringify!($name), handle, |$call| $body)
        })*
    };
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)]
        #[allow(unused_variables)]
        pub extern "C" fn $name($($parameter: $type),*) -> u32 $body)*
    };
}
pub(crate) use functions;

functions! {
    nvmlInit_v2() { Scenario::current().init_status }
    nvmlInitWithFlags(flags: u32) { nvmlInit_v2() }
    nvmlShutdown() { 0 }
    nvmlSystemGetDriverVersion(out: Out, size: u32) { out.text(0, &Scenario::current().driver_version) }
    nvmlDeviceGetCount_v2(out: Out) { out.put(0, Scenario::current().gpus.len() as u32) }
    nvmlDeviceGetHandleByIndex_v2(index: u32, out: Out) {
        let Some(slot) = Scenario::current().slots().nth(index as usize) else { return INVALID_ARGUMENT };
        on_gpu("nvmlDeviceGetHandleByIndex_v2", slot as usize + 1, |_| out.put(0, slot as usize + 1))
    }
    nvmlEventSetCreate(out: Out) { out.put(0, 1usize) }
    nvmlEventSetWait_v2(set: usize, out: Out, timeout_ms: u32) {
        // A real driver does not replay what happened before the process registered.
        static SEEN: LazyLock<Mutex<Vec<(u32, usize)>>> = LazyLock::new(|| Mutex::new(xids().into_iter().map(|(key, _)| key).collect()));
        let mut seen = SEEN.lock().unwrap();
        let Some((key, code)) = xids().into_iter().find(|(key, _)| !seen.contains(key)) else {
            std::thread::sleep(Duration::from_millis(timeout_ms.into()));
            return TIMEOUT;
        };
        seen.push(key);
        out.put(0, key.0 as usize + 1) | out.put(8, 8u64) | out.put(16, code)
    }
}

/// ((slot, position in its list), code).
fn xids() -> Vec<((u32, usize), u64)> {
    let scenario = Scenario::current();
    let of_gpu = |(gpu, slot): (&Gpu, u32)| {
        gpu.xids
            .iter()
            .enumerate()
            .map(|(position, code)| ((slot, position), *code))
            .collect::<Vec<_>>()
    };
    scenario.gpus.iter().zip(scenario.slots()).flat_map(of_gpu).collect()
}

fn milliseconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

fn put_pci_info(out: Out, domain: u32, bus: u32, device: u32) -> u32 {
    out.put(16, [domain, bus, device, 0x2330_10de, 0x16c1_10de])
        | out.text(36, &format!("{domain:08X}:{bus:02X}:{device:02X}.0"))
}

fn put_words(out: Out, count: u32, words: &[u64]) -> u32 {
    (0..count as usize)
        .map(|position| out.put(8 * position, words.get(position).copied().unwrap_or(0)))
        .sum()
}

fn only_if(is_supported: bool, answer: impl FnOnce() -> u32) -> u32 {
    if is_supported { answer() } else { NOT_SUPPORTED }
}

impl Call<'_> {
    fn on_link(&self, link: u32, needs_up: bool, answer: impl FnOnce() -> u32) -> u32 {
        if link >= self.gpu.links {
            INVALID_ARGUMENT
        } else {
            only_if(!needs_up || !self.gpu.down_links.contains(&link), answer)
        }
    }

    /// A field's value type and value.
    fn field(&self, id: u32, link: u32) -> Option<(u32, u64)> {
        let gpu = self.gpu;
        let (is_up, is_blackwell) =
            (link < gpu.links && !gpu.down_links.contains(&link), gpu.architecture >= 10);
        // Each link sends 1,000 KiB a millisecond, and receives half of that.
        let kib = |share: u64| gpu.traffic_offset_kib + milliseconds() * share;
        Some(match id {
            91 if gpu.counts_links => (1, gpu.links.into()),
            165 if link < gpu.links => {
                (1, if gpu.sleeping_links.contains(&link) { 2 } else { is_up.into() })
            }
            164 if is_up => (1, gpu.link_megabytes.into()),
            166 if is_up => (1, gpu.link_version.into()),
            146 if is_up => (1, if gpu.hides_far_ends { 0 } else { 40 + u64::from(link) }),
            138 | 139 if is_up && !is_blackwell => (3, kib(if id == 138 { 1000 } else { 500 })),
            202 | 204 if is_up && is_blackwell => {
                (3, 1024 * kib(if id == 202 { 1000 } else { 500 }))
            }
            161 if is_up && !is_blackwell => (3, gpu.link_replays),
            162 | 163 if is_up && !is_blackwell => (3, 0),
            208 | 215 if is_up && is_blackwell => (3, 0),
            170 if gpu.grace => (1, 5),
            171 if gpu.grace => (1, 1),
            172 if gpu.grace => (1, 44_712),
            82 => (1, 47),
            230 => (1, gpu.recovery[0]),
            145 => (1, gpu.recovery[1]),
            144 => (1, gpu.recovery[2]),
            197 | 198 => (1, (milliseconds() * 2_000_000) & 0xffff_ffff),
            _ => return None,
        })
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
        let mut hex: String = scenario::uuid(call.slot + 16 * call.mig_place.map_or(0, |place| place + 1)).map(|byte| format!("{byte:02x}")).concat();
        [20, 16, 12, 8].into_iter().for_each(|at| hex.insert(at, '-'));
        out.text(0, &format!("{}-{hex}", if call.mig_place.is_some() { "MIG" } else { "GPU" }))
    }
    nvmlDeviceGetName(out: Out, size: u32) { out.text(0, &(call.gpu.name.clone() + call.mig_place.map_or("", |_| " MIG 1g.10gb"))) }
    nvmlDeviceGetIndex(out: Out) { out.put(0, call.scenario.slots().position(|slot| slot == call.slot).unwrap() as u32) }
    nvmlDeviceGetSerial(out: Out, size: u32) { out.text(0, &format!("16500000{:05}", call.slot)) }
    nvmlDeviceGetPciInfo_v3(out: Out) { put_pci_info(out, 0, scenario::bus(call.slot), 0) }
    nvmlDeviceGetMinorNumber(out: Out) { out.put(0, call.slot ^ 3) }
    nvmlDeviceGetModuleId(out: Out) { out.put(0, (call.slot ^ 1) + 1) }
    nvmlDeviceGetArchitecture(out: Out) { out.put(0, call.gpu.architecture) }
    nvmlDeviceGetCudaComputeCapability(major: Out, minor: Out) { major.put(0, call.gpu.compute_capability.0) | minor.put(0, call.gpu.compute_capability.1) }
    nvmlDeviceGetMemoryInfo_v2(out: Out) {
        if out.get::<u32>(0) == 0x0200_0028 { out.put(8, [81_559, 480, 80_055, 1024].map(|mebibytes: u64| mebibytes * MIB)) } else { VERSION_MISMATCH }
    }
    nvmlDeviceGetCpuAffinity(count: u32, out: Out) { put_words(out, count, if call.slot < 4 { &[0xffff_ffff, 0xffff_ffff] } else { &[!0xffff_ffff, !0xffff_ffff] }) }
    nvmlDeviceGetMemoryAffinity(count: u32, out: Out, scope: u32) { put_words(out, count, &[1 << (call.slot / 4)]) }
    nvmlDeviceGetNumaNodeId(out: Out) { only_if(call.gpu.grace, || out.put(0, 2 + 8 * call.slot)) }
    nvmlDeviceGetCurrPcieLinkGeneration(out: Out) { out.put(0, 1u32) }
    nvmlDeviceGetMaxPcieLinkGeneration(out: Out) { out.put(0, 5u32) }
    nvmlDeviceGetCurrPcieLinkWidth(out: Out) { out.put(0, call.gpu.pcie_width) }
    nvmlDeviceGetMaxPcieLinkWidth(out: Out) { out.put(0, 16u32) }
    nvmlDeviceGetTopologyCommonAncestor(other: usize, out: Out) {
        out.put(0, match call.slot ^ (other as u32 - 1) { 1 => 10u32, 2 | 3 => 40, _ => 50 })
    }

    nvmlDeviceGetMigMode(current: Out, pending: Out) { [current, pending].map(|out| out.put(0, u32::from(!call.gpu.mig_places.is_empty())))[0] }
    nvmlDeviceGetMaxMigDeviceCount(out: Out) { out.put(0, 7u32) }
    nvmlDeviceGetMigDeviceHandleByIndex(place: u32, out: Out) {
        if call.gpu.mig_places.contains(&place) { out.put(0, (call.slot + 1 + 256 * (place + 1)) as usize) } else { NOT_FOUND }
    }
    nvmlDeviceGetAttributes_v2(out: Out) { only_if(call.mig_place.is_some(), || out.put(0, [16u32, 1, 1, 0, 1, 0, 1, 1]) | out.put(32, 9984u64)) }
    nvmlDeviceGetGpuInstanceId(out: Out) { call.mig_place.map_or(NOT_SUPPORTED, |place| out.put(0, 7 + place)) }
    nvmlDeviceGetComputeInstanceId(out: Out) { only_if(call.mig_place.is_some(), || out.put(0, 0u32)) }

    nvmlDeviceGetNvLinkState(link: u32, out: Out) { call.on_link(link, false, || out.put(0, u32::from(!call.gpu.down_links.contains(&link)))) }
    nvmlDeviceGetNvLinkVersion(link: u32, out: Out) { call.on_link(link, true, || out.put(0, call.gpu.link_version)) }
    nvmlDeviceGetNvLinkRemoteDeviceType(link: u32, out: Out) { call.on_link(link, true, || out.put(0, if call.gpu.peer.is_some() { 0u32 } else { 2 })) }
    nvmlDeviceGetNvLinkRemotePciInfo_v2(link: u32, out: Out) {
        call.on_link(link, true, || match call.gpu.peer {
            _ if call.gpu.hides_far_ends => put_pci_info(out, u32::MAX, 0xff, 0xff),
            peer => put_pci_info(out, 0, peer.map_or(5 + link % 4, scenario::bus), 0),
        })
    }
    nvmlDeviceGetFieldValues(count: u32, out: Out) {
        let fill = |start: usize| match call.field(out.get(start), out.get(start + 4)) {
            // A 32-bit value leaves the rest of the union as rubbish.
            Some((kind, value)) => out.put(start + 24, [kind, 0]) | out.put(start + 32, if kind == 1 { value | 0xdead << 32 } else { value }),
            None => out.put(start + 28, NOT_SUPPORTED),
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
        if out.get::<u32>(0) != 0x0200_002c { VERSION_MISMATCH } else { only_if(call.gpu.grace, || out.text(20, "1821325190123") | out.put(36, [19u8, 9, 1, 1, 2])) }
    }
    nvmlDeviceGetC2cModeInfoV(out: Out) { only_if(call.gpu.grace, || out.put(0, 1u32)) }

    nvmlDeviceRegisterEvents(kinds: u64, set: usize) { 0 }
    nvmlDeviceGetUtilizationRates(out: Out) { only_if(call.gpu.mig_places.is_empty(), || out.put(0, [73u32, 21])) }
    nvmlDeviceGetPowerUsage(out: Out) { out.put(0, 312_500u32) }
    nvmlDeviceGetEnforcedPowerLimit(out: Out) { out.put(0, 700_000u32) }
    nvmlDeviceGetTotalEnergyConsumption(out: Out) { out.put(0, milliseconds() * 312) }
    nvmlDeviceGetTemperature(sensor: u32, out: Out) { out.put(0, 58u32) }
    nvmlDeviceGetClockInfo(clock: u32, out: Out) { out.put(0, [1755u32, 1980, 2619, 1545][clock as usize]) }
    nvmlDeviceGetCurrentClocksEventReasons(out: Out) { out.put(0, 0x4u64) }
    nvmlDeviceGetTotalEccErrors(kind: u32, span: u32, out: Out) { out.put(0, if kind == 1 { call.gpu.ecc_uncorrected } else { 3 }) }
    nvmlDeviceGetPcieReplayCounter(out: Out) { out.put(0, 2u32) }
}
