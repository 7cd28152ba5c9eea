//! `topoctl matrix`.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;
use gputopo_proto::v1::{Device, GpuPair, Nic, PathClass};
use gputopo_shared::text::printable;
use gputopo_shared::topology::graph::{LinkGraph, class_label, pair_label};
use gputopo_shared::topology::pcie::distance_at;

use crate::cli::context::Context;
use crate::cli::json;
use crate::cli::options::Format;
use crate::cli::selection::Selected;
use crate::cli::table::{self, Cell, Grid, Layout};
use crate::discovery::hosts::compress;
use crate::view::cluster::Cluster;

const BYTES_PER_GIGABYTE: f64 = 1e9;
const UNKNOWN: &str = "?";
/// An empty cell would print as a dash.
const BLANK_TITLE: &str = " ";

#[derive(clap::Args)]
pub struct Args {
    /// Show each pair's one-way rate in GB/s in place of its path
    #[arg(long)]
    bandwidth: bool,
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let cluster = context.load().await?;
    match context.format {
        Format::Json => json::print_nodes(context, &cluster, to_json)?,
        Format::Csv => print_csv(context, &cluster)?,
        _ if args.bandwidth => print_matrices(context, &cluster, rate_cell)?,
        _ => print_matrices(context, &cluster, path_cell)?,
    }
    context.finish(&cluster)
}

/// One selected GPU, and its path to each selected GPU, itself included.
struct Paths<'a> {
    gpu: &'a Device,
    pairs: Vec<GpuPair>,
}

fn paths_of<'a>(selected: &'a Selected) -> Vec<Paths<'a>> {
    let graph = LinkGraph::new(&selected.node.devices);
    let mut all = Vec::new();
    for gpu in selected.devices() {
        let peers = selected.devices();
        let pairs = peers.map(|peer| graph.pair(gpu.index as usize, peer.index as usize));
        all.push(Paths {
            gpu,
            pairs: pairs.collect(),
        });
    }
    all
}

fn nic_label(gpu: &Device, nic: &Nic) -> Option<&'static str> {
    class_label(distance_at(&nic.gpu_distances, gpu.index as usize))
}

/// Every list but `nics` has an item for each selected GPU. `None` is unknown.
#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct MatrixJson {
    gpus: Vec<u32>,
    nics: Vec<String>,
    matrix: Vec<Vec<Option<String>>>,
    bytes_per_second: Vec<Vec<Option<u64>>>,
    gpu_nic: Vec<Vec<Option<&'static str>>>,
    cpu_affinity: Vec<Option<String>>,
    numa_affinity: Vec<Option<String>>,
    gpu_numa_id: Vec<Option<String>>,
}

fn to_json(selected: Selected) -> MatrixJson {
    let nics = &selected.node.nics;
    let mut json = MatrixJson {
        nics: nics.iter().map(|nic| nic.name.clone()).collect(),
        ..MatrixJson::default()
    };
    for Paths { gpu, pairs } in paths_of(&selected) {
        let rates = pairs.iter().map(|pair| pair.bytes_per_second);
        let to_nics = nics.iter().map(|nic| nic_label(gpu, nic));
        let numa_id = gpu.gpu_numa_node.map(|id| id.to_string());
        json.gpus.push(gpu.index);
        json.matrix.push(pairs.iter().map(pair_label).collect());
        json.bytes_per_second.push(rates.collect());
        json.gpu_nic.push(to_nics.collect());
        json.cpu_affinity.push(if_known(&gpu.cpu_affinity));
        json.numa_affinity.push(if_known(&gpu.numa_affinity));
        json.gpu_numa_id.push(numa_id);
    }
    json
}

fn if_known(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// The path from a GPU to another, or to a NIC.
struct Row<'a> {
    node: &'a str,
    gpu: u32,
    peer: &'a str,
    path: Option<&'a str>,
    bytes_per_second: Option<u64>,
}

type Column = table::Column<fn(&Row) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::csv_only("node", |row| row.node.into()),
    Column::csv_only("gpu", |row| row.gpu.into()),
    Column::csv_only("peer", |row| row.peer.into()),
    Column::csv_only("path", |row| row.path.into()),
    Column::csv_only("bytes_per_second", |row| row.bytes_per_second.into()),
];

