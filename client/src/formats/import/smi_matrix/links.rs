//! Links from a matrix of `NV<n>` cells.
//!
//! Between all of eight GPUs, `NV12` means 12 links from each to a switch, not 84 direct ones. The
//! matrix does not say which it is, so that is inferred.

use gputopo_proto::v1::{FarEnd, Link, LinkKind, LinkState};

/// The link counts of GPUs that come on switches: 6 in DGX-2, 8 on A800 and H800, 12 on A100, 18 on
/// H100 and B200, and 36 on Rubin.
const SWITCHED_LINK_COUNTS: [usize; 5] = [6, 8, 12, 18, 36];

/// No board links more GPUs than this directly, each to all the others.
const LARGEST_FULL_MESH: usize = 4;

/// No GPU has more links than this that lead straight to other GPUs.
const MOST_DIRECT_LINKS: usize = 18;

/// Where a node's NVLinks are taken to lead.
#[derive(Clone, Copy)]
enum Layout {
    NoLinks,
    Direct,
    Switched,
    /// The counts fit both. It is taken as switched, which promises less.
    Ambiguous,
}

/// The NVLinks of one node.
pub(super) struct Nvlinks {
    /// The count in each cell, by row and then column.
    reported: Vec<Vec<usize>>,
    layout: Layout,
}

impl Nvlinks {
    /// `reported` must be square.
    pub fn infer(reported: Vec<Vec<usize>>) -> Self {
        let layout = layout_of(&reported);
        Self { reported, layout }
    }

    /// What was inferred, for a person to read.
    pub fn remark(&self) -> Option<&'static str> {
        match self.layout {
            Layout::NoLinks => None,
            Layout::Direct => Some("NVLinks inferred to be direct"),
            Layout::Switched => Some("NVLinks inferred to be switched"),
            Layout::Ambiguous => Some(
                "NVLinks may be switched or direct, and are taken as switched, \
                 which is the lower figure",
            ),
        }
    }

    pub fn of_gpu(&self, gpu: usize) -> Vec<Link> {
        let mut links = Vec::new();
        match self.layout {
            Layout::Switched | Layout::Ambiguous => {
                let count = to_best_peer(&self.reported, gpu);
                add_links(&mut links, count, FarEnd::Switch, None);
            }
            Layout::Direct | Layout::NoLinks => {
                for (peer, count) in (0..).zip(&self.reported[gpu]) {
                    add_links(&mut links, *count, FarEnd::Gpu, Some(peer));
                }
            }
        }
        links
    }
}

fn add_links(links: &mut Vec<Link>, count: usize, far_end: FarEnd, far_gpu: Option<u32>) {
    for _ in 0..count {
        links.push(Link {
            index: links.len() as u32,
            kind: LinkKind::Nvlink.into(),
            state: LinkState::Up.into(),
            far_end: far_end.into(),
            far_gpu,
            ..Link::default()
        });
    }
}

/// The links that both GPUs of a pair report.
fn between(reported: &[Vec<usize>], a: usize, b: usize) -> usize {
    reported[a][b].min(reported[b][a])
}

/// Through a switch a pair has the lesser of its two GPUs' counts. So this is a GPU's own count, if
/// the node is switched.
fn to_best_peer(reported: &[Vec<usize>], gpu: usize) -> usize {
    let counts = (0..reported.len()).map(|peer| between(reported, gpu, peer));
    counts.max().unwrap_or(0)
}

fn layout_of(reported: &[Vec<usize>]) -> Layout {
    let gpus = 0..reported.len();
    let own_counts: Vec<usize> = gpus
        .clone()
        .map(|gpu| to_best_peer(reported, gpu))
        .collect();
    let linked_gpus = own_counts.iter().filter(|count| **count > 0).count();
    let most_links = own_counts.iter().copied().max().unwrap_or(0);
    if linked_gpus == 0 {
        return Layout::NoLinks;
    }

    let fits_a_switch = gpus
        .into_iter()
        .all(|a| (0..a).all(|b| between(reported, a, b) == own_counts[a].min(own_counts[b])));
    let is_more_than_a_pair = linked_gpus > 2;
    let suggests_a_switch = linked_gpus > LARGEST_FULL_MESH
        || (is_more_than_a_pair && SWITCHED_LINK_COUNTS.contains(&most_links));
    let links_if_direct = (linked_gpus - 1) * most_links;
    if !fits_a_switch || !suggests_a_switch {
        Layout::Direct
    } else if links_if_direct <= MOST_DIRECT_LINKS {
        Layout::Ambiguous
    } else {
        Layout::Switched
    }
}
