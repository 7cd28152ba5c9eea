//! Why a job does not fit, and the best on offer.

mod capacity;
mod included;
mod prospect;

use gputopo_proto::v1::{Guarantees, Placement, Prospect, Refusal};
use gputopo_shared::text::{counted, rate};

use super::bottleneck::bottleneck_text;
use super::candidates::Candidates;
use super::describe::describe;
use super::guarantee::Guarantee;
use super::job::{Job, Size};
use super::unmet::Unmet;
use super::{solve, spread};

/// The refusal for a job that does not fit. It tries the job with less and less asked of it, and
/// blames what it had to give up.
pub fn of(job: &Job) -> Refusal {
    Refusal {
        prospect: prospect::of(job).into(),
        ..with_its_cause(job)
    }
}

/// Nodes that have left may be back soon, as in a rollout of the agents.
pub fn allow_for_absent_nodes(refusal: &mut Refusal) {
    if refusal.prospect() == Prospect::Never {
        refusal.set_prospect(Prospect::Unknown);
    }
}

fn with_its_cause(job: &Job) -> Refusal {
    if let Some(refusal) = for_a_guarantee(job) {
        return refusal;
    }
    let without_guarantees = job.with_guarantees(Guarantees::default());
    let mut bare = without_guarantees.clone();
    bare.included.clear();
    if !job.included.is_empty()
        && let Some(offer) = placement(&bare)
    {
        let obstacle = included::obstacle(&without_guarantees);
        return Refusal {
            unmet: Unmet::Included.name().into(),
            message: format!("the GPUs that must be included cannot be: {obstacle}"),
            best_on_offer: Some(offer),
            ..Refusal::default()
        };
    }
    Refusal {
        unmet: Unmet::Capacity.name().into(),
        message: capacity::shortage(&bare),
        ..Refusal::default()
    }
}

fn placement(job: &Job) -> Option<Placement> {
    solve::best(job).map(|selection| describe(job.placer, &selection))
}

/// Blames a guarantee that is in the way by itself. If there is none, it drops them one after
/// another, and blames the one at which the job fits.
fn for_a_guarantee(job: &Job) -> Option<Refusal> {
    let all = Guarantee::ALL;
    let each_alone = all.chunks(1);
    let more_and_more = (2..=all.len()).map(|count| &all[..count]);
    let mut tried = vec![job.guarantees];
    for dropped in each_alone.chain(more_and_more) {
        let kept = without(job.guarantees, dropped);
        if tried.contains(&kept) {
            continue;
        }
        tried.push(kept);
        if let Some(offer) = placement(&job.with_guarantees(kept)) {
            let blamed = *dropped.last()?;
            return Some(Refusal {
                unmet: Unmet::Guarantee(blamed).name().into(),
                message: why_unmet(job, blamed, &offer),
                best_on_offer: Some(offer),
                ..Refusal::default()
            });
        }
    }
    None
}

fn without(mut guarantees: Guarantees, dropped: &[Guarantee]) -> Guarantees {
    for guarantee in dropped {
        guarantee.remove_from(&mut guarantees);
    }
    guarantees
}

fn why_unmet(job: &Job, guarantee: Guarantee, offer: &Placement) -> String {
    let bottleneck = offer.bottleneck.as_ref();
    let bottleneck = bottleneck.map(bottleneck_text).unwrap_or_default();
    match guarantee {
        Guarantee::NicNearEachGpu => "too few free healthy GPUs have a NIC near them".into(),
        Guarantee::MinBytesPerSecond => format!(
            "no set is sure to have {}; the best has a bottleneck of {bottleneck}",
            rate(job.guarantees.min_bytes_per_second)
        ),
        Guarantee::Linked => format!(
            "no free healthy set is all joined by NVLink, XGMI or UALink; \
             the best has a bottleneck of {bottleneck}"
        ),
        Guarantee::OneNode => format!(
            "it does not fit one node; the most free healthy GPUs on one are {}",
            Candidates::within_nodes(job).most_on_one_node()
        ),
        Guarantee::OneDomain => format!(
            "it does not fit one domain; the largest free healthy domain has {}",
            most_in_one_domain(job)
        ),
        Guarantee::SegmentNodes => format!(
            "whole segments of {} in one fabric domain each come to only {}",
            counted(job.segment_nodes(), "node"),
            counted(
                spread::most_nodes_in_segments(
                    job,
                    &Candidates::within_nodes(job).across_nodes(job)
                ),
                "free healthy node"
            )
        ),
    }
}

/// One node meets the guarantee of one domain too.
fn most_in_one_domain(job: &Job) -> String {
    let candidates = Candidates::within_nodes(job);
    let on_one_node = candidates.iter().map(|node| job.supply(node)).max();
    let on_several = spread::most_supply_in_a_domain(job, &candidates.across_nodes(job));
    let most = on_several.max(on_one_node.unwrap_or(0));
    match job.size {
        Size::PerNode { gpus, .. } => {
            format!("{} with {}", counted(most, "node"), counted(gpus, "GPU"))
        }
        Size::Total(_) | Size::Partitions(_) => counted(most, "GPU"),
    }
}
