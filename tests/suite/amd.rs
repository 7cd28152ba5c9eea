//! The AMD backend and the host's files, on a made-up sysfs.

use gputopo_proto::v1::*;
use gputopo_tests::{Agent, Machine, eventually};
use serde_json::json;

const BUSES: [u32; 2] = [0x0c, 0x22];

/// Root port, a switch, the GPU's own switch, and the GPU.
fn gpu_path(bus: u32) -> Vec<String> {
    [8, 7, 6, 2, 1, 0].map(|below| format!("0000:{:02x}:00.0", bus - below)).into()
}

fn directory(bus: u32, depth: usize) -> String {
    format!("sys/devices/pci0000:{:02x}/{}", bus - 9, gpu_path(bus)[..depth].join("/"))
}

fn write_all(machine: &Machine, directory: &str, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, contents)| {
        machine.write(&format!("{directory}/{name}"), format!("{contents}\n"))
    });
}

/// Version 1.8, with port 3 in the state given.
fn gpu_metrics(port_is_up: bool) -> Vec<u8> {
    let mut table = vec![0xff; 3872];
    let mut put =
        |offset: usize, bytes: &[u8]| table[offset..][..bytes.len()].copy_from_slice(bytes);
    put(2, &[1, 8, 61, 0, 52, 0]);
    put(24, &(5u64 << 16).to_le_bytes());
    put(72, &[16, 0, 32, 0]);
    put(136 + 3 * 8, &7u64.to_le_bytes());
    put(200 + 3 * 8, &9u64.to_le_bytes());
    put(264 + 3 * 2, &[port_is_up.into(), 0]);
    table
}

/// Two MI300X on one XGMI link, with a NIC beside the first.
fn machine() -> Machine {
    let machine = Machine::default();
    machine.write("sys/class/kfd/kfd/topology/nodes/0/properties", "simd_count 0\n");
    let link = [
        ("current_link_speed", "32.0 GT/s PCIe"),
        ("max_link_speed", "32.0 GT/s PCIe"),
        ("current_link_width", "16"),
        ("max_link_width", "16"),
    ];
    for (number, bus) in BUSES.into_iter().enumerate() {
        let (gpu, address) = (directory(bus, 6), format!("0000:{bus:02x}:00.0"));
        (1..=6).for_each(|depth| write_all(&machine, &directory(bus, depth), &link));
        write_all(&machine, &directory(bus, 4), &[("vendor", "0x1022"), ("device", "0x1500")]);
        write_all(
            &machine,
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
                ("xgmi_port_num", &format!("{:02}:03 ->  {:02}:03", number + 1, 2 - number)),
            ],
        );
        machine.write(&format!("{gpu}/gpu_metrics"), gpu_metrics(true));
        machine.link(&format!("sys/bus/pci/devices/{address}"), &gpu);
        machine.link(&format!("sys/class/drm/card{number}/device"), &gpu);
        BUSES.iter().zip(1..).for_each(|(peer, member)| {
            machine.link(&format!("{gpu}/xgmi_hive_info/node{member}"), directory(*peer, 6))
        });
        let properties = format!(
            "simd_count 1216\nsimd_per_cu 4\narray_count 32\nsimd_arrays_per_engine 1\ncu_per_simd_array 10\nnum_xcc 8\ngfx_target_version 90402\nlocation_id {}\ndrm_render_minor {}\n",
            bus << 8,
            128 + 8 * number
        );
        machine.write(
            &format!("sys/class/kfd/kfd/topology/nodes/{}/properties", number + 1),
            properties,
        );
    }
    let nic = format!("{}/0000:06:01.0/0000:09:00.0", directory(BUSES[0], 2));
    write_all(&machine, &nic, &[("numa_node", "0")]);
    write_all(
        &machine,
        "sys/class/infiniband/mlx5_0/ports/1",
        &[("state", "4: ACTIVE"), ("rate", "400 Gb/sec (4X NDR)"), ("link_layer", "InfiniBand")],
    );
    machine.link("sys/class/infiniband/mlx5_0/device", nic);
    machine
}

