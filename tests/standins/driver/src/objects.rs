//! The objects that a process allocates. A control names only a handle, so each one's GPU is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::out::Out;
use crate::scenario::Scenario;
use crate::{events, machine, status};

const EVENT_CLASS: u32 = 0x79;
const DEVICE_CLASS: u32 = 0x80;
/// A page of readings that the driver shares. Without it, NVML asks through controls.
const SHARED_DATA_CLASS: u32 = 0xde;

/// A GPU's instance number is its slot plus this, so that it is neither its index nor its minor.
const FIRST_INSTANCE: u32 = 2;

struct Objects {
    last_handle: u32,
    /// The slot of each object's GPU, by handle.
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
    machine::bus(slot) << 8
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

/// Allocates the object that RM_ALLOC's argument asks for, and gives the status.
pub fn allocate(argument: Out) -> u32 {
    const PARENT_OFFSET: usize = 4;
    const HANDLE_OFFSET: usize = 8;
    const CLASS_OFFSET: usize = 12;
    const PARAMETERS_OFFSET: usize = 16;
    let class: u32 = argument.get(CLASS_OFFSET);
    let parameters: Out = argument.get(PARAMETERS_OFFSET);

    let mut objects = OBJECTS.lock().unwrap();
    let slot = match class {
        SHARED_DATA_CLASS => return status::NOT_SUPPORTED,
        DEVICE_CLASS => match objects.slot_for_device(parameters.get(0)) {
            Ok(slot) => Some(slot),
            Err(status) => return status,
        },
        _ => objects.slots.get(&argument.get(PARENT_OFFSET)).copied(),
    };
    let handle = objects.choose_handle(argument.get(HANDLE_OFFSET));
    if let Some(slot) = slot {
        objects.slots.insert(handle, slot);
        if class == EVENT_CLASS {
            events::listen(slot, handle, parameters);
        }
    }
    argument.put(HANDLE_OFFSET, handle);
    status::OK
}

impl Objects {
    /// The slot of the GPU with this instance number, or the status that refuses it.
    fn slot_for_device(&self, instance: u32) -> Result<u32, u32> {
        let slot = instance.wrapping_sub(FIRST_INSTANCE);
        if Scenario::current().gpu_in(slot).is_none() {
            return Err(status::BAD_ARGUMENT);
        }
        let file = format!("nvidia{}", machine::minor(slot));
        if !self.registered_files.contains(&file) {
            return Err(status::NO_PERMISSION);
        }
        Ok(slot)
    }

    /// A caller that wants no particular handle asks for zero.
    fn choose_handle(&mut self, wanted: u32) -> u32 {
        self.last_handle += 1;
        if wanted == 0 {
            self.last_handle
        } else {
            wanted
        }
    }
}
