//! Captured sysfs trees, through a real agent.

use std::process::Command;

use gputopo_proto::v1::*;
use gputopo_tests::{Agent, Machine, run};
use serde_json::json;

use crate::{capture, read_json};

fn unpack(name: &str) -> Machine {
    let machine = Machine::default();
    run(Command::new("tar")
        .arg("xzf")
        .arg(capture(&format!("sysfs/{name}.tar.gz")))
        .arg("-C")
        .arg(machine.path("")))
    .expect(0, "");
    machine
}

/// Every one of these machines was healthy.
fn agent(name: &str) -> Agent {
    let agent = Agent::start(unpack(name), "");
    assert!(
        agent
            .findings()
            .iter()
            .all(|finding| !finding.contains(" fail ")),
        "{:?}",
        agent.findings()
    );
    agent
}

fn compute_units(gpu: &Device) -> ShaderCounts {
    gpu.gpc.as_ref().unwrap().shader_counts.unwrap()
}

#[test]
fn mi210_has_two_hives() {
    let node = agent("kfd/mi210-8gpu-2hives").node();
    let buses = node
        .devices
        .iter()
        .map(|gpu| &gpu.pci_address[5..7])
        .collect::<Vec<_>>();
    assert_eq!(buses, ["03", "26", "43", "63", "83", "a3", "c3", "e3"]);
    for gpu in &node.devices {
        let (hive, numa) = if gpu.index < 4 {
            (12609507387757274807, "0")
        } else {
            (18091350218769748594, "1")
        };
        assert_eq!(
            (
                gpu.amd.as_ref().unwrap().hive_id(),
                gpu.numa_affinity.as_str(),
                gpu.architecture.as_str()
            ),
            (hive, numa, "gfx90a")
        );
        assert_eq!(
            json!(compute_units(gpu)),
            json!({ "xccs": 1, "shaderEngines": 8, "computeUnits": 104, "computeUnitSlots": 112 })
        );
        assert!(
            gpu.links.len() == 3
                && gpu
                    .links
                    .iter()
                    .all(|link| link.far_gpu() / 4 == gpu.index / 4
                        && link.signalling_bytes_per_second() == 50_000_000_000)
        );
    }
}

#[test]
fn mi210_agrees_with_amd_smi() {
    let agent = agent("derived/mi210-mock-sysfs");
    let (node, matrix) = (
        agent.node(),
        agent.ctl("matrix -o json").json()["nodes"][0].take(),
    );
    let (listed, topology) = (
        read_json(capture("sysfs/derived/amd-smi-list.json")),
        read_json(capture("sysfs/derived/amd-smi-topology.json")),
    );
    for (index, gpu) in node.devices.iter().enumerate() {
        let (amd, theirs) = (gpu.amd.as_ref().unwrap(), &listed[index]);
        let ours = json!([
            gpu.pci_address,
            gpu.uuid,
            amd.rocr_ordinal,
            amd.kfd_node,
            format!("renderD{}", gpu.minor())
        ]);
        assert_eq!(
            ours,
            json!(["bdf", "hip_uuid", "hip_id", "node_id", "render"].map(|key| &theirs[key]))
        );
        let kinds: Vec<_> = (0..8)
            .map(
                |peer| match matrix["matrix"][index][peer].as_str().unwrap() {
                    "X" => "SELF",
                    "XGMI1" => "XGMI",
                    _ => "PCIE",
                },
            )
            .collect();
        assert_eq!(
            json!(kinds),
            json!(
                topology[index]["links"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|link| &link["link_type"])
                    .collect::<Vec<_>>()
            )
        );
    }
    // The library gives 32 members, and no address mode.
    let pod = node.devices[0].fabric.clone().unwrap().ualink.unwrap();
    assert_eq!(
        (
            pod.vpod_active_accelerators.len(),
            pod.vpod_id,
            pod.address_mode()
        ),
        (72, Some(7), AddressMode::SourceAliasing)
    );
    assert!(node.devices[1].fabric.is_none());
}

