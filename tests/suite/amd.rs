//! The AMD backend, on a made-up sysfs.

use gputopo_proto::v1::*;
use gputopo_tests::{Agent, Machine, eventually, h100s};
use serde_json::json;

use gputopo_tests::amd_board::*;

#[test]
fn gpus_links_and_nics_come_from_sysfs() {
    let agent = Agent::start(machine(), "");
    let gpu = &agent.node().devices[1];
    assert_eq!(
        (
            gpu.uuid.as_str(),
            gpu.model.as_str(),
            gpu.architecture.as_str(),
            gpu.minor
        ),
        (
            "GPU-ab00000000000022",
            "AMD Instinct MI300X",
            "gfx942",
            Some(136)
        )
    );
    assert_eq!(
        json!(gpu.gpc),
        json!({ "source": "GPC_SOURCE_KFD", "gpcs": [], "shaderCounts": { "xccs": 8, "shaderEngines": 32, "computeUnits": 304, "computeUnitSlots": 320 } })
    );
    let link = &gpu.links[0];
    assert_eq!(
        (
            link.index,
            link.kind(),
            link.far_gpu,
            link.signalling_bytes_per_second
        ),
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
        (
            &json!({ "hotspotCelsius": 61.0, "memoryCelsius": 52.0 }),
            &json!("4")
        )
    );
    assert_eq!(
        readings["links"][0]["traffic"],
        json!({ "txBytes": "9216", "rxBytes": "7168" })
    );
    agent.ctl("bind --gpu 0").expect(0, "ROCR_VISIBLE_DEVICES=GPU-ab0000000000000c\nNCCL_IB_HCA==mlx5_0:1\nTOPO_CPUS=0-15\nTOPO_NUMA=0\n");
    agent
        .ctl("check")
        .expect(0, "not checked (reading it takes CAP_SYS_ADMIN): ACS");
}

#[test]
fn faults_in_sysfs_are_found_as_they_happen() {
    let agent = Agent::start(machine(), "");
    let (machine, mut config) = (&agent.machine, vec![0u8; 4096]);
    config[0x100..0x108].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0, 0x1d, 0]);
    machine.write(&format!("{}/config", directory(BUSES[0], 3)), config);
    machine.write(
        &format!("{}/gpu_metrics", directory(BUSES[1], 6)),
        gpu_metrics(false),
    );
    machine.write(
        &format!("{}/current_link_width", directory(BUSES[1], 2)),
        "4\n",
    );
    machine.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    agent.wait_for_findings(&[
        "n fail nic-down [0,1]",
        "n fail xgmi-down [1]",
        "n warn acs-redirect [0]",
        "n warn pcie-width [1]",
    ]);

    machine.write(&format!("{}/config", directory(BUSES[0], 6)), [0xff; 64]);
    eventually("the GPU is lost", || {
        agent.findings().contains(&"n fail gpu-lost [0]".into())
    });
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

#[test]
fn files_that_refuse_to_be_read_change_neither_links_nor_identity() {
    let (machine, gpu) = (machine(), directory(BUSES[1], 6));
    machine.write(&format!("{gpu}/gpu_metrics"), gpu_metrics(false));
    let agent = Agent::start(machine, "");
    agent
        .machine
        .write(&format!("{gpu}/gpu_metrics"), [0, 0, 1, 8]);
    agent.machine.write(&format!("{gpu}/unique_id"), "?");
    eventually("the failure is noted", || {
        agent.node().devices[1]
            .problems
            .iter()
            .any(|problem| problem.detail.contains("unique_id"))
    });
    let gpu = &agent.node().devices[1];
    assert_eq!(
        (gpu.uuid.as_str(), gpu.links[0].state()),
        ("GPU-ab00000000000022", LinkState::Down)
    );
}

#[test]
fn ecc_errors_are_found_under_either_name_and_from_before_the_start() {
    let (machine, [old_driver, new_driver]) = (machine(), BUSES.map(gpu_directory));
    machine.write(
        &format!("{old_driver}/ras/umc_err_count"),
        "ue: 12\nce: 0\n",
    );
    machine.remove(&format!("{new_driver}/ras/umc_err_count"));
    machine.write(
        &format!("{new_driver}/ras/aca_umc"),
        "ue: 0\nce: 0\nde: 0\n",
    );
    let agent = Agent::start(machine, "");
    assert_eq!(agent.findings(), ["n fail ecc-errors [0]"]);
    agent.machine.write(
        &format!("{new_driver}/ras/aca_umc"),
        "ue: 5\nce: 0\nde: 0\n",
    );
    agent.wait_for_findings(&["n fail ecc-errors [0]", "n fail ecc-errors [1]"]);
    eventually("it is in the readings", || {
        agent.readings()[1]["ecc"]["uncorrected"] == "5"
    });
}

