//! Reading a site's network, at three sizes so that any growth beyond the input's shows.

use std::fs;
use std::process::Command;

use gputopo_client::export::{self, Format};
use gputopo_client::{Cluster, Groups, import};
use gputopo_tests::binary;
use gputopo_tests::fabric::RailPlan;

use crate::measure::{cost, time};

pub fn run() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for pods in [2, 20, 80] {
        let plan = RailPlan {
            pods,
            units_per_pod: 16,
            nodes_per_unit: 32,
            rails: 8,
            spines_per_pod: 32,
        };
        let nodes = pods * plan.units_per_pod * plan.nodes_per_unit;
        let fabric = plan.build();
        let records = fabric.records();
        let options = export::Options {
            groups: Groups::parse(&records).unwrap(),
            ..Default::default()
        };
        for (form, text) in [
            ("ibnetdiscover", records),
            ("ibnetdiscover --ports", fabric.port_rows()),
            ("topology.conf", exported(Format::TopologyConf, &options)),
            ("topology.yaml", exported(Format::TopologyYaml, &options)),
        ] {
            fs::write(&file, &text).unwrap();
            let reading = time(|| Groups::read(file.path()).unwrap());
            // This export reads the groups, and asks no node.
            let mut command = Command::new(binary("topoctl-under-test"));
            command
                .args(["export", "kueue", "--groups"])
                .arg(file.path());
            println!(
                "{nodes} nodes of 8 rails, {form}: {:.2} MB, read in {reading:.1?}, {:.0} MiB at most",
                text.len() as f64 / 1e6,
                cost(&mut command).peak_mib
            );
        }
    }
}

fn exported(format: Format, options: &export::Options) -> String {
    let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
    let cluster = Cluster::new(import::parse("hgx-h100-1", matrix).unwrap());
    export::render(&cluster, format, options).unwrap().text
}
