//! The NVIDIA backend, on the stand-in libraries.

use gputopo_proto::v1::*;
use gputopo_tests::{Agent, Machine, h100s};
use serde_json::json;

#[test]
fn a_healthy_board_is_described_in_full() {
    let agent = Agent::nvidia(&h100s(8));
    let node = agent.node();
    let gpu = &node.devices[5];
    assert_eq!(
        (gpu.uuid.as_str(), gpu.pci_address.as_str()),
        ("GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae05", "0000:6a:00.0")
    );
    assert_eq!(
        (
            gpu.nvml_index,
            gpu.minor,
            gpu.module_id,
            gpu.memory_total_bytes
        ),
        (Some(5), Some(6), Some(5), Some(81_559 << 20))
    );
    assert_eq!(
        (
            gpu.cpu_affinity.as_str(),
            gpu.numa_affinity.as_str(),
            gpu.gpu_numa_node
        ),
        ("32-63,96-127", "1", None)
    );
    use PathClass as P;
    assert_eq!(
        gpu.pcie_distances().collect::<Vec<_>>(),
        [
            P::Sys,
            P::Sys,
            P::Sys,
            P::Sys,
            P::Pix,
            P::SameDevice,
            P::Node,
            P::Node
        ]
    );
    assert_eq!(gpu.problems, []);

    let expected_cuda = json!({
        "ordinal": 2, "name": "NVIDIA H100 80GB HBM3", "computeCapability": "9.0", "totalMemoryBytes": "85017493509", "multiprocessorCount": 132,
        "maxThreadsPerBlock": 1024, "warpSize": 32, "memoryClockKhz": 2_619_000, "memoryBusWidthBits": 5120, "l2CacheBytes": 52_428_800, "eccEnabled": true,
        "unifiedAddressing": true, "managedMemory": true, "cooperativeLaunch": true, "gpuDirectRdma": false, "memoryPools": true, "clusterLaunch": true,
    });
    assert_eq!(json!(gpu.cuda), expected_cuda);

    let link = &gpu.links[17];
    assert_eq!(
        (
            gpu.links.len(),
            link.version(),
            link.raw_version,
            link.far_link
        ),
        (18, NvlinkVersion::V40, Some(6), Some(57))
    );
    assert_eq!(
        (
            link.nominal_bytes_per_second(),
            link.signalling_bytes_per_second()
        ),
        (25_000_000_000, 26_562_000_000)
    );
    assert_eq!(
        node.switch_pci_addresses[link.far_switch() as usize],
        "0000:06:00.0"
    );
    assert_eq!(
        agent.ctl("matrix -o json").json()["nodes"][0]["bytesPerSecond"][0][7],
        450_000_000_000u64
    );
    // Its cluster UUID is all zero.
    assert_eq!(agent.ctl("domains -o json").json()["domains"], json!([]));
    assert_eq!(agent.findings(), [""; 0]);
    assert!(prost::Message::encoded_len(&node) < 12_000);
}

#[test]
fn readings_come_in_the_units_that_their_names_say() {
    let gpu = Agent::nvidia(&h100s(1)).readings()[0].take();
    assert_eq!(
        (&gpu["power"]["drawWatts"], &gpu["power"]["limitWatts"]),
        (&json!(312.5), &json!(700.0))
    );
    assert_eq!(
        gpu["memory"],
        json!({ "usedBytes": "1073741824", "totalBytes": "85520809984", "reservedBytes": "503316480" })
    );
    assert_eq!(
        gpu["temperatures"],
        json!({ "gpuCelsius": 58.0, "memoryCelsius": 47.0 })
    );
    assert_eq!(
        gpu["clocks"],
        json!({ "computeMhz": 1980, "memoryMhz": 2619 })
    );
    assert_eq!(
        gpu["utilization"],
        json!({ "gpuPercent": 73, "memoryPercent": 21 })
    );
    assert_eq!(
        (&gpu["throttle"]["reasons"], &gpu["ecc"]),
        (
            &json!(["THROTTLE_REASON_POWER_CAP"]),
            &json!({ "corrected": "3", "uncorrected": "0" })
        )
    );
    assert_eq!(
        (
            &gpu["pcie"]["errors"]["replays"],
            gpu["links"].as_array().unwrap().len()
        ),
        (&json!("2"), 18)
    );
}

