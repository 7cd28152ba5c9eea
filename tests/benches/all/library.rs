//! The client crate's entry points, on mixed fleets with faults.

use std::sync::Arc;
use std::time::Instant;

use gputopo_client::{
    Client, LiveCluster, check, diff, domains, export, graphviz, hosts, import, place::Placer,
    snapshot,
};
use gputopo_tests::Fleet;

use crate::measure::*;

pub async fn run() {
    for nodes in [1, 100, 1000, 10_000] {
        let fleet = Fleet::start(&crate::mixed_fleet(nodes));
        let (client, started) = (Client::default(), Instant::now());
        let cluster = Arc::new(client.fetch(fleet.targets()).await);
        let mut figures = vec![("fetch", started.elapsed())];
        let (report, mut saved, healthy) = (
            check::run(&cluster, &Default::default()),
            Vec::new(),
            Fleet::start(crate::mixed_fleet(nodes).split(' ').next().unwrap()),
        );
        let before = client.fetch(healthy.targets()).await;
        let options = export::Options {
            allow_partial: true,
            ..Default::default()
        };
        figures.extend([
            ("check", time(|| check::run(&cluster, &Default::default()))),
            ("diff", time(|| diff::between(&before, &cluster))),
            ("domains", time(|| domains::list(&cluster))),
            ("graphviz", time(|| graphviz::cluster(&cluster, &report))),
            (
                "first index",
                time(|| Placer::new(cluster.clone(), Default::default())),
            ),
            (
                "next index",
                time(|| Placer::new(cluster.clone(), Default::default())),
            ),
            (
                "export",
                time(|| export::render(&cluster, export::Format::Gres, &options).unwrap()),
            ),
            (
                "snapshot",
                time(|| snapshot::write(&cluster, &mut saved).unwrap()),
            ),
            (
                "host file",
                time(|| hosts::read_file(&fleet.path("nodes.txt")).unwrap()),
            ),
        ]);
        let text = String::from_utf8(saved).unwrap();
        figures.push(("import", time(|| import::parse("", &text).unwrap())));
        let started = Instant::now();
        let mut live = LiveCluster::start(&client, fleet.targets().into()).unwrap();
        live.settled().await;
        figures.extend([
            ("live view settles", started.elapsed()),
            ("view", time(|| live.view())),
        ]);
        println!(
            "{nodes} nodes: {}",
            figures
                .iter()
                .map(|(name, time)| format!("{name} {time:.1?}"))
                .collect::<Vec<_>>()
                .join(", ")
        );
    }
}
