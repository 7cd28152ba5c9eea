//! `topoctl place`.

use std::path::PathBuf;
use std::sync::Arc;

use gputopo_shared::topology::graph::class_label;

use super::prelude::*;
use crate::cli::gpu_list;
use crate::discovery::groups::Groups;
use crate::discovery::hosts::{compress, expand};
use crate::place::{PlaceError, Placer, bottleneck_text};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("size").required(true).args(["gpus", "node_count", "partitions"])))]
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
    #[arg(long, value_parser = ["nvidia", "amd"])]
    vendor: Option<String>,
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
    /// The site's racks and switches, as Slurm's tree topology.conf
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
}

/// A unit is required, and its `B` must be a capital: `100Gb/s` is an eighth of `100GB/s`.
fn parse_bytes(text: &str) -> Result<u64, String> {
    let size = text
        .ends_with('B')
        .then(|| text.parse::<bytesize::ByteSize>().ok())
        .flatten();
    size.map(|size| size.as_u64())
        .ok_or("give a unit in bytes, such as GB or GiB".into())
}

fn parse_rate(text: &str) -> Result<u64, String> {
    parse_bytes(text.trim_end_matches("/s"))
}

pub fn read_groups(path: Option<&PathBuf>) -> Result<Groups> {
    Ok(path
        .map(|path| Groups::read(path))
        .transpose()?
        .unwrap_or_default())
}

/// A file about other nodes would silently leave the racks out of every answer.
pub fn check_groups(groups: &Groups, cluster: &Cluster) -> Result<()> {
    let names = cluster
        .entries()
        .iter()
        .map(crate::view::entry::Entry::name);
    let ungrouped: Vec<&str> = names
        .filter(|name| !groups.of_node.contains_key(*name))
        .collect();
    if !groups.all.is_empty() && !ungrouped.is_empty() {
        let is_partly_grouped = ungrouped.len() < cluster.entries().len();
        let list = compress(ungrouped);
        ensure!(
            is_partly_grouped,
            "--groups names none of the nodes, which are {list}"
        );
        remark(&printable(&format!("in no group: {list}")));
    }
    Ok(())
}

impl Args {
    fn request(&self, cluster: &Cluster) -> Result<PlaceRequest> {
        Ok(PlaceRequest {
            gpus: self.gpus.unwrap_or(0),
            nodes: self.node_count.unwrap_or(0),
            gpus_per_node: self.gpus_per_node.unwrap_or(0),
            partitions: self.partitions.unwrap_or(0),
            partition_profile: self.profile.clone().unwrap_or_default(),
            busy: gpu_list::parse(&self.busy, cluster).context("--busy")?,
            included: gpu_list::parse(&self.include, cluster).context("--include")?,
            excluded_nodes: expand(&self.exclude.join(",")).context("--exclude")?,
            vendor: self
                .vendor
                .as_ref()
                .and_then(|vendor| {
                    Vendor::from_str_name(&format!("VENDOR_{}", vendor.to_uppercase()))
                })
                .unwrap_or_default()
                .into(),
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
            }),
        })
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    ensure!(
        context.selectors.is_empty(),
        "`place` takes --gpus COUNT; to name GPUs, use --include or --busy"
    );
    let groups = read_groups(args.groups.as_ref())?;
    let cluster = Arc::new(context.load().await?);
    check_groups(&groups, &cluster)?;
    let status = match Placer::new(cluster.clone(), groups).place(&args.request(&cluster)?) {
        Ok(placement) => print(context, &placement).map(|()| exit::FINE)?,
        Err(PlaceError::Invalid(error)) => return Err(error.into()),
        Err(PlaceError::Refused(refusal)) => {
            if context.format == Format::Json {
                json::print(context, &json!({ "nodes": [], "refusal": refusal }))?;
            }
            remark(&printable(&format!("no placement: {}", refusal.message)));
            exit::FAILED
        }
    };
    // A placement is sound without the nodes that did not answer, so they are only named.
    let view_status = context.finish(&cluster)?;
    Ok(if cluster.entries().len() == cluster.troubled().count() {
        view_status
    } else {
        status
    })
}

pub fn print(context: &mut Context, placement: &Placement) -> Result<()> {
    let names = compress(placement.nodes.iter().map(|node| node.name.as_str()));
    match context.format {
        Format::Json => return json::print(context, placement),
        Format::Hostlist => return context.print_hostlist(&names),
        Format::Table | Format::Csv => {}
    }
    let mut table = context.table(&[
        "NODE|node",
        "GPU|gpu",
        "UUID|uuid",
        "pci_address",
        "CPUS|cpus",
        "NUMA|numa_node",
        "NIC",
        "nic",
        "NIC PATH|nic_distance",
        "nics",
    ])?;
    for (node, gpu) in placement
        .nodes
        .iter()
        .flat_map(|node| node.gpus.iter().map(move |gpu| (node, gpu)))
    {
        let parts = gpu
            .partitions
            .iter()
            .map(|part| (format!("{}.{}", gpu.index, part.index), &part.uuid));
        for (index, uuid) in parts.chain(
            gpu.partitions
                .is_empty()
                .then(|| (gpu.index.to_string(), &gpu.uuid)),
        ) {
            table.add(cells![
                &node.name,
                index,
                uuid,
                &gpu.pci_address,
                &gpu.cpus,
                gpu.numa_node,
                gpu.nics.join(","),
                &gpu.nic,
                class_label(gpu.nic_distance()),
                gpu.nics.join(",")
            ]);
        }
    }
    context.print(table)?;
    let domain = Some(&placement.domain_id)
        .filter(|id| !id.is_empty())
        .map(|id| format!(" in domain {id}"))
        .unwrap_or_default();
    context.say(&format!(
        "{} on {names}{domain}",
        counted(
            placement
                .nodes
                .iter()
                .map(|node| node.gpus.len())
                .sum::<usize>(),
            "GPU"
        )
    ))?;
    let notes = [
        placement
            .bottleneck
            .as_ref()
            .map(|bottleneck| format!("bottleneck: {}", bottleneck_text(bottleneck))),
                placement.bottleneck.as_ref().filter(|bottleneck| bottleneck.upper_bound).map(|_| "no known links join all of these nodes, so expect the network".into()),
        placement
            .health_assumed
            .then(|| "health was assumed: an imported file shows little of it, and may not name the model".into()),
        placement
            .approximate
            .then(|| "a node had more than 16 free GPUs, so a better set may exist".into()),
    ];
    notes
        .iter()
        .flatten()
        .try_for_each(|note| context.say(note))
}
