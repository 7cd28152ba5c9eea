//! Hardware that answers, and is still no good or not as good as it should be.

use gputopo_tests::board::{NO_GID, gpu_directory, nic_directory, port_file};
use gputopo_tests::{Agent, Machine, eventually, h100s};
use serde_json::{Value, json};

use gputopo_tests::amd_board;

const ALL_GPUS: &str = "[0,1,2,3,4,5,6,7]";
const NOTHING: [&str; 0] = [];

fn with_cuda_status(status: u32) -> Value {
    let mut scenario = h100s(8);
    scenario["cuda_status"] = status.into();
    scenario
}

#[test]
fn cuda_that_cannot_start_keeps_jobs_away_until_it_can() {
    for status in [802, 803, 999] {
        let mut agent = Agent::nvidia(&with_cuda_status(status));
        let expected = format!("n fail cuda-failed {ALL_GPUS}");
        agent.wait_for_findings(&[&expected]);
        agent.ctl("place --gpus 1").expect(1, "");
        agent.restart();
        assert_eq!(agent.findings(), [expected]);
        agent.machine.set(&h100s(8));
        agent.wait_for_findings(&[]);
    }
}

#[test]
fn cuda_that_only_the_agent_cannot_start_is_not_checked() {
    let machine = Machine::nvidia(&with_cuda_status(999));
    machine.write(
        "dev/devices",
        "Character devices:\n195 nvidia\n511 nvidia-uvm\n",
    );
    Agent::start(machine, "")
        .ctl("check")
        .expect(0, "nvidia-uvm: No such file");
}

#[test]
fn slow_and_unprotected_gpus_are_found_and_a_power_cap_is_not() {
    let mut scenario = h100s(8);
    scenario["gpus"][1] = json!({ "clock_event_reasons": 0x88 });
    scenario["gpus"][2] = json!({ "clock_event_reasons": 0x08 });
    scenario["gpus"][3] = json!({ "clock_event_reasons": 0x20 });
    scenario["gpus"][4] = json!({ "power_limit_watts": 200 });
    scenario["gpus"][5] = json!({ "ecc_enabled": false });
    scenario["gpus"][6] = json!({ "power_limit_watts": 650 });
    Agent::nvidia(&scenario).wait_for_findings(&[
        "n fail gpu-throttled [1]",
        "n fail gpu-throttled [2]",
        "n warn gpu-throttled [3]",
        "n warn power-limit [4]",
        "n warn ecc-off [5]",
    ]);
}

#[test]
fn a_link_that_was_slow_under_load_still_is_after_a_restart_at_idle() {
    let machine = Machine::nvidia(&json!({ "gpus": [{ "pcie_generation": 1 }] }));
    machine.write("expect.toml", "findings.pcie-speed = 'fail'");
    // Only the first run has this file.
    let flag = format!("--expect {}", machine.path("expect.toml").display());
    let mut agent = Agent::start(machine, &flag);
    agent.wait_for_findings(&["n fail pcie-speed [0]"]);
    agent
        .machine
        .set(&json!({ "gpus": [{ "pcie_generation": 1, "gpu_percent": 0 }] }));
    agent.restart();
    assert_eq!(agent.findings(), ["n warn pcie-speed [0]"]);
    agent.machine.set(&h100s(1));
    agent.wait_for_findings(&[]);
}

#[test]
fn retired_pages_and_bit_error_rates_are_read() {
    let turing = |retired: u32, pending: u32| {
        json!({ "name": "Tesla T4", "architecture": 6, "links": 0, "fabric": [0, 0, 0, 0, 0, 0],
            "retired_pages": retired, "pending_pages": pending })
    };
    let agent = Agent::nvidia(&json!({ "gpus": [turing(2, 0), turing(2, 1), turing(60, 0)] }));
    assert_eq!(
        agent.findings(),
        ["n fail needs-recovery [2]", "n warn needs-recovery [1]"]
    );

    let blackwell = |packed: u32| {
        json!({ "name": "NVIDIA B200", "architecture": 10, "link_version": 7, "link_megabytes": 53_125,
            "compute_capability": [10, 0], "links": 1, "bit_error_rate": packed })
    };
    let agent = Agent::nvidia(&json!({ "gpus": [blackwell(0xfff), blackwell(0x309)] }));
    agent
        .ctl("check --gpu 1")
        .expect(0, "link 0 has a bit error rate of 3e-9");
    assert!(!agent.ctl("check --gpu 0").stdout.contains("bit error"));
}

#[test]
fn every_block_of_an_amd_gpu_counts_and_so_do_its_bad_pages() {
    let machine = amd_board::machine();
    let [first, second] = amd_board::BUSES.map(amd_board::gpu_directory);
    machine.write(&format!("{first}/ras/gfx_err_count"), "ue: 0\nce: 7\n");
    machine.write(
        &format!("{first}/ras/gpu_vram_bad_pages"),
        "0x00000001 : 0x00001000 : R\n",
    );
    let agent = Agent::start(machine, "");
    assert_eq!(agent.findings(), NOTHING);
    agent.machine.write(
        &format!("{first}/ras/aca_xgmi_wafl"),
        "ue: 1\nce: 0\nde: 0\n",
    );
    agent.machine.write(
        &format!("{second}/ras/gpu_vram_bad_pages"),
        "0x00000002 : 0x00001000 : F\n",
    );
    agent.wait_for_findings(&["n fail ecc-errors [0]", "n fail needs-recovery [1]"]);
    agent.ctl("check").expect(1, "xgmi_wafl");
}

