//! libamd_smi. A handle is the GPU's PCI bus. Category c has two instances, each with one counter
//! whose value is the bus, c and the instance as decimal digits.

use crate::Out;
use crate::nvml::functions;
use crate::scenario::Scenario;

const INVALID: u32 = 1;
const NOT_FOUND: u32 = 31;

fn allocate(bytes: usize) -> Out {
    Out(vec![0u64; bytes / 8].leak().as_mut_ptr().cast())
}

fn put_handles(count: Out, list: Out, handles: &[u64]) -> u32 {
    if !list.0.is_null() {
        handles
            .iter()
            .take(count.get::<u32>(0) as usize)
            .enumerate()
            .for_each(|(position, handle)| _ = list.put(8 * position, *handle));
    }
    count.put(0, handles.len() as u32)
}

functions! {
    amdsmi_init(flags: u64) { if flags == 2 { 0 } else { INVALID } }
    amdsmi_get_lib_version(out: Out) { out.put(0, [Scenario::current().amdsmi_version, 1, 0]) }
    amdsmi_get_socket_handles(count: Out, list: Out) { put_handles(count, list, &Scenario::current().amd_buses) }
    amdsmi_get_processor_handles(socket: u64, count: Out, list: Out) { put_handles(count, list, &[socket]) }
    amdsmi_get_gpu_device_bdf(bus: u64, out: Out) { out.put(0, bus << 8) }
    amdsmi_get_gpu_fabric_info(bus: u64, out: Out) { out.put(0, bus << 8) | out.put(8, [u32::MAX; 78]) }
    amdsmi_alloc_fabric_telemetry(bus: u64, mask: u32, out: Out) {
        let telemetry = allocate(56);
        for category in (0..7).filter(|category| mask >> category & 1 == 1) {
            let (dataset, instances) = (allocate(48), allocate(2 * 48));
            for instance in 0..2 {
                instances.text(48 * instance, &format!("port{instance}"));
                instances.put(48 * instance + 32, [instance as u32, 1]);
                instances.put(48 * instance + 40, allocate(16));
            }
            dataset.put(0, category as u32);
            dataset.put(32, 2u32);
            dataset.put(40, instances);
            telemetry.put(8 * category, dataset);
        }
        out.put(0, telemetry)
    }
    amdsmi_get_fabric_telemetry_data(bus: u64, telemetry: Out) {
        for (dataset, category) in telemetry.get::<[Out; 7]>(0).into_iter().zip(0u64..).filter(|(dataset, _)| !dataset.0.is_null()) {
            dataset.put(8, [dataset.get::<u64>(8) + 1, 1_800_000_000, 250_000_000]);
            for instance in 0..2 {
                let items: Out = dataset.get::<Out>(40).get(48 * instance as usize + 40);
                items.put(0, [category << 24 | (instance + 1), 100 * bus + 10 * category + instance]);
            }
        }
        0
    }
}

/// Version 26 returns the name. Version 27 writes it, and returns a status.
#[unsafe(no_mangle)]
pub extern "C" fn amdsmi_fabric_telem_id_to_string(id: u64, out: Out) -> usize {
    let (name, status) = if id == 0x400_0001 {
        (c"NETPORT_TX_TOTAL_BYTES", 0)
    } else {
        (c"UNKNOWN", NOT_FOUND)
    };
    if Scenario::current().amdsmi_version == 26 {
        name.as_ptr() as usize
    } else {
        (out.put(0, name.as_ptr()) | status) as usize
    }
}
