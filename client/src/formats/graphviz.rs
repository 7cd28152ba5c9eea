//! Pictures of a node and of a cluster's domains, in Graphviz's DOT language. Faults are red.

use std::collections::{BTreeMap, BTreeSet};

use gputopo_proto::v1::*;
use gputopo_shared::text::{counted, printable};
use gputopo_shared::topology::graph::LinkGraph;
use gputopo_shared::topology::pcie::home_numa_node;
use gputopo_shared::topology::wiring::is_up;

use crate::analysis::check::Report;

use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;

const STYLE: &str = "  graph [fontname=Helvetica, labelloc=t, nodesep=0.2, ranksep=0.5];
  node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", fillcolor=white];
  edge [fontname=Helvetica, fontsize=9, color=gray40];\n";
const RED_EDGE: &str = "color=red, fontcolor=red, penwidth=2";

/// Lines as one quoted string. No outside text can end it, or bring an escape or an entity.
fn quoted(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        printable(line)
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
    };
    format!(
        "\"{}\"",
        lines
            .iter()
            .filter(|line| !line.is_empty())
            .map(escape)
            .collect::<Vec<_>>()
            .join(r"\n")
    )
}

/// Statements in the order first given, each once.
#[derive(Default)]
struct Drawing {
    text: String,
    seen: BTreeSet<String>,
}

impl Drawing {
    fn add(&mut self, statement: String) {
        if self.seen.insert(statement.clone()) {
            self.text += &format!("  {statement};\n");
        }
    }

    fn shape(&mut self, id: &str, lines: &[&str], fill: &str, worst: Option<Severity>) {
        let colours = match worst {
            Some(Severity::Fail) => "fillcolor=\"#ffd6d6\", color=red, penwidth=2".into(),
            Some(Severity::Warn) => format!("fillcolor=\"{fill}\", color=darkorange, penwidth=2"),
            Some(_) => "fillcolor=gray85, style=\"filled,dashed\"".into(),
            None => format!("fillcolor=\"{fill}\""),
        };
        self.add(format!(
            "{} [label={}, {colours}]",
            quoted(&[id]),
            quoted(lines)
        ));
    }

    fn edge(&mut self, from: &str, to: &str, label: &str, style: &str) {
        self.add(format!(
            "{} -- {} [label={}, {style}]",
            quoted(&[from]),
            quoted(&[to]),
            quoted(&[label])
        ));
    }

    /// Hangs a device off its CPU, through its PCIe switches.
    fn attach(&mut self, id: &str, numa: Option<u32>, path: Option<&PciePath>, c2c: bool) {
        let mut above = numa.map_or("CPU".into(), |numa| format!("NUMA {numa}"));
        if !self.seen.contains(&above) {
            self.seen.insert(above.clone());
            self.shape(&above, &[&above], "#dbe7f6", None);
        }
        if c2c {
            return self.edge(&above, id, "C2C", "penwidth=2");
        }
        let switches = path
            .iter()
            .flat_map(|path| &path.switches)
            .filter(|switch| !switch.on_package);
        let hops = switches
            .map(|switch| (switch.pci_address.as_str(), switch.uplink))
            .chain([(id, path.and_then(|path| path.link))]);
        for (below, link) in hops {
            if below != id {
                self.shape(below, &["PCIe switch", below], "#f0f0f0", None);
            }
            match link
                .and_then(|link| {
                    gputopo_shared::topology::pcie::working_width(&link).zip(link.max_width)
                })
                .filter(|(width, most)| width < most)
            {
                Some((width, most)) => {
                    self.edge(&above, below, &format!("x{width} of {most}"), RED_EDGE)
                }
                None => self.edge(&above, below, "", "style=solid"),
            }
            above = below.into();
        }
    }

    fn finish(self, title: &[&str]) -> String {
        format!(
            "graph gputopo {{\n  label={};\n{STYLE}{}}}\n",
            quoted(title),
            self.text
        )
    }
}

/// One node: CPUs, PCIe switches, GPUs, NICs and links. `findings` are the node's own.
pub fn node(name: &str, node: &Node, findings: &[&Finding]) -> String {
    let mut drawing = Drawing::default();
    for numa in node
        .host
        .iter()
        .flat_map(|host| &host.numa_nodes)
        .filter(|numa| !numa.cpus.is_empty())
    {
        let id = format!("NUMA {}", numa.id);
        drawing.shape(&id, &[&id, &format!("CPUs {}", numa.cpus)], "#dbe7f6", None);
        drawing.seen.insert(id);
    }
    for gpu in &node.devices {
        let (id, own) = (
            format!("GPU {}", gpu.index),
            findings
                .iter()
                .filter(|finding| finding.gpus.contains(&gpu.index)),
        );
        let lines: Vec<&str> = [id.as_str(), &gpu.pci_address]
            .into_iter()
            .chain(own.clone().map(|finding| finding.code.as_str()))
            .collect();
        drawing.shape(
            &id,
            &lines,
            "#dff0d8",
            own.map(|finding| finding.severity()).max(),
        );
        drawing.attach(
            &id,
            home_numa_node(gpu),
            gpu.pcie.as_ref(),
            gpu.c2c.is_some(),
        );
    }
    for nic in &node.nics {
        let is_about_it = |finding: &&&Finding| {
            finding.code == "nic-down" && finding.message.starts_with(&format!("{} ", nic.name))
        };
        let id = format!("NIC {}", nic.name);
        drawing.shape(
            &id,
            &[&nic.name],
            "#fdf1d6",
            findings
                .iter()
                .filter(is_about_it)
                .map(|finding| finding.severity())
                .max(),
        );
        drawing.attach(&id, nic.numa_node, nic.pcie.as_ref(), false);
    }
    draw_links(&mut drawing, node);
    let models = node
        .devices
        .iter()
        .map(|gpu| gpu.model.as_str())
        .filter(|model| !model.is_empty())
        .collect::<BTreeSet<_>>();
    let node_wide = findings
        .iter()
        .filter(|finding| finding.gpus.is_empty())
        .map(|finding| finding.code.as_str());
    drawing.finish(
        &[name]
            .into_iter()
            .chain(models)
            .chain(node_wide)
            .collect::<Vec<_>>(),
    )
}

