//! The table that `nvidia-smi topo -m` prints, as people paste it.

mod cell;
mod header;
mod line;
mod links;
mod row;

use cell::Cell;
use gputopo_proto::v1::{Device, Nic, Node, Vendor};
use header::Header;
use line::Line;
use links::Nvlinks;
use row::Row;

use super::imported;
use crate::input::{InputError, excerpt, invalid, numbered_lines};
use crate::view::entry::Entry;

pub(super) fn recognises(text: &str) -> bool {
    // Splitting a line into words is slow, and only those that name a GPU can matter.
    numbered_lines(text)
        .filter(|(_, text)| text.contains("GPU"))
        .filter_map(|(number, text)| Line::new(number, text))
        .any(|line| is_only_of_this_table(&line))
}

/// Other tools also print tables of `GPU0`, `GPU1` and so on, and `nvidia-smi topo -p2p` even has
/// the `X`. What sets this one apart is its affinity headings and its names for paths.
fn is_only_of_this_table(line: &Line) -> bool {
    let names_a_path = line.cells().any(|cell| cell != Cell::ITSELF);
    // With one GPU and no other column, a table has neither of those.
    let is_row_of_lone_gpu = line.words == ["GPU0", "X"];
    line.is_of_a_table() && (line.has_affinity_headings() || names_a_path || is_row_of_lone_gpu)
}

pub(super) fn parse(name: &str, text: &str) -> Result<Vec<Entry>, InputError> {
    let mut lines = line::lines(text);
    let Some(first_line) = lines.find(Line::is_of_a_table) else {
        return invalid!("it holds no table of GPUs");
    };
    let header = read_header(&first_line).map_err(|error| error.at_line(first_line.number))?;
    let rows = read_rows(&mut lines, &header, first_line.number)?;
    check_symmetry(&rows)?;
    let nic_names = read_nic_names(lines, &header)?;
    imported::entries(name, vec![node_of(&rows, nic_names)])
}

fn read_header(first_line: &Line) -> Result<Header, InputError> {
    if first_line.is_header() {
        Header::parse(&first_line.words)
    } else if first_line.starts_with_gpu_names() {
        invalid!(
            "the table starts at {}, not GPU0, so it has been cut; paste all of it",
            excerpt(first_line.first_word())
        )
    } else {
        invalid!("a row of `nvidia-smi topo -m` with no heading line above it")
    }
}

/// Takes the GPUs' rows from `lines`. The NICs' rows add nothing to them.
fn read_rows(
    lines: &mut impl Iterator<Item = Line>,
    header: &Header,
    header_line_number: usize,
) -> Result<Vec<Row>, InputError> {
    let gpu_count = header.gpu_count;
    let mut rows: Vec<Row> = Vec::new();
    for gpu in 0..gpu_count {
        let Some(line) = lines.next() else {
            let last = rows
                .last()
                .map_or(header_line_number, |row| row.line_number);
            return invalid!("line {last}: the table ends after {gpu} of {gpu_count} GPU rows");
        };
        rows.push(Row::parse(&line, gpu, header).map_err(|error| error.at_line(line.number))?);
    }
    Ok(rows)
}

/// Link counts may differ by direction, which is a fault of the machine. Paths over PCIe cannot, so
/// there a difference is damage to the text.
fn check_symmetry(rows: &[Row]) -> Result<(), InputError> {
    for (gpu, row) in rows.iter().enumerate() {
        for (peer, peers_row) in rows[..gpu].iter().enumerate() {
            if let Cell::Pcie(there) = row.cells[peer]
                && let Cell::Pcie(back) = peers_row.cells[gpu]
                && there != back
            {
                return invalid!(
                    "line {}: GPU{gpu} and GPU{peer} disagree on the path between them",
                    row.line_number
                );
            }
        }
    }
    Ok(())
}

/// The NICs' names, from their headings and from legend lines such as `NIC0: mlx5_0`.
fn read_nic_names(
    lines_after_rows: impl Iterator<Item = Line>,
    header: &Header,
) -> Result<Vec<String>, InputError> {
    let mut names = header.nics.clone();
    for line in lines_after_rows {
        if line.is_header() && line.has_affinity_headings() {
            return invalid!(
                "line {}: a second table; give each node a file of its own",
                line.number
            );
        }
        if let [label, name] = &line.words[..]
            && let Some(label) = label.strip_suffix(':')
            && let Some(nic) = header.nics.iter().position(|heading| heading == label)
        {
            names[nic].clone_from(name);
        }
    }
    Ok(names)
}

fn node_of(rows: &[Row], nic_names: Vec<String>) -> Node {
    let gpu_count = rows.len();
    let link_counts = rows
        .iter()
        .map(|row| row.cells[..gpu_count].iter().map(|cell| cell.nvlinks()))
        .map(Vec::from_iter);
    let nvlinks = Nvlinks::infer(link_counts.collect());

    let mut node = Node::default();
    for (gpu, row) in rows.iter().enumerate() {
        node.devices.push(Device {
            vendor: Vendor::Nvidia.into(),
            nvml_index: Some(gpu as u32),
            cpu_affinity: row.affinities.cpus.to_string(),
            numa_affinity: row.affinities.numa_nodes.to_string(),
            gpu_numa_node: row.affinities.gpu_numa_node.iter().next(),
            pcie_distances: row.cells[..gpu_count].iter().map(distance).collect(),
            links: nvlinks.of_gpu(gpu),
            ..Device::default()
        });
    }
    for (column, name) in (gpu_count..).zip(nic_names) {
        let cells = rows.iter().map(|row| &row.cells[column]);
        node.nics.push(Nic {
            name,
            gpu_distances: cells.map(distance).collect(),
            ..Nic::default()
        });
    }
    imported::set_source(&mut node, "nvidia-smi topo -m", nvlinks.remark());
    node
}

/// A cell's path over PCIe, as the API's lists hold it.
fn distance(cell: &Cell) -> i32 {
    cell.pcie_class().into()
}
