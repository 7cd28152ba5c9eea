//! The picture of one node.

use std::collections::BTreeSet;

use gputopo_proto::v1::{Finding, Node, SubjectKind};

use super::dot::{Drawing, Part, gpu_id};
use super::links::draw_links;
use super::pcie::PcieTree;

/// Draws one node's CPUs, PCIe switches, GPUs, NICs and links. `findings` must be that node's own.
///
/// ```
/// use gputopo_client::{Assessment, Cluster, graphviz, import};
///
/// let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
/// let assessment = Assessment::new(&Cluster::new(import::parse("node-1", matrix)?));
/// let assessed = assessment.node("node-1").unwrap();
///
/// let findings: Vec<_> = assessed.findings().collect();
/// let dot = graphviz::node(assessed.name(), &assessed.entry().node().unwrap(), &findings);
/// assert!(dot.contains(r#""GPU 1" -- "link 0-1""#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn node(name: &str, node: &Node, findings: &[&Finding]) -> String {
    let mut drawing = Drawing::default();
    let mut tree = PcieTree::new(node, findings);
    tree.draw_cpus(&mut drawing, node);
    for gpu in &node.devices {
        let id = gpu_id(gpu.index);
        let own = select(findings, |finding| is_about_gpu(finding, gpu.index));
        drawing.part_with_findings(&id, &[&id, &gpu.pci_address], Part::Gpu, &own);
        tree.attach_gpu(&mut drawing, gpu);
    }
    for nic in &node.nics {
        let id = format!("NIC {}", nic.name);
        let own = select(findings, |finding| nic_of(finding) == Some(&nic.name));
        drawing.part_with_findings(&id, &[&nic.name], Part::Nic, &own);
        tree.attach_nic(&mut drawing, &id, nic);
    }
    draw_links(&mut drawing, node, findings);

    let models: BTreeSet<&str> = node.devices.iter().map(|gpu| gpu.model.as_str()).collect();
    let mut title = vec![name];
    title.extend(models);
    let others = select(findings, |finding| !has_a_box(finding, node));
    drawing.finish(&title, &others)
}

fn select<'a>(findings: &[&'a Finding], is_wanted: impl Fn(&Finding) -> bool) -> Vec<&'a Finding> {
    let all = findings.iter().copied();
    all.filter(|finding| is_wanted(finding)).collect()
}

/// The name of the NIC that a finding is about, if it is about one.
fn nic_of(finding: &Finding) -> Option<&str> {
    let subject = finding.subject.as_ref()?;
    (subject.kind() == SubjectKind::NicPort).then_some(&subject.nic)
}

/// A NIC's finding lists the GPUs that the NIC serves, but they are not what is broken.
fn is_about_gpu(finding: &Finding, index: u32) -> bool {
    nic_of(finding).is_none() && finding.gpus.contains(&index)
}

/// A finding that is about the whole node, or about a part that is gone, goes in the title instead.
fn has_a_box(finding: &Finding, node: &Node) -> bool {
    match nic_of(finding) {
        Some(name) => node.nics.iter().any(|nic| nic.name == name),
        None => {
            let mut gpus = node.devices.iter();
            gpus.any(|gpu| is_about_gpu(finding, gpu.index))
        }
    }
}