#[test]
fn ecc_that_cannot_be_read_is_called_unchecked() {
    let machine = machine();
    machine.remove(&format!("{}/ras", gpu_directory(BUSES[0])));
    Agent::start(machine, "")
        .ctl("check")
        .expect(0, "(the driver gives no counts): ECC");
}

#[test]
fn a_gpu_whose_driver_refuses_readings_is_not_handed_out() {
    let mut agent = Agent::start(machine(), "");
    let table = format!("{}/gpu_metrics", gpu_directory(BUSES[1]));
    agent.machine.make_unreadable(&table);
    agent.wait_for_findings(&["n unknown stale []"]);
    agent
        .ctl("check")
        .expect(3, "gpu1: the driver refuses readings");
    agent.ctl("place --gpus 2").expect(3, "no placement");
    agent.restart();
    assert_eq!(agent.findings(), ["n unknown gpu-unreadable [1]"]);

    agent.machine.write(&table, gpu_metrics(true));
    agent.wait_for_findings(&[]);
}

#[test]
fn a_gpu_that_kfd_has_dropped_is_lost() {
    let agent = Agent::start(machine(), "");
    agent.machine.remove("sys/class/kfd/kfd/topology/nodes/2");
    agent.wait_for_findings(&["n fail gpu-lost [1]"]);
    agent.ctl("check").expect(1, "no job can see it");
}

#[test]
fn a_suspended_gpu_is_left_asleep_and_stays_healthy() {
    let (machine, gpu) = (machine(), gpu_directory(BUSES[1]));
    machine.write(&format!("{gpu}/power/runtime_status"), "suspended\n");
    // To read either would wake the GPU, and here would make it look broken.
    machine.make_unreadable(&format!("{gpu}/gpu_metrics"));
    machine.write(&format!("{gpu}/config"), [0xff; 64]);
    let agent = Agent::start(machine, "");
    assert_eq!(agent.findings(), [""; 0]);
    let readings = agent.readings();
    assert!(readings[1]["power"].is_null(), "{readings}");
    assert!(
        readings[1]["problems"].to_string().contains("suspended"),
        "{readings}"
    );
}

#[test]
fn a_guest_whose_driver_calls_every_port_down_has_its_links() {
    let machine = machine();
    for gpu in BUSES.map(gpu_directory) {
        machine.write(&format!("{gpu}/device"), "0x74b5\n");
        machine.write(&format!("{gpu}/gpu_metrics"), gpu_metrics(false));
    }
    let agent = Agent::start(machine, "");
    assert_eq!(
        agent.ctl("matrix -o json").json()["nodes"][0]["matrix"][0],
        json!(["X", "XGMI1"])
    );
    agent.ctl("check").expect(0, "link state");
}

#[test]
fn without_a_port_map_no_traffic_is_put_on_a_link() {
    let machine = machine();
    for (gpu, counts) in BUSES.map(gpu_directory).into_iter().zip(["00 01", "01 00"]) {
        machine.remove(&format!("{gpu}/xgmi_port_num"));
        machine.write(&format!("{gpu}/xgmi_num_links"), counts);
    }
    let agent = Agent::start(machine, "");
    assert_eq!(agent.node().devices[0].links.len(), 1);
    assert!(agent.readings()[0]["links"][0]["traffic"].is_null());
}

#[test]
fn an_mi355x_is_found_by_name_and_has_its_own_link_rate() {
    let machine = machine();
    for (gpu, node) in BUSES.map(gpu_directory).into_iter().zip(1..) {
        write_all(
            &machine,
            &gpu,
            &[
                ("device", "0x75a3"),
                ("product_name", "AMD Instinct MI355 OAM"),
            ],
        );
        edit_kfd_node(
            &machine,
            node,
            "gfx_target_version 90402",
            "gfx_target_version 90500",
        );
    }
    Agent::start(machine, "")
        .ctl("place --gpus 2 --model MI355X")
        .expect(0, "76.8 GB/s");
}

#[test]
fn memory_and_identity_are_those_that_the_runtime_sees() {
    let machine = machine();
    machine.write(
        &format!("{}/mem_info_vram_total", gpu_directory(BUSES[0])),
        "0\n",
    );
    machine.write(
        "sys/class/kfd/kfd/topology/nodes/1/mem_banks/0/properties",
        format!("heap_type 1\nsize_in_bytes {}\n", 128u64 << 30),
    );
    edit_kfd_node(&machine, 1, "num_xcc 8", "num_xcc 8\nunique_id 255");
    let agent = Agent::start(machine, "");
    assert_eq!(agent.node().devices[0].memory_total_bytes, Some(128 << 30));
    agent
        .ctl("bind --gpu 0")
        .expect(0, "ROCR_VISIBLE_DEVICES=GPU-00000000000000ff\n");
}