fn print_csv(context: &mut Context, cluster: &Cluster) -> Result<()> {
    let mut table = context.table(COLUMNS);
    for selected in context.selection.nodes(cluster) {
        for Paths { gpu, pairs } in paths_of(&selected) {
            for pair in pairs.iter().filter(|pair| pair.second != gpu.index) {
                table.add(&Row {
                    node: selected.name(),
                    gpu: gpu.index,
                    peer: &format!("gpu{}", pair.second),
                    path: pair_label(pair).as_deref(),
                    bytes_per_second: pair.bytes_per_second,
                });
            }
            for nic in &selected.node.nics {
                table.add(&Row {
                    node: selected.name(),
                    gpu: gpu.index,
                    peer: &nic.name,
                    path: nic_label(gpu, nic),
                    bytes_per_second: None,
                });
            }
        }
        context.print(&mut table)?;
    }
    Ok(())
}

fn path_cell(pair: &GpuPair) -> Cell {
    let cell = Cell::from(pair_label(pair).unwrap_or_else(|| UNKNOWN.into()));
    match pair.path_class() {
        PathClass::Nvlink | PathClass::Xgmi | PathClass::Ualink => cell.good(),
        _ => cell,
    }
}

fn rate_cell(pair: &GpuPair) -> Cell {
    match pair.bytes_per_second {
        _ if pair.path_class() == PathClass::SameDevice => path_cell(pair),
        Some(rate) => format!("{:.0}", rate as f64 / BYTES_PER_GIGABYTE).into(),
        None => UNKNOWN.into(),
    }
}

/// The nodes whose matrices print alike.
struct Alike<'a> {
    /// How many other matrices had been seen before the first of these nodes.
    rank: usize,
    names: Vec<&'a str>,
}

/// Writes each matrix once, under the names of all the nodes that have it.
fn print_matrices(
    context: &mut Context,
    cluster: &Cluster,
    pair_cell: fn(&GpuPair) -> Cell,
) -> Result<()> {
    let mut by_text = HashMap::<Vec<u8>, Alike>::new();
    for selected in context.selection.nodes(cluster) {
        let unseen = Alike {
            rank: by_text.len(),
            names: Vec::new(),
        };
        let alike = by_text.entry(draw(&selected, pair_cell)?).or_insert(unseen);
        alike.names.push(selected.name());
    }
    let mut matrices = Vec::from_iter(by_text);
    matrices.sort_by_key(|(_, alike)| alike.rank);
    for (text, alike) in matrices {
        if alike.rank > 0 {
            writeln!(context.out)?;
        }
        writeln!(context.out, "{}", printable(&compress(alike.names)))?;
        context.out.write_all(&text)?;
    }
    Ok(())
}

fn draw(selected: &Selected, pair_cell: fn(&GpuPair) -> Cell) -> io::Result<Vec<u8>> {
    if selected.devices().next().is_none() {
        return Ok(b"no GPU\n".into());
    }
    let nics = &selected.node.nics;
    let mut titles = vec![Cell::from(BLANK_TITLE)];
    titles.extend(selected.devices().map(gpu_title));
    titles.extend(nics.iter().map(|nic| Cell::from(&nic.name)));
    titles.extend(["CPUS", "NUMA"].map(Cell::from));

    let mut grid = Grid::new(vec![Layout::default(); titles.len()]);
    grid.add(titles);
    for Paths { gpu, pairs } in paths_of(selected) {
        let to_nics = nics.iter().map(|nic| nic_label(gpu, nic));
        let mut cells = vec![gpu_title(gpu)];
        cells.extend(pairs.iter().map(pair_cell));
        cells.extend(to_nics.map(|label| label.unwrap_or(UNKNOWN).into()));
        cells.extend([&gpu.cpu_affinity, &gpu.numa_affinity].map(Cell::from));
        grid.add(cells);
    }
    let mut text = Vec::new();
    grid.drain_into(&mut text)?;
    Ok(text)
}

fn gpu_title(gpu: &Device) -> Cell {
    format!("GPU{}", gpu.index).into()
}
