//! `topoctl links`.

use anyhow::Result;
use gputopo_proto::v1::{Aspect, Device, GetNvlinksResponse, Link};
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::text::word;
use gputopo_shared::topology::nvlink::version_name;
use gputopo_shared::topology::replies;

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::cli::grades::Grades;
use crate::cli::options::Format;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell};
use crate::cli::{hardware, json, notes, units};
use crate::view::cluster::Cluster;

#[derive(clap::Args)]
pub struct Args {
    /// A row for each link, as in CSV, in place of one for each set of like links
    #[arg(long)]
    each: bool,
}

/// Links of one GPU that share a row.
struct LinkSet<'a> {
    /// The first, which stands for all.
    link: &'a Link,
    indexes: Vec<u32>,
    far_end: String,
}

/// A way to put a GPU's links into sets.
type Grouping = for<'a> fn(&'a Device, &Selected) -> Vec<LinkSet<'a>>;

struct Row<'a> {
    node: &'a str,
    gpu: &'a Device,
    set: LinkSet<'a>,
    grades: &'a Grades<'a>,
}

type Column = table::Column<fn(&Row) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.node.into()),
    Column::new("GPU", "gpu", |row| row.gpu.index.into()),
    Column::csv_only("uuid", |row| Cell::from(&row.gpu.uuid)),
    Column::new("LINKS", "link", indexes),
    Column::table_only("COUNT", count).right(),
    Column::new("KIND", "kind", |row| word(row.set.link.kind()).into()),
    Column::new("VERSION", "version", |row| {
        version_name(row.set.link.version()).into()
    }),
    Column::csv_only("raw_version", |row| row.set.link.raw_version.into()),
    Column::new("STATE", "state", state),
    Column::new("FAR END", "far_end", |row| Cell::from(&row.set.far_end)),
    Column::csv_only("far_link", |row| row.set.link.far_link.into()),
    Column::new("RATE EACH", "nominal_bytes_per_second", |row| {
        units::rate(row.set.link.nominal_bytes_per_second)
    })
    .right(),
    Column::new("SIGNALLING", "signalling_bytes_per_second", |row| {
        units::rate(row.set.link.signalling_bytes_per_second)
    })
    .right(),
];

fn indexes(row: &Row) -> Cell {
    let indexes: IdSet = row.set.indexes.iter().copied().collect();
    indexes.to_string().into()
}

fn count(row: &Row) -> Cell {
    let or_more = if row.set.link.uncounted { "+" } else { "" };
    format!("{}{or_more}", row.set.indexes.len()).into()
}

fn state(row: &Row) -> Cell {
    let severity = row.grades.link_state(row.gpu.index, &row.set.indexes);
    hardware::link_state(row.set.link, severity)
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    match context.format {
        Format::Json => json::print_nodes(context, &cluster, reply)?,
        Format::Table if !args.each => print_rows(context, &cluster, like_links_together)?,
        _ => print_rows(context, &cluster, each_link_alone)?,
    }
    context.finish(&cluster)
}

fn reply(selected: Selected) -> GetNvlinksResponse {
    GetNvlinksResponse {
        freshness: selected.entry.freshness(),
        ..replies::links(selected.node, selected.gpus)
    }
}

fn print_rows(context: &mut Context, cluster: &Cluster, grouping: Grouping) -> Result<()> {
    let assessment = Assessment::new(cluster);
    let mut table = context.table(COLUMNS);
    let mut notes = Vec::new();
    for selected in context.selection.nodes(cluster) {
        let node = selected.name();
        let grades = &Grades::of(&assessment, node);
        for gpu in selected.devices() {
            for set in grouping(gpu, &selected) {
                table.add(&Row {
                    node,
                    gpu,
                    set,
                    grades,
                });
            }
        }
        notes.extend(notes::about(&selected, Aspect::Links));
        if selected.devices().next().is_some() && selected.devices().all(is_known_to_lack_links) {
            notes.push(format!("{node} has no NVLink or XGMI link"));
        }
    }
    context.print_unless_empty(&mut table)?;
    context.say_all(&notes)
}

fn is_known_to_lack_links(gpu: &Device) -> bool {
    gpu.links.is_empty() && notes::reasons(gpu, Aspect::Links).is_empty()
}

fn each_link_alone<'a>(gpu: &'a Device, selected: &Selected) -> Vec<LinkSet<'a>> {
    let sets = gpu.links.iter().map(|link| LinkSet {
        link,
        indexes: vec![link.index],
        far_end: hardware::exact_far_end(link, &selected.node),
    });
    sets.collect()
}

fn like_links_together<'a>(gpu: &'a Device, _: &Selected) -> Vec<LinkSet<'a>> {
    let mut sets: Vec<LinkSet> = Vec::new();
    for link in &gpu.links {
        match sets.iter_mut().find(|set| are_alike(set.link, link)) {
            Some(set) => set.indexes.push(link.index),
            None => sets.push(LinkSet {
                link,
                indexes: vec![link.index],
                far_end: hardware::far_end(link),
            }),
        }
    }
    sets
}

/// Whether two links differ only in their number, and in the switch and port that they reach.
fn are_alike(first: &Link, second: &Link) -> bool {
    let renumbered = Link {
        index: first.index,
        far_link: first.far_link,
        far_switch: first.far_switch,
        ..second.clone()
    };
    *first == renumbered
}
