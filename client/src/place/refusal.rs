//! Why a job does not fit, and the best on offer.

use gputopo_proto::v1::{Bottleneck, Effect, Guarantees, Placement, Refusal};
use gputopo_shared::text::{counted, rate};

use super::job::{Job, Size};
use super::{attempt, partitions, spread};
use crate::analysis::check::covered_gpus;
use crate::view::cluster::bits;

type Relax = fn(&mut Guarantees);

const GUARANTEES: [(&str, Relax); 5] = [
    ("nic_near_each_gpu", |guarantees| {
        guarantees.nic_near_each_gpu = false
    }),
    ("min_bytes_per_second", |guarantees| {
        guarantees.min_bytes_per_second = 0
    }),
    ("linked", |guarantees| guarantees.linked = false),
    ("one_node", |guarantees| guarantees.one_node = false),
    ("one_domain", |guarantees| guarantees.one_domain = false),
];

pub(super) fn explain(job: Job) -> Refusal {
    let without = |relax: &[(&str, Relax)]| {
        let mut guarantees = job.guarantees;
        relax.iter().for_each(|(_, relax)| relax(&mut guarantees));
        (guarantees != job.guarantees).then(|| {
            attempt(&Job {
                guarantees,
                ..job.clone()
            })
        })?
    };
    // One guarantee that stands in the way alone; else the last of as few as together do.
    let alone = (0..GUARANTEES.len()).map(|which| (which, &GUARANTEES[which..=which]));
    let together = (1..GUARANTEES.len()).map(|which| (which, &GUARANTEES[..=which]));
    if let Some((which, choice)) = alone
        .chain(together)
        .find_map(|(which, relax)| Some((which, without(relax)?)))
    {
        let (unmet, offer) = (GUARANTEES[which].0, job.placer.describe(&choice));
        return Refusal {
            unmet: unmet.into(),
            message: unmet_guarantee(&job, unmet, &offer),
            best_on_offer: Some(offer),
        };
    }
    let relaxed = Job {
        guarantees: Guarantees::default(),
        ..job.clone()
    };
    let mut without_included = relaxed.clone();
    without_included.included.clear();
    match (!job.included.is_empty())
        .then(|| attempt(&without_included))
        .flatten()
    {
        Some(choice) => Refusal {
            unmet: "included".into(),
            message: format!(
                "the GPUs that must be included cannot be: {}",
                obstacle_to_including(&relaxed)
            ),
            best_on_offer: Some(job.placer.describe(&choice)),
        },
        None => Refusal {
            unmet: "capacity".into(),
            message: capacity(&without_included),
            best_on_offer: None,
        },
    }
}

fn obstacle_to_including(job: &Job) -> String {
    let (placer, candidates) = (job.placer, job.candidates_by_class().concat());
    for (&position, &wanted) in &job.included {
        let on_node = candidates
            .iter()
            .filter(|candidate| candidate.node as usize == position);
        let mut free = on_node.fold(0, |free, candidate| free | candidate.free);
        if job.included.len() > 1
            || job
                .size
                .on_one_node()
                .is_none_or(|gpus| gpus > free.count_ones())
        {
            free &= !placer.nodes[position].without_network;
        }
        let Some(gpu) = bits(wanted & !free).next() else {
            continue;
        };
        let (name, entry) = (placer.name(position), &placer.cluster.entries()[position]);
        let fault = placer.assessment.at(position).findings().find(|finding| {
            finding.effect() != Effect::Advisory && covered_gpus(finding).contains(gpu as u32)
        });
        let reason = match (entry.trouble(), fault) {
            (Some(trouble), _) => return format!("{name}: {trouble}"),
            _ if job.busy.touched(position) >> gpu & 1 == 1 => "is busy".into(),
            _ if job.is_excluded(position) => "is on an excluded node".into(),
            (_, Some(fault)) => format!("has the finding {}", fault.code),
            _ => "is sliced, is unreadable, or is not of the kind asked for".into(),
        };
        return format!("{name} gpu{gpu} {reason}");
    }
    "they are of different models or more than the job, or too few others go with them".into()
}