#[test]
fn gpus_links_and_nics_come_from_sysfs() {
    let agent = Agent::start(machine(), "");
    let gpu = &agent.node().devices[1];
    assert_eq!(
        (gpu.uuid.as_str(), gpu.model.as_str(), gpu.architecture.as_str(), gpu.minor),
        ("GPU-ab00000000000022", "AMD Instinct MI300X", "gfx942", Some(136))
    );
    assert_eq!(
        json!(gpu.gpc),
        json!({ "source": "GPC_SOURCE_KFD", "gpcs": [], "shaderCounts": { "xccs": 8, "shaderEngines": 32, "computeUnits": 304, "computeUnitSlots": 320 } })
    );
    let link = &gpu.links[0];
    assert_eq!(
        (link.index, link.kind(), link.far_gpu, link.signalling_bytes_per_second),
        (3, LinkKind::Xgmi, Some(0), Some(64_000_000_000))
    );
    // The GPU's own switch adds no distance.
    let matrix = agent.ctl("matrix -o json").json()["nodes"][0].take();
    assert_eq!(
        (&matrix["matrix"][0], &matrix["gpuNic"]),
        (&json!(["X", "XGMI1"]), &json!([["PIX"], ["NODE"]]))
    );

    let readings = agent.readings()[0].take();
    assert_eq!(
        readings["power"],
        json!({ "drawWatts": 141.5, "energy": { "millijoules": "5000" } })
    );
    assert_eq!(
        (&readings["temperatures"], &readings["ecc"]["corrected"]),
        (&json!({ "hotspotCelsius": 61.0, "memoryCelsius": 52.0 }), &json!("4"))
    );
    assert_eq!(readings["links"][0]["traffic"], json!({ "txBytes": "9216", "rxBytes": "7168" }));
    agent.ctl("bind --gpu 0").expect(0, "ROCR_VISIBLE_DEVICES=GPU-ab0000000000000c\nNCCL_IB_HCA==mlx5_0:1\nTOPO_CPUS=0-15\nTOPO_NUMA=0\n");
    agent.ctl("check").expect(0, "not checked (reading it takes CAP_SYS_ADMIN): ACS");
}

#[test]
fn faults_in_sysfs_are_found_as_they_happen() {
    let agent = Agent::start(machine(), "");
    let (machine, mut config) = (&agent.machine, vec![0u8; 4096]);
    config[0x100..0x108].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0, 0x1d, 0]);
    machine.write(&format!("{}/config", directory(BUSES[0], 3)), config);
    machine.write(&format!("{}/gpu_metrics", directory(BUSES[1], 6)), gpu_metrics(false));
    machine.write(&format!("{}/current_link_width", directory(BUSES[1], 2)), "4\n");
    machine.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    agent.wait_for_findings(&[
        "n fail nic-down []",
        "n fail xgmi-down [1]",
        "n warn acs-redirect [0]",
        "n warn pcie-width [1]",
    ]);

    machine.write(&format!("{}/config", directory(BUSES[0], 6)), [0xff; 64]);
    eventually("the GPU is lost", || agent.findings().contains(&"n fail gpu-lost [0]".into()));
}

#[test]
fn a_damaged_file_costs_only_its_own_field() {
    let machine = machine();
    write_all(
        &machine,
        &directory(BUSES[0], 6),
        &[
            ("mem_info_vram_total", "lots"),
            ("gpu_metrics", "\0\0\x01\x08"),
            ("ras/umc_err_count", "Query currently inaccessible"),
        ],
    );
    let agent = Agent::start(machine, "");
    agent
        .ctl("devices")
        .expect(0, "mem_info_vram_total: unexpected content \"lots\"")
        .expect(0, "192.0 GiB");
    let readings = agent.readings()[0].take();
    assert_eq!(
        (
            &readings["utilization"]["gpuPercent"],
            readings["problems"].as_array().unwrap().len(),
            &readings["ecc"]
        ),
        (&json!(12), 3, &json!(null))
    );
}