#[test]
fn versions_and_link_counts_follow_the_chip() {
    let gpus = json!([
        { "link_version": 7 },
        { "architecture": 10, "compute_capability": [10, 0], "link_version": 7, "counts_links": false, "hides_far_ends": true },
        { "architecture": 13, "compute_capability": [10, 7], "link_version": 8, "links": 36 },
        { "architecture": 99, "compute_capability": [15, 0], "link_version": 42, "links": 40 },
    ]);
    let node = Agent::nvidia(&json!({ "gpus": gpus })).node();
    let seen: Vec<_> = node
        .devices
        .iter()
        .map(|gpu| {
            (
                gpu.links.len(),
                gpu.links[0].version(),
                gpu.links[0].raw_version(),
            )
        })
        .collect();
    use NvlinkVersion::*;
    assert_eq!(
        seen,
        [
            (18, V40, 7),
            (18, V50, 7),
            (36, V60, 8),
            (40, Unspecified, 42)
        ]
    );
    let hidden = &node.devices[1].links[0];
    assert_eq!(
        (hidden.far_end(), hidden.far_switch, hidden.far_link),
        (FarEnd::Switch, None, None)
    );
}

#[test]
fn unused_and_sleeping_links_are_healthy() {
    let card = |peer| json!({ "name": "NVIDIA H100 PCIe", "peer": peer, "down_links": [3, 4, 5, 9, 10, 11], "sleeping_links": [0], "fabric": [0, 0, 0, 0, 0, 0] });
    let lone = json!({ "name": "NVIDIA H100 PCIe", "down_links": (0..18).collect::<Vec<_>>(), "fabric": [0, 0, 0, 0, 0, 0] });
    let agent = Agent::nvidia(&json!({ "gpus": [card(1), card(0), lone] }));
    assert_eq!(
        agent.ctl("matrix -o json").json()["nodes"][0]["matrix"][0],
        json!(["X", "NV12", "NODE"])
    );
    let gpu = &agent.node().devices[0];
    assert_eq!(
        [0, 1, 3].map(|link| gpu.links[link].state()),
        [LinkState::Sleeping, LinkState::Up, LinkState::NotFitted]
    );
    assert_eq!((agent.findings(), &gpu.fabric), (vec![], &None));
}

#[test]
fn every_driver_layout_gives_the_same_masks() {
    let cases = [
        (9240, 0, GpcSource::DriverSmOrder),
        (7192, 0, GpcSource::DriverSmOrder),
        (6168, 0, GpcSource::DriverSmOrder),
        (0, 1176, GpcSource::DriverSmMappings),
        (0, 4120, GpcSource::DriverSmMappings),
    ];
    for (order, mappings, source) in cases {
        let node = Agent::nvidia(
            &json!({ "gpus": [{}, {}], "sm_order_bytes": order, "sm_mappings_bytes": mappings }),
        )
        .node();
        let layout = node.devices[1]
            .gpc
            .clone()
            .unwrap_or_else(|| panic!("{:?}", node.devices[1].problems));
        assert_eq!(
            (layout.source(), layout.sm_count, layout.gpcs.len()),
            (source, Some(132), 8)
        );
        assert_eq!(
            [0, 7].map(|gpc| layout.gpcs[gpc].tpc_mask.as_str()),
            ["0x10101010101", "0x22040808080808080"]
        );
    }
    let unknown_driver =
        Agent::nvidia(&json!({ "gpus": [{}], "sm_order_bytes": 0, "sm_mappings_bytes": 0 }));
    unknown_driver
        .ctl("gpc")
        .expect(0, "no known layout fits this driver; nvdebug: no ");
}