fn draw_links(drawing: &mut Drawing, node: &Node) {
    let graph = LinkGraph::new(&node.devices);
    for (index, gpu) in node.devices.iter().enumerate() {
        // (up, down) for each far end; `None` is the switches.
        let mut bundles = BTreeMap::<Option<u32>, (u32, u32)>::new();
        for link in gpu.links.iter().filter(|link| {
            link.far_end() == FarEnd::Switch || link.far_gpu.is_some_and(|far| far > gpu.index)
        }) {
            let (up, down) = bundles.entry(link.far_gpu).or_default();
            (*up, *down) = (
                *up + u32::from(is_up(link)),
                *down + u32::from(link.state() == LinkState::Down),
            );
        }
        let id = format!("GPU {index}");
        if gpu.links.is_empty() && graph.to_switch(index).links > 0 {
            drawing.shape("switches", &["UALink pod"], "#e6dcf5", None);
            drawing.edge(&id, "switches", "", "color=forestgreen, penwidth=2");
        }
        for (far_gpu, (up, down)) in bundles.into_iter().filter(|(_, counts)| *counts != (0, 0)) {
            let (label, style) = if down > 0 {
                (format!("{up} of {}", up + down), RED_EDGE.into())
            } else {
                (
                    up.to_string(),
                    format!("color=forestgreen, penwidth={}", up.min(3)),
                )
            };
            match far_gpu {
                // Edges between GPUs of one rank would run over each other, so each bundle is a knot below them.
                Some(far) => {
                    let knot = format!("link {index}-{far}");
                    drawing.add(format!(
                        "{} [label={}, shape=ellipse, width=0, height=0, margin=0.02, {style}]",
                        quoted(&[&knot]),
                        quoted(&[&label])
                    ));
                    [&id, &format!("GPU {far}")].into_iter().for_each(|end| {
                        drawing.edge(end, &knot, "", &format!("{style}, minlen=2"))
                    });
                }
                None => {
                    drawing.shape("switches", &["NVSwitches"], "#e6dcf5", None);
                    drawing.edge(&id, "switches", &label, &style);
                }
            }
        }
    }
}

/// The fabric domains. Healthy nodes share a box, and each one with a finding has its own.
pub fn cluster(cluster: &Cluster, report: &Report) -> String {
    let (mut drawing, findings) = (Drawing::default(), report.by_position(cluster));
    drawing.add("rankdir=LR".into());
    let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
    for (id, members) in cluster.domain_members() {
        let members: Vec<(usize, u64)> = members
            .iter()
            .map(|member| (member.position, member.gpus.bits()))
            .collect();
        let gpus: u32 = members.iter().map(|(_, gpus)| gpus.count_ones()).sum();
        drawing.shape(
            id,
            &[
                id,
                &format!(
                    "{}, {}",
                    counted(members.len(), "node"),
                    counted(gpus, "GPU")
                ),
            ],
            "#e6dcf5",
            None,
        );
        groups.push((
            id.into(),
            members.into_iter().map(|(position, _)| position).collect(),
        ));
    }
    let outside = cluster.distinct().filter(|(_, entry)| {
        entry
            .data
            .as_ref()
            .is_none_or(|data| data.domains.is_empty())
    });
    groups.push((
        "no fabric domain".into(),
        outside.map(|(position, _)| position).collect(),
    ));

    for (id, positions) in groups.iter().filter(|(_, positions)| !positions.is_empty()) {
        let name = |position: &usize| cluster.entries()[*position].name();
        drawing.edge("network", id, "", "style=dashed");
        let (healthy, flawed): (Vec<usize>, Vec<usize>) = positions
            .iter()
            .partition(|position| findings[**position].is_empty());
        if !healthy.is_empty() {
            let (own_id, list) = (format!("{id} healthy"), compress(healthy.iter().map(name)));
            drawing.shape(
                &own_id,
                &list.split_inclusive("],").collect::<Vec<_>>(),
                "#dff0d8",
                None,
            );
            drawing.edge(id, &own_id, "", "style=solid");
        }
        for position in flawed {
            let codes: BTreeSet<&str> = findings[position]
                .iter()
                .map(|finding| finding.code.as_str())
                .collect();
            let own_id = format!("node {}", name(&position));
            drawing.shape(
                &own_id,
                &[name(&position)]
                    .into_iter()
                    .chain(codes)
                    .collect::<Vec<_>>(),
                "#dff0d8",
                findings[position]
                    .iter()
                    .map(|finding| finding.severity())
                    .max(),
            );
            drawing.edge(id, &own_id, "", "style=solid");
        }
    }
    drawing.finish(&[&counted(cluster.distinct().count(), "node")])
}

#[cfg(test)]
mod tests {
    #[test]
    fn outside_text_cannot_leave_its_quotes() {
        assert_eq!(
            super::quoted(&["a\"];x[\\N\n&lt;", "b"]),
            r#""a\"];x[\\N\\n&amp;lt;\nb""#
        );
    }
}
