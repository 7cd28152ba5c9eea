//! The machine that the stand-ins play. Every field has a default: that of an HGX H100.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::Deserialize;

use crate::machine;

/// Defines a struct whose fields are each written with their default value.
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
    /// How long each control that locks all GPUs keeps the lock, under the real NVML.
    lock_microseconds: u64 = 0,
    /// Whether sysfs has the GPUs, as it has not in a sandbox. It applies under the real NVML.
    shows_pci_bus: bool = true,
    /// How long `nvmlInit` takes.
    init_milliseconds: u64 = 0,
    /// What `nvmlInit` returns.
    init_status: u32 = 0,
    /// Whether every NVML call on a GPU ends the process with a segmentation fault.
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
    compute_capability: ComputeCapability = ComputeCapability { major: 9, minor: 0 },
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
    ecc_enabled: bool = true,
    /// These two answer only before Ampere.
    retired_pages: u32 = 0,
    pending_pages: u32 = 0,
    /// Of each link from Blackwell on, as NVML packs it. The default means none.
    bit_error_rate: u64 = 0xfff,
    power_limit_watts: u32 = 700,
    temperature_celsius: u32 = 58,
    /// NVML's bit mask. The default is the power cap.
    clock_event_reasons: u64 = 0x4,
    gpu_percent: u32 = 73,
    pcie_generation: u32 = machine::PCIE_GENERATION,
    pcie_width: u32 = machine::PCIE_LANES,
    recovery: Recovery = Recovery::default(),
    fabric: Fabric = Fabric::HEALTHY,
    /// Whether it sits in a rack beside a Grace CPU.
    grace: bool = false,
    /// How many of its five links to that CPU work.
    c2c_links_up: u32 = machine::C2C_LINKS,
    /// Which of its seven MIG places hold a slice. With none, MIG is off.
    mig_places: Vec<u32> = Vec::new(),
    /// Each Xid is reported once, when it appears here.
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

/// A scenario writes it as a list, such as `[9, 0]`.
#[derive(Clone, Copy, Deserialize)]
pub struct ComputeCapability {
    pub major: u32,
    pub minor: u32,
}

/// What the driver says that a GPU needs. A scenario writes it as a list, in this order.
#[derive(Default, Deserialize)]
pub struct Recovery {
    /// NVML's code for the action that the driver asks for.
    pub action: u32,
    pub failed_remaps: u32,
    pub pending_remaps: u32,
}

/// A GPU's registration with the fabric manager, in NVML's codes. A scenario writes it as a list,
/// in this order.
#[derive(Deserialize)]
pub struct Fabric {
    pub state: u8,
    pub status: u32,
    /// The byte that fills the cluster's UUID.
    cluster: u8,
    pub clique: u32,
    pub health_mask: u32,
    pub health_summary: u8,
}

impl Fabric {
    /// The registration is complete and has succeeded, on a board that is in no cluster.
    const HEALTHY: Self = Self {
        state: 3,
        status: 0,
        cluster: 0,
        clique: 0,
        health_mask: 0x1aa,
        health_summary: 1,
    };

    pub fn cluster_uuid(&self) -> [u8; 16] {
        [self.cluster; 16]
    }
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

    pub fn link_is_up(&self, link: u32) -> bool {
        link < self.enabled_links() && !self.down_links.contains(&link)
    }

    /// The slot of the GPU that a link leads to. `None` for a switch.
    pub fn peer_of(&self, link: u32) -> Option<u32> {
        let share = link as usize * self.peers.len() / self.links.max(1) as usize;
        self.peers.get(share).copied().or(self.peer)
    }

    /// The PCI bus of a link's far end.
    pub fn far_bus(&self, link: u32) -> u32 {
        match self.peer_of(link) {
            Some(slot) => machine::bus(slot),
            None => machine::switch_bus(link),
        }
    }

    /// Never returns if the GPU `hangs`.
    pub fn hang_if_told_to(&self) {
        if self.hangs {
            loop {
                std::thread::park();
            }
        }
    }
}

/// The scenario's file.
pub fn path() -> PathBuf {
    std::env::var_os("GPUTOPO_STANDIN")
        .expect("GPUTOPO_STANDIN must name a scenario")
        .into()
}

/// Tells one version of the scenario's file from the next.
#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    modified_at: SystemTime,
}

impl Stamp {
    fn read() -> Self {
        let file = path().metadata().unwrap();
        Self {
            inode: file.ino(),
            modified_at: file.modified().unwrap(),
        }
    }
}

struct Loaded {
    stamp: Stamp,
    scenario: Arc<Scenario>,
}

impl Scenario {
    /// The scenario as its file is now. The file is read again only when it has changed.
    pub fn current() -> Arc<Self> {
        static LOADED: Mutex<Option<Loaded>> = Mutex::new(None);
        let stamp = Stamp::read();
        let mut loaded = LOADED.lock().unwrap();
        if let Some(loaded) = &*loaded
            && loaded.stamp == stamp
        {
            return loaded.scenario.clone();
        }
        let json = std::fs::read(path()).unwrap();
        let scenario = Arc::new(serde_json::from_slice(&json).unwrap());
        loaded.insert(Loaded { stamp, scenario }).scenario.clone()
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

    pub fn gpu_in(&self, slot: u32) -> Option<&Gpu> {
        self.gpus.get(self.slots().position(|other| other == slot)?)
    }

    /// The first number of the driver's version, such as 550.
    pub fn driver_branch(&self) -> u32 {
        let branch = self.driver_version.split('.').next().unwrap();
        branch.parse().unwrap()
    }
}
