//! Starts a simulated mixed cluster with a few faults, and shows it through the real client.
//! This one program plays both `topod` and `topoctl`, by starting itself.

use std::process::{Command, ExitCode};

use gputopo_tests::{Process, eventually};

const FLEET: &str =
    "hgx-h100=4,hgx-b200=2,gb200-nvl72=36,dgx1-v100=1,pcie-l40s=2,mi300x=2,ualoe-pod=18";
const FAULTS: &str =
    "hgx-h100-2:nvlink-down,hgx-b200-1:gpu-lost,pcie-l40s-1:pcie-width,gb200-nvl72-7:fabric-stuck";

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("simulate") => return gputopo_server::main(),
        Some(_) => return gputopo_client::cli::main(),
        None => {}
    }
    let (program, directory) = (
        std::env::current_exe().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let nodes = directory.path().join("nodes.txt");
    let mut simulate = Command::new(&program);
    simulate
        .args([
            "simulate",
            "--fleet",
            FLEET,
            "--fault",
            FAULTS,
            "--log-level",
            "warn",
            "--nodes-file",
        ])
        .arg(&nodes);
    let _fleet = Process::spawn(&mut simulate);
    eventually("the fleet listens", || nodes.exists());

    for command in [
        "status",
        "domains",
        "place --gpus 4 --model V100 --busy dgx1-v100-1:0",
        "place --gpus 80 --same-domain",
    ] {
        println!("\n$ topoctl {command}");
        let status = Command::new(&program)
            .args(command.split(' '))
            .arg(format!("--nodes=@{}", nodes.display()))
            .status()
            .unwrap();
        // The last one is refused on purpose, with status 1.
        if !matches!(status.code(), Some(0 | 1)) {
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
