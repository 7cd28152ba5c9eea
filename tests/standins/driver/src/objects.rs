//! The objects that a process allocates. A control names only a handle, so each one's GPU is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::scenario::{self, Scenario};
use crate::{Out, events, status};

const EVENT_CLASS: u32 = 0x79;
const DEVICE_CLASS: u32 = 0x80;
/// A page of readings that the driver shares. Without it, NVML asks through controls.
const SHARED_DATA_CLASS: u32 = 0xde;

/// A GPU's instance number is its slot plus this, so that it is neither its index nor its minor.
const FIRST_INSTANCE: u32 = 2;

struct Objects {
    last_handle: u32,
    slots: BTreeMap<u32, u32>,
    /// The names of the GPU files that this process has registered.
    registered_files: BTreeSet<String>,
}

static OBJECTS: Mutex<Objects> = Mutex::new(Objects {
    last_handle: 0xc1d0_0000,
    slots: BTreeMap::new(),
    registered_files: BTreeSet::new(),
});

pub fn gpu_id(slot: u32) -> u32 {
    scenario::bus(slot) << 8
}

pub fn instance(slot: u32) -> u32 {
    slot + FIRST_INSTANCE
}

/// `None` for a client, which belongs to no GPU.
pub fn slot_of(handle: u32) -> Option<u32> {
    OBJECTS.lock().unwrap().slots.get(&handle).copied()
}

pub fn register_gpu_file(file: i32) {
    let path = std::fs::read_link(format!("/proc/self/fd/{file}")).unwrap();
    let name = path.file_name().unwrap().to_string_lossy().into_owned();
    OBJECTS.lock().unwrap().registered_files.insert(name);
}

pub fn allocate(call: Out) -> u32 {
    let [_client, parent, wanted_handle, class] = call.get::<[u32; 4]>(0);
    let parameters: Out = call.get(16);
    let mut objects = OBJECTS.lock().unwrap();
    let mut slot = objects.slots.get(&parent).copied();
    if class == SHARED_DATA_CLASS {
        return status::NOT_SUPPORTED;
    }
    if class == DEVICE_CLASS {
        let asked = parameters.get::<u32>(0).wrapping_sub(FIRST_INSTANCE);
        if Scenario::current().gpu_in(asked).is_none() {
            return status::BAD_ARGUMENT;
        }
        if !objects
            .registered_files
            .contains(&format!("nvidia{}", scenario::minor(asked)))
        {
            return status::NO_PERMISSION;
        }
        slot = Some(asked);
    }
    objects.last_handle += 1;
    let handle = if wanted_handle == 0 {
        objects.last_handle
    } else {
        wanted_handle
    };
    objects.slots.extend(slot.map(|slot| (handle, slot)));
    if let (EVENT_CLASS, Some(slot)) = (class, slot) {
        events::listen(slot, handle, parameters);
    }
    call.put(8, handle)
}
