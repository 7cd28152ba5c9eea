//! `topoctl place`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use gputopo_proto::v1::place_response::Outcome;
use gputopo_proto::v1::{Guarantees, PlaceRequest, Prospect, Refusal, Vendor};
use gputopo_shared::runtime::cli::exit;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::groups::{check_groups, read_groups};
use crate::cli::options::Format;
use crate::cli::output::remark;
use crate::cli::roster::Roster;
use crate::cli::{gpu_list, json, placement, summary};
use crate::discovery::hosts::expand;
use crate::place::{PlaceError, Placer};
use crate::transport::aggregator::Aggregator;

#[derive(clap::Args)]
#[command(group(size_of_job()))]
pub struct Args {
    /// GPUs in all
    #[arg(long, value_name = "COUNT")]
    gpus: Option<u32>,
    /// Nodes, each with --gpus-per-node
    #[arg(long, value_name = "COUNT", requires = "gpus_per_node")]
    node_count: Option<u32>,
    /// GPUs on each of --node-count nodes
    #[arg(long, value_name = "COUNT", requires = "node_count")]
    gpus_per_node: Option<u32>,
    /// MIG slices or AMD partitions, on one node
    #[arg(long, value_name = "COUNT")]
    partitions: Option<u32>,
    /// The MIG profile of --partitions, such as 1g.10gb
    #[arg(long, requires = "partitions")]
    profile: Option<String>,
    /// What other jobs hold: NODE:0,3, NODE for all of it, or @FILE; may be repeated
    #[arg(long, value_name = "NODE:GPUS|@FILE")]
    busy: Vec<String>,
    /// GPUs that the job must get, written like --busy
    #[arg(long, value_name = "NODE:GPUS|@FILE")]
    include: Vec<String>,
    /// Nodes not to use
    #[arg(long, value_name = "HOSTLIST")]
    exclude: Vec<String>,
    /// Only this vendor's GPUs
    #[arg(long)]
    vendor: Option<VendorName>,
    /// Only models with these words in their name, such as H100
    #[arg(long)]
    model: Option<String>,
    /// The least memory of each GPU, such as 80GB or 64GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    min_memory: Option<u64>,
    /// Let the job have several models of one vendor
    #[arg(long)]
    mixed_models: bool,
    /// Also hand out GPUs whose only fault is links that are down
    #[arg(long)]
    allow_degraded: bool,
    /// The site's switches or blocks: Slurm's topology, or the output of ibnetdiscover
    #[arg(long, value_name = "FILE")]
    groups: Option<PathBuf>,
    /// All GPUs on one node
    #[arg(long, help_heading = "Guarantees")]
    same_node: bool,
    /// All GPUs on one node or in one fabric domain
    #[arg(long, help_heading = "Guarantees")]
    same_domain: bool,
    /// All GPUs joined by NVLink, XGMI or UALink
    #[arg(long, help_heading = "Guarantees")]
    linked: bool,
    /// The least bottleneck, one way, such as 100GB/s
    #[arg(long, value_name = "RATE", value_parser = parse_rate, help_heading = "Guarantees")]
    min_bandwidth: Option<u64>,
    /// A NIC near each GPU
    #[arg(long, help_heading = "Guarantees")]
    near_nic: bool,
    /// Each run of this many nodes in one fabric domain
    #[arg(long, value_name = "NODES", help_heading = "Guarantees", value_parser = clap::value_parser!(u32).range(1..))]
    segment: Option<u32>,
}

/// Exactly one of these flags must be given.
fn size_of_job() -> clap::ArgGroup {
    let flags = ["gpus", "node_count", "partitions"];
    clap::ArgGroup::new("size").required(true).args(flags)
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum VendorName {
    Nvidia,
    Amd,
}

/// A unit is required, and its `B` must be a capital: `100Gb/s` is an eighth of `100GB/s`.
fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    match text.parse::<ByteSize>() {
        Ok(size) if text.ends_with('B') => Ok(size.as_u64()),
        _ => Err("give a unit in bytes, such as GB or GiB"),
    }
}

fn parse_rate(text: &str) -> Result<u64, &'static str> {
    parse_bytes(text.trim_end_matches("/s"))
}

