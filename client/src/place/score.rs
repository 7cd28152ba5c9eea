//! Rating each node for a job, for a scheduler that chooses the node itself.

use std::collections::BTreeMap;

use gputopo_proto::v1::{NodeScore, PlaceRequest, UnknownName};
use gputopo_shared::text::counted;

use super::candidate::Candidate;
use super::candidates::Candidates;
use super::describe::warnings_on;
use super::grades::{Condition, Rate};
use super::guarantee::allow_network;
use super::held::Held;
use super::ids::NodeId;
use super::job::{Job, Size};
use super::listed::ListedGpus;
use super::names::UnknownNames;
use super::one_node::{self, Comparison};
use super::placer::Placer;
use super::selection::NodeShare;
use super::{bottleneck, partitions, spread};
use crate::input::{InputError, invalid};

const BEST_SCORE: usize = 100;

/// What [`Placer::score`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scores {
    /// One for each of the request's candidates that is in the view, or else for each node, in the
    /// view's order.
    pub nodes: Vec<NodeScore>,
    /// What the request named, and the view lacks.
    pub unknown_names: Vec<UnknownName>,
}

/// A node's best set, and how it ranks. The greater rank is the better.
struct Rated<Rank> {
    rank: Rank,
    share: NodeShare,
}

/// The rank of a set of whole GPUs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RankOfGpus {
    condition: Condition,
    /// It counts only for a share of a job that spans nodes.
    rail_rate: Rate,
    on_node: one_node::Rank,
}

/// A node's best set, and its score.
struct Scored {
    score: u32,
    share: NodeShare,
}

impl Placer {
    /// Rates each of `request.candidate_nodes`, or else every node, for a job on one node. For a job
    /// that gives `nodes` and `gpus_per_node`, it rates each as a home for one node's share.
    ///
    /// For a job on one node, the node that [`Self::place`] would choose among them gets 100.
    ///
    /// ```
    /// use gputopo_client::place::Placer;
    /// use gputopo_client::proto::PlaceRequest;
    /// use gputopo_client::{Cluster, Groups, import};
    ///
    /// let linked = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
    /// let apart = linked.replace("NV4", "SYS");
    /// let nodes = [import::parse("a", &apart)?, import::parse("b", linked)?].concat();
    /// let placer = Placer::new(Cluster::new(nodes).into(), Groups::default());
    ///
    /// let scores = placer.score(&PlaceRequest { gpus: 2, ..PlaceRequest::default() })?;
    /// assert!(0 < scores.nodes[0].score && scores.nodes[0].score < 100);
    /// assert_eq!(scores.nodes[1].score, 100);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The request makes no sense, or it has GPUs to include.
    pub fn score(&self, request: &PlaceRequest) -> Result<Scores, InputError> {
        if !request.included.is_empty() {
            return invalid!("a request to score nodes cannot include given GPUs");
        }
        let mut busy = ListedGpus::nothing_in(self);
        let mut unknown = UnknownNames::default();
        Held::of(request).add_to(&mut busy, self, &mut unknown)?;
        let job = Job::new(self, request, &busy, &mut unknown)?;
        let scored = match job.size {
            Size::Partitions(count) => scores_of(rate_partitions(&job, count)),
            Size::Total(gpus) | Size::PerNode { gpus, .. } => scores_of(rate_gpus(&job, gpus)),
        };
        let nodes = self.cluster().distinct().map(|(at, _)| NodeId::at(at));
        let candidates = nodes.filter(|node| job.is_candidate(*node));
        Ok(Scores {
            nodes: candidates
                .map(|node| describe(&job, node, scored.get(&node)))
                .collect(),
            unknown_names: unknown.into_list(),
        })
    }
}

fn rate_gpus(job: &Job, count: u32) -> Vec<Rated<RankOfGpus>> {
    let mut candidates = Candidates::within_nodes(job);
    if spans_nodes(job) {
        candidates = candidates.across_nodes(job);
    }
    let mut comparison = Comparison::new(job, count);
    let all = candidates
        .classes()
        .flat_map(|class| keeping_guarantees(job, class));
    all.filter(|candidate| candidate.free.len() >= count)
        .filter_map(|candidate| rate_candidate(job, &mut comparison, &candidate))
        .collect()
}

