//! A cold `status` of a large fleet, beside a bare tonic loop over the same fleet.

use std::process::Command;

use gputopo_tests::{Fleet, tls_flags, topoctl, topoctl_command};

use crate::measure::*;

pub fn run() {
    let certificates = tempfile::tempdir().unwrap();
    topoctl(&format!("certs {}", certificates.path().display()));
    for tls in [false, true] {
        let flags = |name| {
            if tls {
                tls_flags(certificates.path(), name)
            } else {
                String::new()
            }
        };
        let mut walls = Vec::new();
        for nodes in [1000, 10_000] {
            let fleet = Fleet::start(&format!("hgx-h100={nodes} {}", flags("agent")));
            let status = format!("status {} {}", fleet.nodes_flag(), flags("client"));
            let bare = || {
                cost(
                    Command::new(std::env::current_exe().unwrap())
                        .arg("bare-client")
                        .arg(fleet.path("nodes.txt"))
                        .args(tls.then_some(certificates.path())),
                )
            };
            let (floors, costs): (Vec<_>, Vec<_>) = (0..3)
                .map(|_| (bare(), cost(&mut topoctl_command(&status))))
                .unzip();
            let (floor, ours) = (median(floors), median(costs));
            let limited = cost(&mut gputopo_tests::with_descriptor_limit(
                &topoctl_command(&status),
                1024,
            ));
            topoctl(&status).expect(0, &format!("{nodes} ok"));
            println!(
                "{nodes} nodes, {}:\n  bare tonic     {floor}",
                if tls { "mutual TLS" } else { "plaintext" }
            );
            for (name, cost) in [("status        ", ours), ("ulimit -n 1024", limited)] {
                let ratio = cost.wall.div_duration_f64(floor.wall);
                println!(
                    "  {name} {cost}, {ratio:.2}x (1.2x and 200 MiB: {})",
                    verdict(ratio <= 1.2 && cost.peak_mib < 200.0)
                );
            }
            walls.push(ours.wall);
        }
        let growth = walls[1].div_duration_f64(walls[0]);
        println!(
            "  ten times the nodes take {growth:.1}x the time (12x: {})",
            verdict(growth <= 12.0)
        );

        let silent: Vec<String> = (1..=500)
            .map(|number| format!("hgx-h100-{}:silent", 20 * number))
            .collect();
        let fleet = Fleet::start(&format!(
            "hgx-h100=10000 --fault {} {}",
            silent.join(","),
            flags("agent")
        ));
        let mut answered = serde_json::Value::Null;
        let wall = time(|| {
            answered = fleet
                .ctl(&format!("status -o json {}", flags("client")))
                .json()["summary"]["ok"]
                .take()
        });
        println!(
            "  5% silent: {answered} of 9500 healthy nodes answer ({}), in {wall:.1?}",
            verdict(answered == 9500)
        );
    }
}
