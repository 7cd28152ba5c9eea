//! Published `nvidia-smi topo -m` output and NCCL XML.

use std::path::PathBuf;

use gputopo_client::{LinkGraph, import};
use gputopo_proto::v1::{Device, Node};
use gputopo_tests::{Output, topoctl};
use serde_json::{Value, json};

use crate::{capture, read_json};

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(capture(folder)).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        all.filter(|path| path.extension().is_some_and(|own| own == extension)).collect();
    assert!(!files.is_empty());
    files
}

fn ctl(command: &str, file: &PathBuf) -> Output {
    topoctl(&format!("{command} --from {}", file.display()))
}

#[test]
fn every_matrix_gives_its_expected_values() {
    for file in files("topo-m", "txt") {
        let (ours, expected) = (
            ctl("matrix -o json", &file).json()["nodes"][0].take(),
            read_json(file.with_extension("expected.json")),
        );
        let keys = [
            ("matrix", "matrix"),
            ("gpuNic", "gpu_nic"),
            ("cpuAffinity", "cpu_affinity"),
            ("numaAffinity", "numa"),
            ("gpuNumaId", "gpu_numa_id"),
            ("nics", "nic_names"),
        ];
        for (our_key, their_key) in keys.into_iter().filter(|(_, key)| !expected[key].is_null()) {
            assert_eq!(ours[our_key], expected[their_key], "{our_key} of {}", file.display());
        }
        assert_eq!(ours["nics"].as_array().unwrap().len(), expected["nics"]);
    }
}

#[test]
fn every_xml_file_gives_its_expected_values() {
    for file in files("nccl-xml", "xml") {
        let expected = read_json(file.with_extension("expected.json"));
        let nodes: Vec<Node> =
            import::read(&file).unwrap().iter().map(|entry| entry.node().unwrap()).collect();
        // The expected lists are in the file's order, and ours are in PCI order within each host.
        let mut unmatched: Vec<(usize, &Device)> = nodes
            .iter()
            .enumerate()
            .flat_map(|(host, node)| node.devices.iter().map(move |gpu| (host, gpu)))
            .collect();
        let take = |address: &Value| {
            unmatched
                .remove(unmatched.iter().position(|(_, gpu)| *address == gpu.pci_address).unwrap())
        };
        let gpus: Vec<(usize, &Device)> =
            expected["gpu_bus_ids"].as_array().unwrap().iter().map(take).collect();
        let graphs: Vec<LinkGraph> =
            nodes.iter().map(|node| LinkGraph::new(&node.devices)).collect();
        let direct = |(host, a): &(usize, &Device), (other, b): &(usize, &Device)| {
            if host == other {
                graphs[*host].direct(a.index as usize, b.index as usize).links
            } else {
                0
            }
        };
        let ours = json!({
            "gpus": gpus.len() + unmatched.len(),
            "hosts": nodes.len(),
            "nics": nodes.iter().map(|node| node.nics.len()).sum::<usize>(),
            "numa_nodes": nodes.iter().map(|node| node.host.as_ref().unwrap().numa_nodes.len()).sum::<usize>(),
            "gpu_numa": gpus.iter().map(|(_, gpu)| gpu.numa_affinity.parse::<u32>().unwrap()).collect::<Vec<_>>(),
            "switch_links": gpus.iter().map(|(host, gpu)| graphs[*host].to_switch(gpu.index as usize).links).collect::<Vec<_>>(),
            "pair_links": gpus.iter().map(|a| gpus.iter().map(|b| direct(a, b)).collect::<Vec<_>>()).collect::<Vec<_>>(),
        });
        for (key, value) in
            ours.as_object().unwrap().iter().filter(|(key, _)| !expected[key].is_null())
        {
            assert_eq!(*value, expected[key], "{key} of {}", file.display());
        }
    }
}

#[test]
fn only_the_captured_faults_are_found() {
    let mut findings: Vec<String> = [files("topo-m", "txt"), files("nccl-xml", "xml")]
        .concat()
        .iter()
        .flat_map(|file| ctl("check -o json", file).findings())
        .collect();
    findings.sort();
    let expected = [
        "bridge-pair-nv3-suspect warn odd-bridge [0,1]",
        "gb300-two-trays-rank5-no-nvlink-2 fail links-missing [1]",
        "old-azure-vm-2gpu-soc warn flat-topology []",
        "old-azure-vm-4gpu-soc warn flat-topology []",
    ];
    assert_eq!(findings, expected);
}

#[test]
fn every_damaged_matrix_is_refused_with_its_line() {
    files("topo-m-damaged", "txt")
        .iter()
        .for_each(|file| drop(ctl("matrix", file).expect(2, ": line ")));
}
