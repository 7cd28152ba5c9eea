//! The machine that the stand-ins play. Every field has a default: that of an HGX H100.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::Deserialize;

macro_rules! with_defaults {
    (pub struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        #[derive(Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

with_defaults! { pub struct Scenario {
    gpus: Vec<Gpu> = Vec::new(),
    /// Under the real NVML it is that library's own.
    driver_version: String = std::env::var("GPUTOPO_STANDIN_VERSION").unwrap_or("580.95.05".into()),
    /// How long each control that locks all GPUs keeps the lock. Only under the real NVML.
    lock_microseconds: u64 = 0,
    /// Whether sysfs has the GPUs, as it has not in a sandbox. Only under the real NVML.
    shows_pci_bus: bool = true,
    /// How long `nvmlInit` takes.
    init_milliseconds: u64 = 0,
    /// What `nvmlInit` returns.
    init_status: u32 = 0,
    /// Every NVML call on a GPU ends the process with a segmentation fault.
    crash: bool = false,
    /// The newest version of the fabric struct that the library knows.
    fabric_version: u32 = 3,
    /// The same for the platform struct.
    platform_version: u32 = 2,
    /// What `cuInit` returns.
    cuda_status: u32 = 0,
    /// The one size of each SM table that the kernel driver accepts.
    sm_order_bytes: usize = 9240,
    sm_mappings_bytes: usize = 1944,
    amdsmi_version: u32 = 27,
    /// The PCI buses of the GPUs that libamd_smi lists.
    amd_buses: Vec<u64> = Vec::new(),
}}

with_defaults! { pub struct Gpu {
    /// Sets its bus, UUID and minor number. By default it is its position.
    slot: Option<u32> = None,
    name: String = "NVIDIA H100 80GB HBM3".into(),
    architecture: u32 = 9,
    compute_capability: (u32, u32) = (9, 0),
    links: u32 = 18,
    /// Whether the field that counts links answers.
    counts_links: bool = true,
    link_version: u32 = 6,
    link_megabytes: u32 = 26_562,
    /// The slot of the GPU that its links lead to, in place of switches.
    peer: Option<u32> = None,
    /// The same for a mesh. Its links are shared evenly among these slots, in order.
    peers: Vec<u32> = Vec::new(),
    /// False while the driver has not trained the links, or has found them wired to nothing.
    links_enabled: bool = true,
    hides_far_ends: bool = false,
    down_links: Vec<u32> = Vec::new(),
    sleeping_links: Vec<u32> = Vec::new(),
    link_replays: u64 = 0,
    /// Added to each link's traffic totals. Lowering it resets them.
    traffic_offset_kib: u64 = 0,
    ecc_corrected: u64 = 3,
    ecc_uncorrected: u64 = 0,
    temperature_celsius: u32 = 58,
    /// NVML's bit mask. The default is the power cap.
    clock_event_reasons: u64 = 0x4,
    gpu_percent: u32 = 73,
    pcie_generation: u32 = 5,
    pcie_width: u32 = 16,
    /// The recovery action that the driver asks for, a failed row remap, and a pending one.
    recovery: [u64; 3] = [0; 3],
    /// State, status, the byte that fills the cluster UUID, clique, health mask, health summary.
    fabric: (u8, u32, u8, u32, u32, u8) = (3, 0, 0, 0, 0x1aa, 1),
    /// Whether it sits in a rack beside a Grace CPU.
    grace: bool = false,
    /// How many of its five links to that CPU work.
    c2c_links_up: u32 = C2C_LINKS,
    /// Which of its seven MIG places hold a slice. With none, MIG is off.
    mig_places: Vec<u32> = Vec::new(),
    /// Each is reported once, when it appears here.
    xids: Vec<u64> = Vec::new(),
    /// The same for NVML's other event types, such as 0x4000.
    events: Vec<u64> = Vec::new(),
    lost: bool = false,
    /// Whether opening its device file fails, as in a container that was given other GPUs.
    denied: bool = false,
    /// A call that finds this set never returns.
    hangs: bool = false,
    /// Functions that answer "unknown error".
    failing: Vec<String> = Vec::new(),
}}

pub const SMS: usize = 132;
/// An H100's device id, and NVIDIA's vendor id.
pub const GPU_PCI_ID: u32 = 0x2330_10de;
pub const C2C_LINKS: u32 = 5;
pub const C2C_LINK_MEGABYTES: u32 = 44_712;

pub struct Memory {
    pub total_mib: u32,
    pub reserved_mib: u32,
    pub used_mib: u32,
}

pub const MEMORY: Memory = Memory {
    total_mib: 81_559,
    reserved_mib: 480,
    used_mib: 1024,
};

/// The GPC of an SM. Of 66 TPCs, GPC 0 has 6, GPCs 1 to 3 have 8, and the rest have 9.
pub fn gpc_of_sm(sm: usize) -> u32 {
    let owners = (0..9).flat_map(|round| {
        (0..8).filter(move |gpc| round < [6, 8, 8, 8, 9, 9, 9, 9][*gpc as usize])
    });
    owners.into_iter().nth(sm / 2).unwrap()
}

pub fn bus(slot: u32) -> u32 {
    0x1a + 0x10 * slot
}

pub fn uuid(slot: u32) -> [u8; 16] {
    std::array::from_fn(|position| {
        if position == 15 {
            slot as u8
        } else {
            0xa0 + position as u8
        }
    })
}

/// The UUID's digits, with their dashes.
pub fn uuid_text(slot: u32) -> String {
    let mut text = uuid(slot).map(|byte| format!("{byte:02x}")).concat();
    [20, 16, 12, 8]
        .into_iter()
        .for_each(|at| text.insert(at, '-'));
    text
}

/// Minor numbers need not follow the bus's order.
pub fn minor(slot: u32) -> u32 {
    slot ^ 3
}

/// A link's number at its far end.
pub fn far_link(link: u32) -> u32 {
    40 + link
}

impl Gpu {
    pub fn has_mig_on(&self) -> bool {
        !self.mig_places.is_empty()
    }

    /// How many links the driver admits to. Under MIG it withdraws them all.
    pub fn enabled_links(&self) -> u32 {
        if self.links_enabled && !self.has_mig_on() {
            self.links
        } else {
            0
        }
    }

    /// The slot of the GPU that a link leads to. `None` for a switch.
    pub fn peer_of(&self, link: u32) -> Option<u32> {
        let share = link as usize * self.peers.len() / self.links.max(1) as usize;
        self.peers.get(share).copied().or(self.peer)
    }

    /// The PCI bus of a link's far end. Switched links go to four switches in turn.
    pub fn far_bus(&self, link: u32) -> u32 {
        self.peer_of(link).map_or(5 + link % 4, bus)
    }
}

pub fn path() -> PathBuf {
    std::env::var_os("GPUTOPO_STANDIN")
        .expect("GPUTOPO_STANDIN must name a scenario")
        .into()
}

impl Scenario {
    pub fn current() -> Arc<Self> {
        type Stamp = (u64, i64, i64);
        static LOADED: Mutex<Option<(Stamp, Arc<Scenario>)>> = Mutex::new(None);
        let stamp = path()
            .metadata()
            .map(|file| (file.ino(), file.mtime(), file.mtime_nsec()))
            .unwrap();
        let mut loaded = LOADED.lock().unwrap();
        loaded.take_if(|(old, _)| *old != stamp);
        let read = || {
            (
                stamp,
                Arc::new(serde_json::from_slice(&std::fs::read(path()).unwrap()).unwrap()),
            )
        };
        loaded.get_or_insert_with(read).1.clone()
    }

    pub fn slots(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.gpus
            .iter()
            .enumerate()
            .map(|(position, gpu)| gpu.slot.unwrap_or(position as u32))
    }

    pub fn gpus_by_slot(&self) -> impl Iterator<Item = (u32, &Gpu)> {
        self.slots().zip(&self.gpus)
    }

    /// Such as 550.
    pub fn driver_branch(&self) -> u32 {
        self.driver_version
            .split('.')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn link_is_up(&self, slot: u32, link: u32) -> bool {
        self.gpu_in(slot)
            .is_some_and(|gpu| link < gpu.enabled_links() && !gpu.down_links.contains(&link))
    }

    pub fn gpu_in(&self, slot: u32) -> Option<&Gpu> {
        self.gpus.get(self.slots().position(|other| other == slot)?)
    }
}
