//! AMD's fabric counters, which only libamd_smi can read.

mod raw;

use std::collections::HashMap;
use std::time::Duration;

use gputopo_proto::v1::{
    Aspect, Cause, Device, FabricCounter, FabricCounterCategory, FabricCounterInstance,
    FabricCounterSet, Problem,
};
use gputopo_shared::ids::pci_address::PciAddress;

use crate::sources::bytes::c_text;
use crate::sources::notes::problem;
use crate::sources::opened::{Opened, paced_reader};
use crate::sources::protocol::{Addition, Report};
use raw::{Dataset, Handle, Instance, Smi, Storage};

/// It is a little under a second, so that polls which come once a second are never too early.
const READ_INTERVAL: Duration = Duration::from_millis(900);

const MILLISECONDS_PER_SECOND: i64 = 1000;
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;

/// The library's status does not say that a device file was refused, so every failure hints at it.
const ACCESS_HINT: &str = "; the counters need read and write access to /dev/cbl-cfg-ifoe.cfg.*";

pub fn open(gpus: Vec<Device>) -> Result<Opened, Problem> {
    let smi = Smi::open()?;
    let detail = smi.description();
    let mut counters = CounterReader {
        gpus: list_gpus(&smi)?,
        smi,
        names: CounterNames::default(),
    };
    // One reader serves all GPUs, because the library does not promise to be thread-safe.
    let reader = paced_reader(READ_INTERVAL, move || Report {
        additions: gpus.iter().map(|gpu| counters.read(gpu)).collect(),
        ..Report::default()
    });
    Ok(Opened::new(detail, vec![reader]))
}

/// A GPU that the library lists.
struct ListedGpu {
    handle: Handle,
    storage: Storage,
}

fn list_gpus(smi: &Smi) -> Result<HashMap<PciAddress, ListedGpu>, Problem> {
    let mut gpus = HashMap::new();
    for socket in smi.sockets()? {
        for handle in smi.processors(socket).unwrap_or_default() {
            if let Some(address) = smi.pci_address(handle) {
                // A partitioned GPU comes once for each partition. The first stands for it.
                gpus.entry(address).or_insert(ListedGpu {
                    handle,
                    storage: Storage::UNALLOCATED,
                });
            }
        }
    }
    Ok(gpus)
}

struct CounterReader {
    smi: Smi,
    gpus: HashMap<PciAddress, ListedGpu>,
    names: CounterNames,
}

impl CounterReader {
    fn read(&mut self, gpu: &Device) -> Addition {
        let mut addition = Addition::about(gpu);
        let address = gpu.pci_address.parse().ok();
        let Some(listed) = address.and_then(|address| self.gpus.get_mut(&address)) else {
            let detail = "libamd_smi lists no GPU at this address";
            addition.problems = vec![problem(Aspect::Fabric, Cause::NotFound, detail)];
            return addition;
        };
        addition.fabric_version = self.smi.fabric_version(listed.handle);
        match self.smi.read_counters(listed.handle, &mut listed.storage) {
            Ok(()) => {
                addition.counter_sets = counter_sets(&listed.storage, &self.smi, &mut self.names);
            }
            Err(mut problem) => {
                problem.detail += ACCESS_HINT;
                addition.problems = vec![problem];
            }
        }
        addition
    }
}

fn counter_sets(storage: &Storage, smi: &Smi, names: &mut CounterNames) -> Vec<FabricCounterSet> {
    // Our categories are numbered in the library's order.
    let categories = FabricCounterCategory::Ualoe as i32..;
    let mut sets = Vec::new();
    for (dataset, category) in storage.datasets().into_iter().zip(categories) {
        let Some(dataset) = dataset else { continue };
        let instances = dataset.instances().iter();
        sets.push(FabricCounterSet {
            category,
            generation: dataset.generation,
            time_unix_ms: time_unix_ms(dataset),
            instances: instances
                .map(|instance| counter_instance(instance, smi, names))
                .collect(),
        });
    }
    sets
}

fn time_unix_ms(dataset: &Dataset) -> Option<u64> {
    let milliseconds = dataset
        .seconds
        .saturating_mul(MILLISECONDS_PER_SECOND)
        .saturating_add(dataset.nanoseconds / NANOSECONDS_PER_MILLISECOND);
    (milliseconds > 0).then_some(milliseconds as u64)
}

fn counter_instance(
    instance: &Instance,
    smi: &Smi,
    names: &mut CounterNames,
) -> FabricCounterInstance {
    let counters = instance.items().iter().map(|item| FabricCounter {
        id: item.id,
        name: names.of(item.id, smi),
        value: item.value,
    });
    FabricCounterInstance {
        name: c_text(&instance.name),
        logical_index: instance.logical_index,
        counters: counters.collect(),
    }
}

/// The names that the library has given so far, by counter id.
#[derive(Default)]
struct CounterNames(HashMap<u64, String>);

impl CounterNames {
    /// The name is empty for a counter that the library does not know.
    fn of(&mut self, id: u64, smi: &Smi) -> String {
        self.0
            .entry(id)
            .or_insert_with(|| smi.counter_name(id).unwrap_or_default())
            .clone()
    }
}
