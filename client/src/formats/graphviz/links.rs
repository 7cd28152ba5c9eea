//! The NVLink, XGMI and UALink links of a node's GPUs.

use std::collections::{BTreeMap, HashSet};

use gputopo_proto::v1::{Device, FarEnd, Finding, Link, LinkState, Node};
use gputopo_shared::topology::graph::LinkGraph;
use gputopo_shared::topology::wiring::is_up;

use super::dot::{DASHED_EDGE, Drawing, FAULTY_EDGE, Part, gpu_id};

/// All of a node's switches share one box.
const SWITCHES_ID: &str = "switches";
/// An edge is a point wider for each link, up to this.
const MAX_EDGE_WIDTH_POINTS: u32 = 3;
/// The driver does not say how many links lead to a pod.
const POD_EDGE_WIDTH_POINTS: u32 = 2;

/// What a bundle of links joins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Ends {
    ToSwitches { gpu: u32 },
    BetweenGpus { lower: u32, higher: u32 },
}

impl Ends {
    /// It is `None` for a link whose far end is not in the picture.
    fn of(gpu: &Device, link: &Link) -> Option<Self> {
        match link.far_gpu {
            Some(far) if far != gpu.index => Some(Self::BetweenGpus {
                lower: gpu.index.min(far),
                higher: gpu.index.max(far),
            }),
            None if link.far_end() == FarEnd::Switch => Some(Self::ToSwitches { gpu: gpu.index }),
            _ => None,
        }
    }

    /// Both GPUs report the links between them, so only one may count them.
    fn counting_gpu(self) -> u32 {
        match self {
            Self::ToSwitches { gpu } => gpu,
            Self::BetweenGpus { lower, .. } => lower,
        }
    }
}

/// The links that join the same two ends.
#[derive(Default)]
struct Bundle {
    up: u32,
    down: u32,
}

impl Bundle {
    fn label(&self) -> String {
        if self.down == 0 {
            self.up.to_string()
        } else {
            format!("{} of {}", self.up, self.up + self.down)
        }
    }

    /// Links can be down with no finding of their own, as those to a lost GPU are.
    fn style_without_finding(&self) -> String {
        if self.down == 0 {
            working_style(self.up.min(MAX_EDGE_WIDTH_POINTS))
        } else {
            DASHED_EDGE.into()
        }
    }
}

fn working_style(width_points: u32) -> String {
    format!("color=forestgreen, penwidth={width_points}")
}

pub(super) fn draw_links(drawing: &mut Drawing, node: &Node, findings: &[&Finding]) {
    let graph = LinkGraph::new(&node.devices);
    let faulty = faulty_bundles(node, findings);
    for (position, gpu) in node.devices.iter().enumerate() {
        if gpu.links.is_empty() && graph.to_switch(position).links > 0 {
            let style = working_style(POD_EDGE_WIDTH_POINTS);
            drawing.part(SWITCHES_ID, &["UALink pod"], Part::Fabric);
            drawing.edge(&gpu_id(gpu.index), SWITCHES_ID, "", &style);
        }
        for (ends, bundle) in bundles_counted_by(gpu) {
            let style = if faulty.contains(&ends) {
                FAULTY_EDGE.into()
            } else {
                bundle.style_without_finding()
            };
            draw_bundle(drawing, ends, &bundle.label(), &style);
        }
    }
}

/// The bundles that hold a link that a finding names, at either end.
fn faulty_bundles(node: &Node, findings: &[&Finding]) -> HashSet<Ends> {
    let mut faulty = HashSet::new();
    for gpu in &node.devices {
        for link in &gpu.links {
            if findings.iter().any(|finding| names(finding, gpu, link)) {
                faulty.extend(Ends::of(gpu, link));
            }
        }
    }
    faulty
}

fn names(finding: &Finding, gpu: &Device, link: &Link) -> bool {
    let subject = finding.subject.as_ref();
    finding.gpus.contains(&gpu.index)
        && subject.is_some_and(|subject| subject.links.contains(&link.index))
}

/// A link that is not fitted, or whose state is unknown, is not drawn.
fn bundles_counted_by(gpu: &Device) -> BTreeMap<Ends, Bundle> {
    let mut bundles = BTreeMap::<Ends, Bundle>::new();
    for link in &gpu.links {
        let ends = Ends::of(gpu, link).filter(|ends| ends.counting_gpu() == gpu.index);
        let Some(ends) = ends else { continue };
        if is_up(link) {
            bundles.entry(ends).or_default().up += 1;
        } else if link.state() == LinkState::Down {
            bundles.entry(ends).or_default().down += 1;
        }
    }
    bundles
}

fn draw_bundle(drawing: &mut Drawing, ends: Ends, label: &str, style: &str) {
    match ends {
        Ends::ToSwitches { gpu } => {
            drawing.part(SWITCHES_ID, &["NVSwitches"], Part::Fabric);
            drawing.edge(&gpu_id(gpu), SWITCHES_ID, label, style);
        }
        // Edges between GPUs of one rank would run over each other, so each bundle is drawn as a
        // knot below them.
        Ends::BetweenGpus { lower, higher } => {
            let knot = format!("link {lower}-{higher}");
            let knot_style = format!("shape=ellipse, width=0, height=0, margin=0.02, {style}");
            drawing.vertex(&knot, &[label], &knot_style);
            for gpu in [lower, higher] {
                drawing.edge(&gpu_id(gpu), &knot, "", &format!("{style}, minlen=2"));
            }
        }
    }
}