#[test]
fn fabric_is_read_from_each_version_of_the_call() {
    for version in 1..=3 {
        let gpus = json!([{ "grace": true, "pcie_width": 1, "fabric": [3, 0, 0xab, 7, 0x1aa, 2] }, { "fabric": [3, 999, 0xab, 7, 0, 0] }]);
        let agent = Agent::nvidia(&json!({ "gpus": gpus, "fabric_version": version }));
        let node = agent.node();
        let [joined, failed] = [0, 1].map(|gpu| node.devices[gpu].fabric.clone().unwrap());
        assert_eq!(
            (joined.domain_id.as_str(), failed.domain_id.as_str()),
            ("abababab-abab-abab-abab-abababababab.7", "")
        );
        assert_eq!(
            joined.nvlink.unwrap().health.map(|health| health.summary()),
            [
                None,
                Some(HealthSummary::Unspecified),
                Some(HealthSummary::Unhealthy)
            ][version - 1]
        );
        assert_eq!(
            json!(node.devices[0].rack_position),
            json!({ "chassisSerial": "1821325190123", "slot": 19, "tray": 9, "host": 1 })
        );
        assert_eq!(
            node.devices[0].c2c,
            Some(C2c {
                links: Some(5),
                links_up: Some(5),
                link_bytes_per_second: Some(44_712_000_000)
            })
        );
        assert_eq!(
            agent.findings(),
            ["n fail fabric-unhealthy [0]", "n fail fabric-failed [1]"][usize::from(version < 3)..]
        );
    }
}

#[test]
fn mig_slices_sit_under_their_gpu_and_pack_onto_few() {
    let agent = Agent::nvidia(
        &json!({ "gpus": [{ "mig_places": [0, 2, 5] }, { "mig_places": [0, 1] }, {}, {}] }),
    );
    let gpu = &agent.node().devices[0];
    let slices: Vec<_> = gpu
        .partitions
        .iter()
        .map(|slice| {
            (
                slice.profile.as_str(),
                slice.gpu_instance_id(),
                slice.compute_units(),
            )
        })
        .collect();
    assert_eq!(
        slices,
        [("1g.10gb", 7, 16), ("1g.10gb", 9, 16), ("1g.10gb", 12, 16)]
    );
    assert_eq!(
        (&gpu.cuda, &gpu.gpc, gpu.links.len(), gpu.problems.len()),
        (&None, &None, 0, 3)
    );
    assert!(
        gpu.problems
            .iter()
            .all(|problem| problem.cause() != Cause::Failed),
        "{gpu:?}"
    );

    let placed = |arguments: &str| {
        agent
            .ctl(&format!("place {arguments} -o csv"))
            .stdout
            .lines()
            .skip(1)
            .map(|row| row.split(',').nth(1).unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(placed("--partitions 2"), ["1.0", "1.1"]);
    assert_eq!(placed("--partitions 2 --busy n:1.0"), ["0.0", "0.1"]);
    assert_eq!(placed("--partitions 4"), ["0.0", "0.1", "1.0", "1.1"]);
    assert_eq!(placed("--gpus 2"), ["2", "3"]);
    agent
        .ctl("place --partitions 1 --profile 3g.40gb")
        .expect(1, "no placement");
    agent
        .ctl(&format!("bind --gpu {}", gpu.partitions[1].uuid))
        .expect(
            0,
            &format!("CUDA_VISIBLE_DEVICES={}\n", gpu.partitions[1].uuid),
        );
}

#[test]
fn a_failing_call_or_library_costs_only_its_own_fields() {
    let agent = Agent::nvidia(
        &json!({ "cuda_status": 802, "gpus": [{ "failing": ["nvmlDeviceGetSerial", "nvmlDeviceGetPowerUsage"] }, {}] }),
    );
    let node = agent.node();
    assert_eq!(
        (
            node.devices[0].serial.as_str(),
            node.devices[0].links.len(),
            node.devices[1].serial.as_str()
        ),
        ("", 18, "1650000000001")
    );
    agent.ctl("devices").expect(0, "gpu0: NVML, serial: ");
    agent
        .ctl("devices --cuda")
        .expect(0, "cuInit gave error 802");
    let readings = agent.readings();
    assert!(
        readings[0]["power"]["drawWatts"].is_null()
            && readings[0]["problems"][0]["detail"]
                .as_str()
                .unwrap()
                .contains("power")
    );
    assert_eq!(
        (
            &readings[0]["power"]["limitWatts"],
            &readings[1]["power"]["drawWatts"]
        ),
        (&json!(700.0), &json!(312.5))
    );
}

#[test]
fn a_node_with_no_gpu_says_what_it_looked_for() {
    let agent = Agent::start(Machine::default(), "");
    assert_eq!(
        agent.ctl("devices -o json").json()["nodes"][0]["devices"],
        json!([])
    );
    agent
        .ctl("devices")
        .expect(0, "libnvidia-ml.so.1")
        .expect(0, "class/kfd");
    assert_eq!(agent.node().agent.unwrap().origin(), Origin::Hardware);
}
