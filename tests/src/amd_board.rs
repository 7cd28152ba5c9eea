//! A made-up sysfs with AMD GPUs and NICs.

use crate::agent::Machine;

pub const BUSES: [u32; 2] = [0x0c, 0x22];
/// An offset in version 1.8 of `gpu_metrics`.
pub const XGMI_WIDTH_AND_SPEED: usize = 72;

/// Root port, a switch, the GPU's own switch, and the GPU.
fn gpu_path(bus: u32) -> Vec<String> {
    [8, 7, 6, 2, 1, 0]
        .map(|below| format!("0000:{:02x}:00.0", bus - below))
        .into()
}

pub fn directory(bus: u32, depth: usize) -> String {
    format!(
        "sys/devices/pci0000:{:02x}/{}",
        bus - 9,
        gpu_path(bus)[..depth].join("/")
    )
}

pub fn gpu_directory(bus: u32) -> String {
    directory(bus, 6)
}

pub fn write_all(machine: &Machine, directory: &str, files: &[(&str, &str)]) {
    for (name, contents) in files {
        machine.write(&format!("{directory}/{name}"), format!("{contents}\n"));
    }
}

/// Version 1.8, with port 3 in the state given.
pub fn gpu_metrics(port_is_up: bool) -> Vec<u8> {
    let mut table = vec![0xff; 3872];
    let mut put =
        |offset: usize, bytes: &[u8]| table[offset..][..bytes.len()].copy_from_slice(bytes);
    put(2, &[1, 8, 61, 0, 52, 0]);
    put(24, &(5u64 << 16).to_le_bytes());
    put(XGMI_WIDTH_AND_SPEED, &[16, 0, 32, 0]);
    put(136 + 3 * 8, &7u64.to_le_bytes());
    put(200 + 3 * 8, &9u64.to_le_bytes());
    put(264 + 3 * 2, &[port_is_up.into(), 0]);
    table
}

/// An MI300X, with no XGMI link yet.
pub fn add_gpu(machine: &Machine, number: u32, bus: u32) {
    let link = [
        ("current_link_speed", "32.0 GT/s PCIe"),
        ("max_link_speed", "32.0 GT/s PCIe"),
        ("current_link_width", "16"),
        ("max_link_width", "16"),
    ];
    let gpu = gpu_directory(bus);
    let address = format!("0000:{bus:02x}:00.0");
    (1..=6).for_each(|depth| write_all(machine, &directory(bus, depth), &link));
    write_all(
        machine,
        &directory(bus, 4),
        &[("vendor", "0x1022"), ("device", "0x1500")],
    );
    write_all(
        machine,
        &gpu,
        &[
            ("class", "0x120000"),
            ("vendor", "0x1002"),
            ("device", "0x74a1"),
            ("numa_node", "0"),
            ("local_cpulist", "0-15"),
            ("unique_id", &format!("ab{bus:014x}")),
            ("uevent", &format!("DRIVER=amdgpu\nPCI_SLOT_NAME={address}")),
            ("mem_info_vram_total", "206141652992"),
            ("mem_info_vram_used", "4096"),
            ("gpu_busy_percent", "12"),
            ("hwmon/hwmon3/power1_input", "141500000"),
            ("hwmon/hwmon3/freq1_input", "2100000000"),
            ("ras/umc_err_count", "ue: 0\nce: 4\nde: 0"),
        ],
    );
    machine.write(&format!("{gpu}/gpu_metrics"), gpu_metrics(true));
    machine.link(&format!("sys/bus/pci/devices/{address}"), &gpu);
    machine.link(&format!("sys/class/drm/card{number}/device"), &gpu);
    let properties = format!(
        "simd_count 1216\nsimd_per_cu 4\narray_count 32\nsimd_arrays_per_engine 1\ncu_per_simd_array 10\nnum_xcc 8\ngfx_target_version 90402\nlocation_id {}\ndrm_render_minor {}\n",
        bus << 8,
        128 + 8 * number
    );
    machine.write(&kfd_node(0), "simd_count 0\n");
    machine.write(&kfd_node(number + 1), properties);
}

fn kfd_node(node: u32) -> String {
    format!("sys/class/kfd/kfd/topology/nodes/{node}/properties")
}

pub fn edit_kfd_node(machine: &Machine, node: u32, old: &str, new: &str) {
    let properties = std::fs::read_to_string(machine.path(&kfd_node(node))).unwrap();
    machine.write(&kfd_node(node), properties.replace(old, new));
}

/// The directory of a new PCI function on the switch above a GPU.
pub fn add_function_beside(machine: &Machine, gpu_bus: u32, function: u32) -> String {
    let port = format!("{}/0000:{:02x}:01.0", directory(gpu_bus, 2), gpu_bus - 6);
    let path = format!("{port}/0000:{:02x}:00.{function}", gpu_bus - 3);
    write_all(machine, &path, &[("numa_node", "0")]);
    path
}

pub struct Nic<'a> {
    pub name: &'a str,
    pub link_layer: &'a str,
    pub gigabits: u32,
}

impl Nic<'_> {
    pub fn add_beside(&self, machine: &Machine, gpu_bus: u32, function: u32) -> String {
        let device = format!("sys/class/infiniband/{}", self.name);
        let rate = format!("{} Gb/sec (4X NDR)", self.gigabits);
        let port = [
            ("state", "4: ACTIVE"),
            ("rate", &rate),
            ("link_layer", self.link_layer),
        ];
        write_all(machine, &format!("{device}/ports/1"), &port);
        let path = add_function_beside(machine, gpu_bus, function);
        machine.link(&format!("{device}/device"), &path);
        path
    }
}

/// Two MI300X on one XGMI link.
pub fn machine_without_nics() -> Machine {
    let machine = Machine::default();
    for (bus, number) in BUSES.into_iter().zip(0..) {
        add_gpu(&machine, number, bus);
        let gpu = gpu_directory(bus);
        let port_map = format!("{:02}:03 ->  {:02}:03", number + 1, 2 - number);
        write_all(&machine, &gpu, &[("xgmi_port_num", &port_map)]);
        for (peer, member) in BUSES.into_iter().zip(1..) {
            machine.link(
                &format!("{gpu}/xgmi_hive_info/node{member}"),
                gpu_directory(peer),
            );
        }
    }
    machine
}

/// The same, with a NIC beside the first GPU.
pub fn machine() -> Machine {
    let machine = machine_without_nics();
    let nic = Nic {
        name: "mlx5_0",
        link_layer: "InfiniBand",
        gigabits: 400,
    };
    nic.add_beside(&machine, BUSES[0], 0);
    machine
}
