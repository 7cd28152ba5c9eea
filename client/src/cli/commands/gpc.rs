//! `topoctl gpc`.

use anyhow::Result;
use gputopo_proto::v1::{
    Aspect, Device, GetGpcMasksResponse, Gpc, GpcLayout, Origin, ShaderCounts,
};
use gputopo_shared::text::word;
use gputopo_shared::topology::replies;

use crate::cli::context::Context;
use crate::cli::options::Format;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell};
use crate::cli::{json, notes};
use crate::view::cluster::Cluster;

/// One huge mask from an agent or a file must not pad all the others without limit.
const MAX_MASK_DIGITS: usize = 256;
const HEX_PREFIX: &str = "0x";

/// One GPC of an NVIDIA GPU, or the shader counts of an AMD GPU.
#[derive(Clone, Copy)]
struct Row<'a> {
    node: &'a str,
    gpu: &'a Device,
    source: &'a str,
    gpc: Option<&'a Gpc>,
    /// The masks of one GPU are padded to the same length.
    mask_digits: usize,
    shaders: ShaderCounts,
}

type Column = table::Column<fn(&Row) -> Cell>;

const GPU_COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |row| row.node.into()),
    Column::new("GPU", "gpu", |row| row.gpu.index.into()),
    Column::csv_only("uuid", |row| Cell::from(&row.gpu.uuid)),
    Column::new("SOURCE", "source", |row| row.source.into()),
];

const GPC_COLUMNS: &[Column] = &[
    Column::new("GPC", "gpc", |row| row.gpc.map(|gpc| gpc.id).into()).right(),
    Column::new("TPCS", "tpcs", |row| {
        row.gpc.map(|gpc| gpc.tpc_count).into()
    })
    .right(),
    Column::new("TPC MASK", "tpc_mask", mask),
];

const SHADER_COLUMNS: &[Column] = &[
    Column::new("XCCS", "xccs", |row| row.shaders.xccs.into()).right(),
    Column::new("ENGINES", "shader_engines", |row| {
        row.shaders.shader_engines.into()
    })
    .right(),
    Column::new("CUS", "compute_units", |row| {
        row.shaders.compute_units.into()
    })
    .right(),
    Column::new("CU SLOTS", "compute_unit_slots", |row| {
        row.shaders.compute_unit_slots.into()
    })
    .right(),
];

fn mask(row: &Row) -> Cell {
    let Some(gpc) = row.gpc else {
        return Cell::default();
    };
    let digits = gpc.tpc_mask.trim_start_matches(HEX_PREFIX);
    let width = row.mask_digits;
    Cell::with_raw(format!("{HEX_PREFIX}{digits:0>width$}"), &gpc.tpc_mask)
}

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    match context.format {
        Format::Json => json::print_nodes(context, &cluster, reply)?,
        Format::Csv => print_csv(context, &cluster)?,
        _ => print_tables(context, &cluster)?,
    }
    context.finish(&cluster)
}

fn reply(selected: Selected) -> GetGpcMasksResponse {
    GetGpcMasksResponse {
        freshness: selected.entry.freshness(),
        ..replies::gpcs(selected.node, selected.gpus)
    }
}

/// CSV has one header, so the rows of both vendors share it.
fn print_csv(context: &mut Context, cluster: &Cluster) -> Result<()> {
    let mut table = context.table(&[GPU_COLUMNS, GPC_COLUMNS, SHADER_COLUMNS].concat());
    for selected in context.selection.nodes(cluster) {
        for_each_row(&selected, |row| table.add(row));
    }
    context.print(&mut table)
}

fn print_tables(context: &mut Context, cluster: &Cluster) -> Result<()> {
    let mut gpcs = context.table(&[GPU_COLUMNS, GPC_COLUMNS].concat());
    let mut shaders = context.table(&[GPU_COLUMNS, SHADER_COLUMNS].concat());
    let mut notes = Vec::new();
    for selected in context.selection.nodes(cluster) {
        for_each_row(&selected, |row| match row.gpc {
            Some(_) => gpcs.add(row),
            None => shaders.add(row),
        });
        notes.extend(notes::about(&selected, Aspect::Gpc));
        if selected.entry.agent().map(|agent| agent.origin()) == Some(Origin::Imported) {
            let node = selected.name();
            notes.push(format!("{node}: this kind of file holds no GPC layout"));
        }
    }
    if gpcs.has_rows() {
        context.print(&mut gpcs)?;
        context.say("From Hopper on, these are not launch masks.")?;
    }
    context.print_unless_empty(&mut shaders)?;
    context.say_all(&notes)
}

fn for_each_row(selected: &Selected, mut add: impl FnMut(&Row)) {
    for gpu in selected.devices() {
        let Some(layout) = &gpu.gpc else { continue };
        let blank = Row {
            node: selected.name(),
            gpu,
            source: &word(layout.source()),
            gpc: None,
            mask_digits: mask_digits(layout),
            shaders: ShaderCounts::default(),
        };
        for gpc in &layout.gpcs {
            let gpc = Some(gpc);
            add(&Row { gpc, ..blank });
        }
        if let Some(shaders) = layout.shader_counts {
            add(&Row { shaders, ..blank });
        }
    }
}

fn mask_digits(layout: &GpcLayout) -> usize {
    let longest = layout.gpcs.iter().map(|gpc| gpc.tpc_mask.len()).max();
    let digits = longest.unwrap_or(0).saturating_sub(HEX_PREFIX.len());
    digits.min(MAX_MASK_DIGITS)
}