impl Args {
    fn request(&self, roster: &Roster) -> Result<PlaceRequest> {
        let vendor = match self.vendor {
            Some(VendorName::Nvidia) => Vendor::Nvidia,
            Some(VendorName::Amd) => Vendor::Amd,
            None => Vendor::Unspecified,
        };
        Ok(PlaceRequest {
            gpus: self.gpus.unwrap_or(0),
            nodes: self.node_count.unwrap_or(0),
            gpus_per_node: self.gpus_per_node.unwrap_or(0),
            partitions: self.partitions.unwrap_or(0),
            partition_profile: self.profile.clone().unwrap_or_default(),
            busy: gpu_list::parse(&self.busy, roster).context("--busy")?,
            included: gpu_list::parse(&self.include, roster).context("--include")?,
            excluded_nodes: expand(&self.exclude.join(",")).context("--exclude")?,
            vendor: vendor.into(),
            model: self.model.clone().unwrap_or_default(),
            min_memory_bytes: self.min_memory.unwrap_or(0),
            allow_mixed_models: self.mixed_models,
            allow_degraded: self.allow_degraded,
            guarantees: Some(Guarantees {
                one_node: self.same_node,
                one_domain: self.same_domain,
                linked: self.linked,
                min_bytes_per_second: self.min_bandwidth.unwrap_or(0),
                nic_near_each_gpu: self.near_nic,
                segment_nodes: self.segment.unwrap_or(0),
            }),
            allocations: Vec::new(),
            candidate_nodes: Vec::new(),
        })
    }
}

/// The placer's answer, and the nodes that it was asked about.
struct Answer {
    outcome: Outcome,
    roster: Roster,
    asked_count: usize,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let Answer {
        outcome,
        roster,
        asked_count,
    } = match context.aggregator() {
        Some(aggregator) if args.groups.is_none() => ask(context, &aggregator, &args).await?,
        _ => place_here(context, &args).await?,
    };
    let status = match outcome {
        Outcome::Placement(placement) => {
            roster.check(&placement.unknown_names)?;
            placement::print(context, &placement)?;
            exit::FINE
        }
        Outcome::Refusal(refusal) => {
            roster.check(&refusal.unknown_names)?;
            print_refusal(context, refusal)?;
            exit::FAILED
        }
    };
    // A placement is sound without the nodes that did not answer, so they are only named.
    let status_of_view = context.finish_with(&roster.troubles)?;
    if roster.troubles.len() == asked_count {
        Ok(status_of_view)
    } else {
        Ok(status)
    }
}

async fn place_here(context: &Context, args: &Args) -> Result<Answer> {
    let groups = read_groups(args.groups.as_deref())?;
    let cluster = context.load().await?;
    check_groups(&groups, &cluster)?;
    let roster = Roster::of(context, &cluster);
    let placer = Placer::new(cluster.into(), groups);
    let outcome = match placer.place(&args.request(&roster)?) {
        Ok(placement) => Outcome::Placement(placement),
        Err(PlaceError::Refused(refusal)) => Outcome::Refusal(*refusal),
        Err(PlaceError::Invalid(error)) => return Err(error.into()),
    };
    Ok(Answer {
        outcome,
        asked_count: roster.len(),
        roster,
    })
}

/// The aggregator knows the site's groups, and no node needs to be fetched.
async fn ask(context: &Context, aggregator: &Aggregator, args: &Args) -> Result<Answer> {
    let mut roster = Roster::of_summary(summary::fetch(aggregator).await?);
    let candidates: BTreeSet<String> = context.typed_names()?.into_iter().collect();
    let mut asked_count = roster.len();
    if !candidates.is_empty() {
        roster
            .troubles
            .retain(|trouble| candidates.contains(&trouble.node));
        asked_count = candidates.len();
    }
    let request = PlaceRequest {
        candidate_nodes: candidates.into_iter().collect(),
        ..args.request(&roster)?
    };
    let asking = aggregator.call(|mut service| async move { service.place(request).await });
    let outcome = asking.await?.outcome;
    Ok(Answer {
        outcome: outcome.context("the aggregator's answer is of a kind that this release lacks")?,
        roster,
        asked_count,
    })
}

fn print_refusal(context: &mut Context, mut refusal: Refusal) -> Result<()> {
    if context.format == Format::Json {
        let offer = refusal.best_on_offer.take();
        let mut json = serde_json::to_value(&refusal)?;
        if let Some(offer) = offer {
            json["bestOnOffer"] = placement::to_json(&offer)?;
        }
        json::print(context, &json!({ "nodes": [], "refusal": json }))?;
    }
    remark(&format!("no placement: {}", refusal.message));
    remark(match refusal.prospect() {
        Prospect::WhenFree => "it will fit once other jobs have ended",
        Prospect::AfterRepair => "it will not fit until something is repaired",
        Prospect::Never => "it will never fit these nodes",
        Prospect::Unknown | Prospect::Unspecified => {
            "whether it can ever fit depends on hardware that cannot be seen now"
        }
    });
    Ok(())
}