#[test]
fn the_pcie_link_is_the_one_that_leaves_the_package() {
    let machine = machine();
    machine.write(
        &format!("{}/current_link_width", directory(BUSES[0], 4)),
        "4\n",
    );
    machine.write(
        &format!("{}/current_link_speed", directory(BUSES[1], 4)),
        "2.5 GT/s PCIe\n",
    );
    let agent = Agent::start(machine, "");
    assert_eq!(
        agent.findings(),
        ["n warn pcie-width [0]", "n warn pcie-speed [1]"]
    );
    let metrics = agent.metrics();
    let lanes = metrics
        .lines()
        .find(|line| line.starts_with("gputopo_pcie_lanes{gpu=\"0\""));
    assert!(lanes.is_some_and(|line| line.ends_with(" 4")), "{metrics}");
}

#[test]
fn an_idle_radeon_may_give_up_lanes() {
    let machine = machine();
    edit_kfd_node(
        &machine,
        1,
        "gfx_target_version 90402",
        "gfx_target_version 110000",
    );
    write_all(
        &machine,
        &gpu_directory(BUSES[0]),
        &[("device", "0x744c"), ("gpu_busy_percent", "0")],
    );
    let idle = [
        ("current_link_width", "1"),
        ("current_link_speed", "2.5 GT/s PCIe"),
    ];
    write_all(&machine, &directory(BUSES[0], 4), &idle);
    assert_eq!(Agent::start(machine, "").findings(), [""; 0]);
}

#[test]
fn a_narrow_xgmi_link_is_found_and_counted_at_its_own_rate() {
    let (machine, mut table) = (machine(), gpu_metrics(true));
    table[XGMI_WIDTH_AND_SPEED..][..4].copy_from_slice(&[8, 0, 16, 0]);
    machine.write(&format!("{}/gpu_metrics", gpu_directory(BUSES[1])), table);
    let agent = Agent::start(machine, "");
    assert_eq!(agent.findings(), ["n warn link-slow [1]"]);
    agent.ctl("explain n:0,1").expect(0, "16 GB/s each way");
}

#[test]
fn paths_through_a_third_gpu_and_to_the_cpu_are_xgmi() {
    let machine = machine();
    let kfd_link = |from: u32, to: u32, figures: &str| {
        machine.write(
            &format!("sys/class/kfd/kfd/topology/nodes/{from}/io_links/{to}/properties"),
            format!("type 11\nnode_from {from}\nnode_to {to}\n{figures}\n"),
        );
    };
    add_gpu(&machine, 2, 0x38);
    for (gpu, node) in [BUSES[0], BUSES[1], 0x38]
        .map(gpu_directory)
        .into_iter()
        .zip(1..)
    {
        machine.write(
            &format!("{gpu}/xgmi_port_num"),
            "01:00 ->  02:00\n01:00 ->  03:00\n",
        );
        kfd_link(
            node,
            0,
            "weight 13\nmin_bandwidth 36000\nmax_bandwidth 36000",
        );
    }
    for (from, to) in [(1, 2), (2, 1), (2, 3), (3, 2)] {
        kfd_link(
            from,
            to,
            "weight 15\nmin_bandwidth 64000\nmax_bandwidth 64000",
        );
    }
    kfd_link(1, 3, "weight 30");
    kfd_link(3, 1, "weight 30");
    let agent = Agent::start(machine, "");
    let matrix = agent.ctl("matrix -o json").json()["nodes"][0].take();
    assert_eq!(matrix["matrix"][0], json!(["X", "XGMI1", "XGMI"]));
    let host_link = agent.node().devices[0].amd.as_ref().unwrap().host_xgmi;
    assert_eq!(
        host_link,
        Some(HostXgmi {
            bytes_per_second: Some(36_000_000_000)
        })
    );
    agent
        .ctl("export labels")
        .expect(0, "interconnect: \"xgmi\"");
}

#[test]
fn graphics_in_the_cpu_is_no_gpu_beside_real_ones() {
    for has_driver in [true, false] {
        let machine = Machine::nvidia(&h100s(2));
        add_gpu(&machine, 0, 0x0c);
        write_all(
            &machine,
            &gpu_directory(0x0c),
            &[("device", "0x15bf"), ("class", "0x030000")],
        );
        if !has_driver {
            machine.remove("sys/class");
        }
        let agent = Agent::start(machine, "");
        let vendors: Vec<Vendor> = agent.node().devices.iter().map(Device::vendor).collect();
        assert_eq!(
            (vendors, agent.findings()),
            (vec![Vendor::Nvidia; 2], vec![])
        );
    }
}