fn write_pcie_errors(machine: &Machine, directory: &str, corrected: u64, fatal: u64) {
    machine.write(
        &format!("{directory}/aer_dev_correctable"),
        format!("RxErr 0\nTOTAL_ERR_COR {corrected}\n"),
    );
    machine.write(
        &format!("{directory}/aer_dev_nonfatal"),
        "TOTAL_ERR_NONFATAL 2\n",
    );
    machine.write(
        &format!("{directory}/aer_dev_fatal"),
        format!("TOTAL_ERR_FATAL {fatal}\n"),
    );
}

fn wait_for_counters(agent: &Agent) {
    eventually("it has read the counters", || {
        agent
            .metrics()
            .contains("gputopo_nic_port_link_drops_total")
    });
}

#[test]
fn pcie_errors_count_when_they_grow() {
    let machine = Machine::board();
    let bridge = format!("{}/..", gpu_directory(1));
    for directory in [&bridge, &gpu_directory(2), &nic_directory(4)] {
        write_pcie_errors(&machine, directory, 5000, 0);
    }
    let mut agent = Agent::start(machine, "");
    wait_for_counters(&agent);
    assert_eq!(agent.findings(), NOTHING);
    write_pcie_errors(&agent.machine, &bridge, 5000, 1);
    write_pcie_errors(&agent.machine, &gpu_directory(2), 5200, 0);
    write_pcie_errors(&agent.machine, &nic_directory(4), 5200, 0);
    let expected = [
        "n fail link-errors [1]",
        "n warn link-errors [2]",
        "n warn nic-errors [4]",
    ];
    agent.wait_for_findings(&expected);
    agent.restart();
    assert_eq!(agent.findings(), expected);
}

#[test]
fn a_nics_counters_are_metrics_and_findings_when_they_grow() {
    let machine = Machine::board();
    machine.write(&port_file(0, "counters/symbol_error"), "65535");
    let agent = Agent::start(machine, "");
    wait_for_counters(&agent);
    agent
        .machine
        .write(&port_file(1, "counters/symbol_error"), "40");
    agent
        .machine
        .write(&port_file(2, "counters/link_downed"), "5");
    agent.wait_for_findings(&["n warn nic-errors [1]", "n warn flapping [2]"]);
    assert!(
        agent
            .metrics()
            .contains("gputopo_nic_port_symbol_errors_total{nic=\"mlx5_1\",port=\"1\"} 40")
    );
}

#[test]
fn a_nic_that_is_poor_from_the_start_is_told_by_its_sisters() {
    let machine = Machine::board();
    machine.write(&port_file(1, "rate"), "200 Gb/sec (2X NDR)");
    for slot in [2, 3] {
        machine.write(&port_file(slot, "gids/2"), NO_GID);
        machine.write(&port_file(slot, "gids/3"), NO_GID);
    }
    // A pod has taken this one's interface.
    std::fs::create_dir(machine.path(&nic_directory(3)).join("net")).unwrap();
    assert_eq!(
        Agent::start(machine, "").findings(),
        ["n warn nic-slow [1]", "n warn nic-gid [2]"]
    );
}

#[test]
fn a_link_that_flaps_is_a_finding_while_it_is_up_and_after_a_restart() {
    let mut agent = Agent::nvidia(&h100s(8));
    let mut broken = h100s(8);
    broken["gpus"][2]["down_links"] = json!([4]);
    for _ in 0..3 {
        assert_eq!(agent.findings(), NOTHING);
        agent.machine.set(&broken);
        eventually("it is down", || agent.ctl("check").code == 1);
        agent.machine.set(&h100s(8));
        eventually("it is up", || agent.ctl("check").code == 0);
    }
    agent.restart();
    agent
        .ctl("check")
        .expect(0, "link 4 has gone down 3 times in the last hour");
}

#[test]
fn memory_errors_from_before_the_agent_fail_while_the_bad_row_is_in_use() {
    let gpus = json!([{ "ecc_uncorrected": 2 }, { "ecc_uncorrected": 2, "recovery": [0, 0, 1] }]);
    Agent::nvidia(&json!({ "gpus": gpus })).wait_for_findings(&[
        "n fail ecc-errors [1]",
        "n warn needs-recovery [1]",
        "n warn ecc-errors [0]",
    ]);
}

#[test]
fn a_gpu_that_gives_its_memory_and_no_reading_is_not_ok() {
    let failing = [
        "nvmlDeviceGetPowerUsage",
        "nvmlDeviceGetTemperature",
        "nvmlDeviceGetClockInfo",
        "nvmlDeviceGetUtilizationRates",
        "nvmlDeviceGetFieldValues",
    ];
    let agent = Agent::nvidia(&h100s(2));
    agent
        .machine
        .set(&json!({ "gpus": [{}, { "failing": failing }] }));
    agent.wait_for_findings(&["n unknown gpu-unreadable [1]"]);
    agent.machine.set(&h100s(2));
    agent.wait_for_findings(&[]);
}
