//! Published `nvidia-smi topo -m` output and NCCL XML.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gputopo_client::{LinkGraph, import};
use gputopo_proto::v1::{Device, Node};
use gputopo_tests::{Output, topoctl};
use serde_json::{Value, json};

use crate::{capture, read_json};

pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(capture(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = all
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .collect();
    assert!(!files.is_empty());
    files
}

/// The published files, and those from bug reports that are not to be refused.
fn readable_files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let mut all = [
        files(folder, extension),
        files(&format!("reports/{folder}"), extension),
    ]
    .concat();
    all.retain(|file| !is_to_be_refused(file));
    all
}

pub fn expectations(file: &Path) -> Value {
    read_json(file.with_extension("expected.json"))
}

pub fn is_to_be_refused(file: &Path) -> bool {
    expectations(file)["verdict"]
        .as_str()
        .is_some_and(|verdict| verdict.starts_with("refuse"))
}

/// The devices that `bind` names, without their ports.
fn bound_nics(arguments: &str, file: &Path) -> Vec<String> {
    let bound = ctl(&format!("bind {arguments}"), file).stdout;
    let list = bound
        .lines()
        .find_map(|line| line.strip_prefix("NCCL_IB_HCA=="));
    let names = list.into_iter().flat_map(|list| list.split(','));
    names
        .map(|name| name.split(':').next().unwrap().to_owned())
        .collect()
}

fn ctl(command: &str, file: &Path) -> Output {
    topoctl(&format!("{command} --from {}", file.display()))
}

#[test]
fn every_matrix_gives_its_expected_values() {
    for file in readable_files("topo-m", "txt") {
        let expected = expectations(&file);
        let output = ctl("matrix -o json", &file);
        if output.code == 2 && expected["refusal_acceptable"] == true {
            output.expect(2, ": line ");
            continue;
        }
        let ours = output.json()["nodes"][0].take();
        let keys = [
            ("matrix", "matrix"),
            ("gpuNic", "gpu_nic"),
            ("cpuAffinity", "cpu_affinity"),
            ("numaAffinity", "numa"),
            ("gpuNumaId", "gpu_numa_id"),
            ("nics", "nic_names"),
        ];
        for (our_key, their_key) in keys.into_iter().filter(|(_, key)| !expected[key].is_null()) {
            assert_eq!(
                ours[our_key],
                expected[their_key],
                "{our_key} of {}",
                file.display()
            );
        }
        assert_eq!(ours["nics"].as_array().unwrap().len(), expected["nics"]);
    }
}

/// The expected lists repeat what a file says, even where that is impossible.
fn correct_what_the_file_misstates(expected: &mut Value) {
    let true_links = expected["true_links_per_gpu"].clone();
    for gpu in 0..expected["gpus"].as_u64().unwrap() as usize {
        if let Some(to_itself) = expected.pointer_mut(&format!("/pair_links/{gpu}/{gpu}")) {
            *to_itself = 0.into();
        }
        if !true_links.is_null() {
            expected["switch_links"][gpu] = true_links.clone();
        }
    }
}

/// The devices of one card share its PCI address.
fn pci_nics(node: &Node) -> usize {
    let addresses = node.nics.iter().map(|nic| &nic.pci_address);
    let (unplaced, placed): (Vec<_>, Vec<_>) = addresses.partition(|address| address.is_empty());
    unplaced.len() + BTreeSet::from_iter(placed).len()
}