#[test]
fn mi308x_is_eight_gpus_of_four_partitions() {
    let agent = agent("kfd/mi308x-8gpu-cpx");
    let node = agent.node();
    // The last bank is 16 MiB short of 48 GiB.
    let bank_bytes = |part| {
        if part == 3 {
            51_522_830_336
        } else {
            51_539_607_552
        }
    };
    let addresses = [
        "0000:0a", "0000:80", "0000:a4", "0000:c8", "0001:0b", "0001:81", "0001:a5", "0001:c9",
    ];
    assert_eq!(
        node.devices
            .iter()
            .map(|gpu| &gpu.pci_address[..7])
            .collect::<Vec<_>>(),
        addresses
    );
    for gpu in &node.devices {
        let partitions: Vec<_> = gpu
            .partitions
            .iter()
            .map(|part| {
                (
                    part.render_minor(),
                    part.compute_units(),
                    part.memory_bytes(),
                )
            })
            .collect();
        assert_eq!(
            partitions,
            (0..4)
                .map(|part| (128 + 8 * gpu.index + part, 20, bank_bytes(part)))
                .collect::<Vec<_>>()
        );
        assert_eq!(
            (
                gpu.amd.as_ref().unwrap().hive_id(),
                gpu.numa_affinity.clone(),
                gpu.memory_total_bytes
            ),
            (2095653680343411291, (gpu.index / 4).to_string(), None)
        );
    }
    assert_eq!(
        agent.ctl("matrix -o json").json()["nodes"][0]["matrix"][0],
        json!(["X", "XGMI", "XGMI", "XGMI", "XGMI", "XGMI", "XGMI", "XGMI"])
    );
    assert_eq!(
        agent.ctl("place --partitions 6 -o json").json()["nodes"][0]["gpus"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn vega10_with_a_repeated_node_is_one_gpu() {
    let node = agent("kfd/vega10-old-kernel").node();
    let [gpu] = &node.devices[..] else {
        panic!("{node:?}")
    };
    assert_eq!(
        (
            gpu.pci_address.as_str(),
            gpu.memory_total_bytes,
            compute_units(gpu).compute_units,
            gpu.partitions.len()
        ),
        ("0000:19:00.0", Some(17163091968), Some(64), 0)
    );
}

#[test]
fn radeons_are_read_from_drm_alone() {
    for (name, id, temperatures, watts) in [
        ("rx6900xt", 0x73bf, [56, 59, 54], 36),
        ("rx7800xt", 0x747e, [24, 31, 48], 32),
    ] {
        // Once from hwmon, and once from gpu_metrics.
        for keeps_hwmon in [true, false] {
            let machine = unpack(&format!("drm/{name}"));
            if !keeps_hwmon {
                std::fs::remove_dir_all(machine.path(&format!(
                    "sys/class/drm/card{}/device/hwmon",
                    u8::from(name == "rx7800xt")
                )))
                .unwrap();
            }
            let agent = Agent::start(machine, "");
            let readings = agent.readings()[0].take();
            assert_eq!(
                ["gpuCelsius", "hotspotCelsius", "memoryCelsius"]
                    .map(|sensor| readings["temperatures"][sensor].as_f64().unwrap()),
                temperatures.map(f64::from)
            );
            assert_eq!(
                (
                    readings["power"]["drawWatts"].as_f64(),
                    agent.node().devices[0].pci_device_id
                ),
                (Some(watts.into()), Some(id))
            );
        }
    }
    let agent = agent("drm/rx6900xt");
    let (gpu, readings) = (&agent.node().devices[0], agent.readings()[0].take());
    assert_eq!(
        (
            gpu.uuid.as_str(),
            gpu.pci_address.as_str(),
            gpu.memory_total_bytes
        ),
        ("GPU-946d7e1ef9b172dd", "0000:0c:00.0", Some(17163091968))
    );
    assert_eq!(
        (
            &readings["memory"]["usedBytes"],
            &readings["utilization"]["gpuPercent"]
        ),
        (&json!("668274688"), &json!(3))
    );
}

#[test]
fn phoenix_joins_kfd_and_drm_and_invents_nothing() {
    let node = agent("drm/phoenix").node();
    let [gpu] = &node.devices[..] else {
        panic!("{node:?}")
    };
    assert_eq!(
        (
            gpu.pci_address.as_str(),
            gpu.pci_device_id,
            gpu.architecture.as_str(),
            compute_units(gpu).compute_units
        ),
        ("0000:64:00.0", Some(0x15bf), "gfx1103", Some(12))
    );
    assert_eq!(
        (
            gpu.uuid.as_str(),
            gpu.numa_affinity.as_str(),
            gpu.amd.as_ref().unwrap().hive_id
        ),
        ("", "", None)
    );
}

#[test]
fn mi250x_link_counts_are_not_a_full_mesh() {
    let (machine, rows) = (
        Machine::default(),
        std::fs::read_to_string(capture("sysfs/smi/mi250x-xgmi_num_links.txt")).unwrap(),
    );
    for (die, row) in rows.lines().enumerate() {
        let directory = format!("sys/class/drm/card{die}/device");
        machine.write(
            &format!("{directory}/uevent"),
            format!("DRIVER=amdgpu\nPCI_SLOT_NAME=0000:c{die}:00.0\n"),
        );
        machine.write(&format!("{directory}/xgmi_num_links"), row);
        (0..8).for_each(|peer| {
            machine.link(
                &format!("{directory}/xgmi_hive_info/node{}", peer + 1),
                format!("0000:c{peer}:00.0"),
            )
        });
    }
    let agent = Agent::start(machine, "");
    assert_eq!(
        agent.ctl("matrix -o json").json()["nodes"][0]["matrix"][0],
        json!(["X", "XGMI4", "XGMI1", null, null, null, "XGMI2", null])
    );
    assert_eq!(agent.findings(), [""; 0]);
}

#[test]
fn nics_are_read_with_and_without_their_pci_function() {
    let nics = agent("rdma/h100-node-infiniband").node().nics;
    let seen: Vec<_> = nics
        .iter()
        .map(|nic| {
            format!(
                "{} {} {} {:?}",
                nic.name,
                nic.ports[0].link_layer,
                nic.ports[0].bytes_per_second() / 125_000_000,
                nic.ports[0].state()
            )
        })
        .collect();
    let infiniband =
        [0, 1, 4, 5, 6, 7, 8, 9].map(|number| format!("mlx5_{number} InfiniBand 400 Active"));
    assert_eq!(
        seen,
        [&infiniband[..], &["mlx5_bond_0 Ethernet 200 Active".into()]].concat()
    );

    let node = agent("pci/hwloc-4numa-infiniband").node();
    let nic = &node.nics[0];
    assert_eq!(
        (
            nic.name.as_str(),
            nic.pci_address.as_str(),
            nic.numa_node,
            node.host.unwrap().numa_nodes.len()
        ),
        ("qib0", "0000:43:00.0", Some(2), 4)
    );
    assert_eq!(nic.pcie.as_ref().unwrap().root_complex, "0000:40");
}

#[test]
fn gpus_without_a_driver_are_listed_as_unreadable() {
    let node = agent("pci/hwloc-gpu-memory-numa-nodes").node();
    let numa: Vec<_> = node
        .host
        .unwrap()
        .numa_nodes
        .into_iter()
        .map(|numa| format!("{}:{}", numa.id, numa.cpus))
        .collect();
    assert_eq!(
        (node.devices.len(), numa.join(" ")),
        (6, "0:0-87 8:88-175 250: 251: 252: 253: 254: 255:".into())
    );

    let node = agent("pci/ghw-nvidia-p100").node();
    let [gpu] = &node.devices[..] else {
        panic!("{node:?}")
    };
    assert_eq!(
        (
            gpu.pci_address.as_str(),
            gpu.pci_device_id,
            gpu.numa_affinity.as_str(),
            gpu.status()
        ),
        ("0000:06:00.0", Some(0x15f8), "", DeviceStatus::Unreadable)
    );
}

#[test]
fn a_five_digit_domain_is_an_address() {
    assert_eq!(agent("pci/hwloc-pci-domain-32bit").node().devices, []);
    // The machine has no GPU, so one of its devices plays one.
    let machine = unpack("pci/hwloc-pci-domain-32bit");
    machine.write("sys/devices/pci10000:00/10000:00:04.0/class", "0x030200");
    machine.write("sys/devices/pci10000:00/10000:00:04.0/vendor", "0x10de");
    let gpu = &Agent::start(machine, "").node().devices[0];
    assert_eq!(
        (
            gpu.pci_address.as_str(),
            gpu.pcie.as_ref().unwrap().root_complex.as_str()
        ),
        ("10000:00:04.0", "10000:00")
    );
}
