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
    driver_version: String = "580.95.05".into(),
    /// What `nvmlInit` returns.
    init_status: u32 = 0,
    /// Every NVML call on a GPU ends the process with a segmentation fault.
    crash: bool = false,
    /// The newest version of the fabric struct that the library knows.
    fabric_version: u32 = 3,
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
    hides_far_ends: bool = false,
    down_links: Vec<u32> = Vec::new(),
    sleeping_links: Vec<u32> = Vec::new(),
    link_replays: u64 = 0,
    /// Added to each link's traffic totals. Lowering it resets them.
    traffic_offset_kib: u64 = 0,
    ecc_uncorrected: u64 = 0,
    pcie_width: u32 = 16,
    /// The recovery action that the driver asks for, a failed row remap, and a pending one.
    recovery: [u64; 3] = [0; 3],
    /// State, status, the byte that fills the cluster UUID, clique, health mask, health summary.
    fabric: (u8, u32, u8, u32, u32, u8) = (3, 0, 0, 0, 0x1aa, 1),
    /// Whether it sits in a rack beside a Grace CPU.
    grace: bool = false,
    /// Which of its seven MIG places hold a slice. With none, MIG is off.
    mig_places: Vec<u32> = Vec::new(),
    /// Each is reported once, when it appears here.
    xids: Vec<u64> = Vec::new(),
    lost: bool = false,
    /// A call that finds this set never returns.
    hangs: bool = false,
    /// Functions that answer "unknown error".
    failing: Vec<String> = Vec::new(),
}}

pub const SMS: usize = 132;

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
    std::array::from_fn(|position| if position == 15 { slot as u8 } else { 0xa0 + position as u8 })
}

pub fn path() -> PathBuf {
    std::env::var_os("GPUTOPO_STANDIN").expect("GPUTOPO_STANDIN must name a scenario").into()
}

impl Scenario {
    pub fn current() -> Arc<Self> {
        type Stamp = (u64, i64, i64);
        static LOADED: Mutex<Option<(Stamp, Arc<Scenario>)>> = Mutex::new(None);
        let stamp =
            path().metadata().map(|file| (file.ino(), file.mtime(), file.mtime_nsec())).unwrap();
        let mut loaded = LOADED.lock().unwrap();
        loaded.take_if(|(old, _)| *old != stamp);
        let read =
            || (stamp, Arc::new(serde_json::from_slice(&std::fs::read(path()).unwrap()).unwrap()));
        loaded.get_or_insert_with(read).1.clone()
    }

    pub fn slots(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.gpus.iter().enumerate().map(|(position, gpu)| gpu.slot.unwrap_or(position as u32))
    }

    pub fn gpu_in(&self, slot: u32) -> Option<&Gpu> {
        self.gpus.get(self.slots().position(|other| other == slot)?)
    }
}