#[test]
fn bind_names_every_nearest_rdma_device_and_nothing_else() {
    for file in readable_files("nccl-xml", "xml") {
        let expected = expectations(&file);
        let listed = expected["net_names"].to_string();
        for name in bound_nics("", &file) {
            let is_rdma = ["mlx5_", "ibp", "roce", "bnxt_re"]
                .iter()
                .any(|start| name.starts_with(start));
            assert!(
                is_rdma && (listed == "null" || listed.contains(&name)),
                "{name} in {file:?}"
            );
        }
        for (key, arguments) in [("rdma_devices", ""), ("nics_nearest_gpu0", "--gpu 0")] {
            if !expected[key].is_null() {
                assert_eq!(
                    json!(bound_nics(arguments, &file)),
                    expected[key],
                    "{file:?}"
                );
            }
        }
    }
    let unnamed = capture("reports/topo-m/h100nvl-pair-bridge-not-up.txt");
    assert_eq!(bound_nics("", &unnamed), [""; 0]);
    let two_each = capture("reports/topo-m/gcp-h200-8nic.txt");
    assert_eq!(
        bound_nics("--gpu 0", &two_each),
        ["rocep145s0", "rocep146s0"]
    );
    assert_eq!(bound_nics("", &two_each).len(), 8);
}

#[test]
fn a_file_that_shows_no_gpu_is_refused() {
    let mut refused = files("reports/nccl-xml", "xml");
    refused.retain(|file| is_to_be_refused(file));
    assert_eq!(refused.len(), 2);
    refused
        .iter()
        .for_each(|file| drop(ctl("matrix", file).expect(2, "GPU")));
}

#[test]
fn no_machine_from_a_bug_report_is_falsely_failed() {
    for file in [
        files("reports/topo-m", "txt"),
        files("reports/nccl-xml", "xml"),
    ]
    .concat()
    {
        let output = ctl("check -o json", &file);
        if output.code != 2 {
            assert_eq!(output.findings(), [""; 0], "{file:?}");
        }
    }
}

#[test]
fn every_xml_file_gives_its_expected_values() {
    for file in readable_files("nccl-xml", "xml") {
        let mut expected = expectations(&file);
        correct_what_the_file_misstates(&mut expected);
        let nodes: Vec<Node> = import::read(&file)
            .unwrap()
            .iter()
            .map(|entry| entry.node().unwrap())
            .collect();
        // The expected lists are in the file's order, and ours are in PCI order within each host.
        let mut unmatched: Vec<(usize, &Device)> = nodes
            .iter()
            .enumerate()
            .flat_map(|(host, node)| node.devices.iter().map(move |gpu| (host, gpu)))
            .collect();
        let take = |address: &Value| {
            unmatched.remove(
                unmatched
                    .iter()
                    .position(|(_, gpu)| *address == gpu.pci_address)
                    .unwrap(),
            )
        };
        let gpus: Vec<(usize, &Device)> = expected["gpu_bus_ids"]
            .as_array()
            .unwrap()
            .iter()
            .map(take)
            .collect();
        let graphs: Vec<LinkGraph> = nodes
            .iter()
            .map(|node| LinkGraph::new(&node.devices))
            .collect();
        let direct = |(host, a): &(usize, &Device), (other, b): &(usize, &Device)| {
            if host == other {
                graphs[*host]
                    .direct(a.index as usize, b.index as usize)
                    .links
            } else {
                0
            }
        };
        let ours = json!({
            "gpus": gpus.len() + unmatched.len(),
            "hosts": nodes.len(),
            "nics": nodes.iter().map(pci_nics).sum::<usize>(),
            "cpu_affinity": gpus.iter().map(|(_, gpu)| &gpu.cpu_affinity).collect::<Vec<_>>(),
            "numa_nodes": nodes.iter().map(|node| node.host.as_ref().unwrap().numa_nodes.len()).sum::<usize>(),
            "gpu_numa": gpus.iter().map(|(_, gpu)| gpu.numa_affinity.parse::<u32>().unwrap()).collect::<Vec<_>>(),
            "switch_links": gpus.iter().map(|(host, gpu)| graphs[*host].to_switch(gpu.index as usize).links).collect::<Vec<_>>(),
            "pair_links": gpus.iter().map(|a| gpus.iter().map(|b| direct(a, b)).collect::<Vec<_>>()).collect::<Vec<_>>(),
        });
        for (key, value) in ours
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| !expected[key].is_null())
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