/// The GPUs that could be part of a job with these guarantees, given other nodes to go with them.
fn keeping_guarantees(job: &Job, class: &[Candidate]) -> Vec<Candidate> {
    let has_segments = job.segment_nodes() > 1;
    if !spans_nodes(job) && !has_segments {
        class.to_vec()
    } else if job.guarantees.one_node {
        Vec::new()
    } else if has_segments || !allow_network(&job.guarantees) {
        spread::parts_in_domains(job, class)
    } else {
        class.to_vec()
    }
}

fn spans_nodes(job: &Job) -> bool {
    matches!(job.size, Size::PerNode { nodes: 2.., .. })
}

fn rate_candidate(
    job: &Job,
    comparison: &mut Comparison,
    candidate: &Candidate,
) -> Option<Rated<RankOfGpus>> {
    let grades = job.grades_of(candidate);
    let mut conditions = grades.conditions.values_among(candidate.free);
    conditions.find_map(|condition| {
        let best = comparison.improve_on(None, candidate, condition)?;
        let share = best.share();
        let rail_rate = grades.rails.worst_of(share.gpus).flatten();
        let rank = RankOfGpus {
            condition,
            rail_rate: rail_rate.filter(|_| spans_nodes(job)),
            on_node: best.rank,
        };
        Some(Rated { rank, share })
    })
}

fn rate_partitions(job: &Job, count: u32) -> Vec<Rated<partitions::Rank>> {
    let each = partitions::best_on_each_node(job, count).into_iter();
    each.map(|best| Rated {
        rank: best.rank,
        share: best.selection.shares[0],
    })
    .collect()
}

/// Spreads the distinct ranks evenly over the scores. Only the best rank gets the best score.
fn scores_of<Rank: Copy + Ord>(mut rated: Vec<Rated<Rank>>) -> BTreeMap<NodeId, Scored> {
    rated.sort_by_key(|each| each.rank);
    let tiers: Vec<_> = rated.chunk_by(|one, next| one.rank == next.rank).collect();
    let mut scores = BTreeMap::new();
    for (tier, place) in tiers.iter().zip(1..) {
        let score = (BEST_SCORE * place / tiers.len()).max(1) as u32;
        for &Rated { share, .. } in *tier {
            // A node with several models is rated for each, and the best comes last.
            scores.insert(share.node, Scored { score, share });
        }
    }
    scores
}

fn describe(job: &Job, node: NodeId, scored: Option<&Scored>) -> NodeScore {
    let name = job.placer.name(node).into();
    let Some(&Scored { score, share }) = scored else {
        return NodeScore {
            node: name,
            reason: why_not(job, node),
            ..NodeScore::default()
        };
    };
    let warnings = warnings_on(job.placer, share).map(|finding| finding.code.as_str());
    NodeScore {
        node: name,
        score,
        indexes: share.gpus.iter().collect(),
        bottleneck: bottleneck::of(job.placer, &[share]),
        reason: with_findings(warnings),
    }
}

fn with_findings<'a>(codes: impl Iterator<Item = &'a str>) -> String {
    let mut distinct = Vec::new();
    for code in codes {
        if !distinct.contains(&code) {
            distinct.push(code);
        }
    }
    match distinct[..] {
        [] => String::new(),
        [code] => format!("it has the finding {code}"),
        _ => format!("it has the findings {}", distinct.join(", ")),
    }
}

fn why_not(job: &Job, node: NodeId) -> String {
    if let Some(trouble) = job.placer.entry(node).trouble() {
        return trouble;
    }
    if job.excludes(node) {
        return "it is excluded".into();
    }
    let assessed = job.placer.assessed(node);
    let usable = if spans_nodes(job) {
        assessed.fitness().usable_across_nodes()
    } else {
        assessed.fitness().usable()
    };
    let mut reason = format!(
        "no set has the size, the kind and the guarantees asked for; it has {}, of which {} usable and not busy",
        counted(assessed.gpus().len(), "GPU"),
        (usable - job.busy.on(node)).len()
    );
    if usable != assessed.gpus() && assessed.worst().is_some() {
        let codes = assessed.findings().map(|finding| finding.code.as_str());
        reason += &format!("; {}", with_findings(codes));
    }
    reason
}