fn unmet_guarantee(job: &Job, unmet: &str, offer: &Placement) -> String {
    let classes = job.candidates();
    let on_a_node = classes
        .iter()
        .flatten()
        .map(|candidate| candidate.free.count_ones())
        .max()
        .unwrap_or(0);
    let in_a_domain = job
        .spanning_candidates()
        .iter()
        .flat_map(|class| spread::domain_capacities(job, class))
        .map(|(_, free)| free)
        .max()
        .unwrap_or(0);
    let best = offer
        .bottleneck
        .as_ref()
        .map_or(String::new(), bottleneck_text);
    match unmet {
        "nic_near_each_gpu" => "too few free healthy GPUs have a NIC near them".into(),
        "min_bytes_per_second" => format!(
            "no set is sure to have {}; the best has a bottleneck of {best}",
            rate(job.guarantees.min_bytes_per_second)
        ),
        "linked" => format!(
            "no free healthy set is all joined by NVLink, XGMI or UALink; the best has a bottleneck of {best}"
        ),
        "one_node" => {
            format!("it does not fit one node; the most free healthy GPUs on one are {on_a_node}")
        }
        _ => format!(
            "it does not fit one domain; the largest free healthy domain has {}",
            counted(in_a_domain.max(on_a_node), "GPU")
        ),
    }
}

/// A bottleneck in words.
pub fn bottleneck_text(bottleneck: &Bottleneck) -> String {
    let amount = match (bottleneck.bytes_per_second, bottleneck.links) {
        (Some(bytes), _) => format!(
            "{}{} each way",
            if bottleneck.upper_bound {
                "at most "
            } else {
                ""
            },
            rate(bytes)
        ),
        (None, Some(links)) => format!("{} of unknown rate", counted(links, "link")),
        (None, None) => "unknown rate".into(),
    };
    format!("{amount}, at {}", bottleneck.location)
}

fn capacity(job: &Job) -> String {
    if !job.class_of_kind.is_empty() && job.class_of_kind.iter().all(Option::is_none) {
        return "no GPU is known to be of that vendor, model and memory size".into();
    }
    let classes = job.spanning_candidates();
    if spread::fits_on_mixed_link_layers(job, &classes) {
        return "it would need nodes whose NICs are of different link layers, which NCCL cannot connect".into();
    }
    let most = |measure: &dyn Fn(u32) -> u32| {
        classes
            .iter()
            .map(|class| {
                class
                    .iter()
                    .map(|candidate| measure(candidate.free.count_ones()))
                    .sum::<u32>()
            })
            .max()
            .unwrap_or(0)
    };
    let kind = if job.request.allow_mixed_models {
        "vendor"
    } else {
        "model"
    };
    match job.size {
        Size::Total(wanted) => format!(
            "{} wanted; the most that are free, healthy, suitable and of one {kind} are {}",
            counted(wanted, "GPU"),
            most(&|free| free).max(
                job.candidates()
                    .iter()
                    .flatten()
                    .map(|candidate| candidate.free.count_ones())
                    .max()
                    .unwrap_or(0)
            )
        ),
        Size::PerNode { nodes, gpus } => {
            format!(
                "{} wanted; the most of one {kind} with {gpus} free, healthy and suitable GPUs are {}",
                counted(nodes, "node"),
                most(&|free| u32::from(free >= gpus))
            )
        }
        Size::Partitions(wanted) => {
            let mut most = 0;
            partitions::for_each_stock(job, |_, stock| {
                most = most.max(stock.iter().map(|free| free.count_ones()).sum())
            });
            format!(
                "{} wanted; the most that are free, healthy and suitable on one node are {most}",
                counted(wanted, "partition")
            )
        }
    }
}