fn pod_machine(amdsmi_version: Option<u32>) -> Machine {
    let machine = machine();
    let members = (0..72).map(|id| id.to_string()).collect::<Vec<_>>().join(" ");
    let [member, unset] = BUSES.map(|bus| format!("{}/ualink", directory(bus, 6)));
    write_all(
        &machine,
        &member,
        &[
            ("link_type", "UALoE"),
            ("accel_id", "0"),
            ("bandwidth", "800000"),
            ("latency", "900"),
            ("ppod_id", "00112233-4455-6677-8899-aabbccddeeff"),
            ("ppod_size", "72"),
            ("vpod_id", "7"),
            ("vpod_size", "72"),
            ("vpod_active_accels", &members),
            ("local_accels", "1 0"),
            ("addr_mode", "source-identification"),
            ("accel_state", "active"),
        ],
    );
    write_all(
        &machine,
        &unset,
        &[
            ("link_type", "UALink"),
            ("accel_id", "4294967295"),
            ("ppod_id", "99999999-9999-9999-9999-999999999999"),
            ("vpod_id", "0"),
            ("vpod_active_accels", ""),
            ("addr_mode", "invalid"),
            ("accel_state", "ready"),
        ],
    );
    machine.write("sys/bus/pci/drivers/ifoe/0000:0c:00.1", "");
    if let Some(version) = amdsmi_version {
        machine.install(&format!("libamd_smi.so.{}", version.min(27)));
        machine.set(&json!({ "amd_buses": BUSES, "amdsmi_version": version }));
    }
    machine
}

#[test]
fn pod_fields_are_complete_and_sentinels_are_absent() {
    let agent = Agent::start(pod_machine(None), "");
    let [member, unset] = [0, 1].map(|gpu| agent.node().devices[gpu].fabric.clone().unwrap());
    let expected = json!({
        "linkType": "UALINK_TYPE_UALOE", "state": "ACCELERATOR_STATE_ACTIVE", "acceleratorId": 0, "bytesPerSecond": "100000000000", "latencyNs": 900,
        "ppodId": "00112233-4455-6677-8899-aabbccddeeff", "ppodSize": 72, "vpodId": 7, "vpodSize": 72, "vpodActiveAccelerators": (0..72).collect::<Vec<_>>(),
        "localAccelerators": [1, 0], "addressMode": "ADDRESS_MODE_SOURCE_IDENTIFICATION", "ifoePciAddress": "0000:0c:00.1",
    });
    assert_eq!(
        (json!(member.ualink), member.domain_id.as_str()),
        (expected, "00112233-4455-6677-8899-aabbccddeeff.7")
    );
    let nothing_known = UalinkFabric {
        link_type: UalinkType::Ualink.into(),
        state: AcceleratorState::Ready.into(),
        ..Default::default()
    };
    assert_eq!((unset.ualink, unset.domain_id.as_str()), (Some(nothing_known), ""));
    agent.ctl("fabric").expect(0, "no libamd_smi.so.27");
}

#[test]
fn fabric_counters_come_from_either_known_library() {
    for version in [26, 27] {
        let sets = Agent::start(pod_machine(Some(version)), "").ctl("fabric -o json").json()["nodes"][0]["devices"][1]["counterSets"].take();
        assert_eq!(
            (sets.as_array().unwrap().len(), &sets[4]["category"], &sets[4]["timeUnixMs"]),
            (7, &json!("FABRIC_COUNTER_CATEGORY_NETPORT"), &json!("1800000000250"))
        );
        assert_eq!(
            sets[4]["instances"][0]["counters"],
            json!([{ "id": "67108865", "name": "NETPORT_TX_TOTAL_BYTES", "value": "3440" }])
        );
        assert_eq!(
            sets[6]["instances"][1],
            json!({ "name": "port1", "logicalIndex": 1, "counters": [{ "id": "100663298", "name": "", "value": "3461" }] })
        );
    }
    Agent::start(pod_machine(Some(28)), "").ctl("fabric").expect(0, "only 26 and 27 are known");
}

#[test]
fn files_that_refuse_to_be_read_change_neither_links_nor_identity() {
    let (machine, gpu) = (machine(), directory(BUSES[1], 6));
    machine.write(&format!("{gpu}/gpu_metrics"), gpu_metrics(false));
    let agent = Agent::start(machine, "");
    agent.machine.write(&format!("{gpu}/gpu_metrics"), [0, 0, 1, 8]);
    agent.machine.write(&format!("{gpu}/unique_id"), "?");
    eventually("the failure is noted", || {
        agent.node().devices[1].problems.iter().any(|problem| problem.detail.contains("unique_id"))
    });
    let gpu = &agent.node().devices[1];
    assert_eq!(
        (gpu.uuid.as_str(), gpu.links[0].state()),
        ("GPU-ab00000000000022", LinkState::Down)
    );
}
