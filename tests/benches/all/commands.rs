//! Every `topoctl` command that ends by itself, on mixed fleets with faults.

use gputopo_tests::{Fleet, tls_flags, topoctl, topoctl_command};

use crate::measure::*;

const COMMANDS: [&str; 21] = [
    "status",
    "check",
    "devices",
    "devices -o json",
    "devices -o csv",
    "links",
    "matrix",
    "matrix -o json",
    "gpc",
    "fabric",
    "domains",
    "ping",
    "telemetry --count 1",
    "snapshot",
    "diff SNAPSHOT",
    "status --from SNAPSHOT",
    "graph",
    "place --gpus 8",
    "explain",
    "export gres --allow-partial",
    "export labels --allow-partial",
];

pub fn run() {
    let certificates = tempfile::tempdir().unwrap();
    println!(
        "{:30} {}",
        "certs",
        cost(&mut topoctl_command(&format!(
            "certs {}",
            certificates.path().display()
        )))
    );
    println!(
        "{:30} {}",
        "interconnects",
        cost(&mut topoctl_command("interconnects"))
    );
    for (nodes, tls) in [
        (1, false),
        (1, true),
        (100, false),
        (100, true),
        (1000, false),
        (1000, true),
        (10_000, false),
    ] {
        let flags = |name| {
            if tls {
                tls_flags(certificates.path(), name)
            } else {
                String::new()
            }
        };
        let fleet = Fleet::start(&format!("{} {}", crate::mixed_fleet(nodes), flags("agent")));
        let (common, snapshot) = (
            format!("{} {}", fleet.nodes_flag(), flags("client")),
            fleet.path("snapshot.json").display().to_string(),
        );
        topoctl(&format!("snapshot {snapshot} {common}")).expect(0, "");
        println!("{nodes} nodes{}:", if tls { ", mutual TLS" } else { "" });
        for command in COMMANDS {
            let arguments = format!("{} {common}", command.replace("SNAPSHOT", &snapshot));
            let runs = if nodes == 1 { 9 } else { 1 };
            println!(
                "  {command:29} {}",
                median(
                    (0..runs)
                        .map(|_| cost(&mut topoctl_command(&arguments)))
                        .collect()
                )
            );
        }
    }
}
