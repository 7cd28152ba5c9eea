//! A node's CPUs, and the way from them to each device.

use std::collections::{HashMap, HashSet};

use gputopo_proto::v1::{Device, Finding, Nic, Node, PciePath, PcieSwitch};
use gputopo_shared::health::Code;
use gputopo_shared::topology::pcie::{home_numa_node, working_width_among};

use super::dot::{Drawing, FAULTY_EDGE, PLAIN_EDGE, Part, gpu_id};

const C2C_EDGE: &str = "penwidth=2";

pub(super) struct PcieTree {
    drawn_cpus: HashSet<String>,
    /// The label of each faulty link, by the id of the box below it. Several devices may share a
    /// link, so these are all known before any is drawn.
    faulty_links: HashMap<String, String>,
}

impl PcieTree {
    pub fn new(node: &Node, findings: &[&Finding]) -> Self {
        let mut faulty_links = HashMap::new();
        for gpu in &node.devices {
            if findings.iter().any(|finding| says_narrow(finding, gpu)) {
                let links = blamed_links(node, gpu).into_iter();
                faulty_links.extend(links.map(|link| (link.below.clone(), link.label())));
            }
        }
        Self {
            drawn_cpus: HashSet::new(),
            faulty_links,
        }
    }

    /// Draws the NUMA nodes that have CPUs, whether or not a device hangs off them.
    pub fn draw_cpus(&mut self, drawing: &mut Drawing, node: &Node) {
        let numa_nodes = node.host.iter().flat_map(|host| &host.numa_nodes);
        for numa in numa_nodes.filter(|numa| !numa.cpus.is_empty()) {
            let id = cpu_id(Some(numa.id));
            drawing.part(&id, &[&id, &format!("CPUs {}", numa.cpus)], Part::Cpu);
            self.drawn_cpus.insert(id);
        }
    }

    pub fn attach_gpu(&mut self, drawing: &mut Drawing, gpu: &Device) {
        let id = gpu_id(gpu.index);
        let cpu = self.cpu(drawing, home_numa_node(gpu));
        if gpu.c2c.is_some() {
            drawing.edge(&cpu, &id, "C2C", C2C_EDGE);
        } else {
            self.draw_path(drawing, &cpu, gpu.pcie.as_ref(), &id);
        }
    }

    pub fn attach_nic(&mut self, drawing: &mut Drawing, id: &str, nic: &Nic) {
        let cpu = self.cpu(drawing, nic.numa_node);
        self.draw_path(drawing, &cpu, nic.pcie.as_ref(), id);
    }

    /// Gives the id of a NUMA node's box, and draws the box if there is none yet.
    fn cpu(&mut self, drawing: &mut Drawing, numa_node: Option<u32>) -> String {
        let id = cpu_id(numa_node);
        if self.drawn_cpus.insert(id.clone()) {
            drawing.part(&id, &[&id], Part::Cpu);
        }
        id
    }

    fn draw_path(&self, drawing: &mut Drawing, cpu: &str, path: Option<&PciePath>, device: &str) {
        let mut above = cpu;
        for switch in drawn_switches(path) {
            let id = &switch.pci_address;
            drawing.part(id, &["PCIe switch", id], Part::PcieSwitch);
            self.draw_link(drawing, above, id);
            above = id;
        }
        self.draw_link(drawing, above, device);
    }

    fn draw_link(&self, drawing: &mut Drawing, above: &str, below: &str) {
        match self.faulty_links.get(below) {
            Some(label) => drawing.edge(above, below, label, FAULTY_EDGE),
            None => drawing.edge(above, below, "", PLAIN_EDGE),
        }
    }
}

fn cpu_id(numa_node: Option<u32>) -> String {
    match numa_node {
        Some(number) => format!("NUMA {number}"),
        None => "CPU".into(),
    }
}

/// A switch inside a GPU's package is drawn as part of the GPU.
fn drawn_switches(path: Option<&PciePath>) -> impl Iterator<Item = &PcieSwitch> {
    let switches = path.into_iter().flat_map(|path| &path.switches);
    switches.filter(|switch| !switch.on_package)
}

fn says_narrow(finding: &Finding, gpu: &Device) -> bool {
    Code::of(finding) == Some(Code::PcieWidth) && finding.gpus.contains(&gpu.index)
}

/// One link on the way to a GPU.
struct Lanes {
    /// This is the id of the box at its lower end.
    below: String,
    width: Option<u32>,
    max_width: Option<u32>,
}

impl Lanes {
    fn are_some_unused(&self) -> bool {
        self.width.is_some() && self.width < self.max_width
    }

    fn label(&self) -> String {
        match (self.width, self.max_width) {
            (Some(width), Some(most)) => format!("x{width} of {most}"),
            (Some(width), None) => format!("x{width}"),
            (None, _) => String::new(),
        }
    }
}

/// A finding names the GPU, and not the link on the way to it. It is shown on the links that have
/// lanes unused, or on the GPU's own if none is known to.
fn blamed_links(node: &Node, gpu: &Device) -> Vec<Lanes> {
    let path = gpu.pcie.as_ref();
    let uplinks = drawn_switches(path).map(|switch| Lanes {
        below: switch.pci_address.clone(),
        width: switch.uplink.and_then(|link| link.width),
        max_width: switch.uplink.and_then(|link| link.max_width),
    });
    let mut blamed: Vec<Lanes> = uplinks.filter(Lanes::are_some_unused).collect();
    let own = Lanes {
        below: gpu_id(gpu.index),
        width: working_width_among(&node.devices, gpu),
        max_width: path.and_then(|path| path.link?.max_width),
    };
    if own.are_some_unused() || blamed.is_empty() {
        blamed.push(own);
    }
    blamed
}
