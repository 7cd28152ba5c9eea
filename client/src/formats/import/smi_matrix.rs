//! The table that `nvidia-smi topo -m` prints, as people paste it. Cells are told apart by what
//! they hold, because tabs and column positions rarely survive.

use gputopo_proto::v1::{Device, Nic, Node, PathClass, Vendor};
use gputopo_shared::MAX_GPUS_PER_NODE;
use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::text::counted;
use gputopo_shared::topology::node::MAX_LINKS_PER_GPU;

use super::smi_links;
use crate::input::{InputError, excerpt, invalid, numbered_lines};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Nvlinks(usize),
    Pcie(PathClass),
}

struct Header {
    gpus: usize,
    nics: Vec<String>,
    /// How many of CPU Affinity, NUMA Affinity and GPU NUMA ID follow the matrix.
    affinity_columns: usize,
}

struct Row {
    line: usize,
    cells: Vec<Cell>,
    affinities: [IdSet; 3],
}

/// A line's words, without colour escapes, code fences, and the marks of quotes and comments.
fn words(line: &str) -> Vec<String> {
    // Copying often loses the escape character and keeps the rest.
    let plain = strip_ansi_escapes::strip_str(line.replace('\t', " "))
        .replace("^[", "")
        .replace("[4m", " ")
        .replace("[0m", " ");
    let is_gap = |character: char| {
        character.is_whitespace()
            || matches!(
                character,
                '`' | '>' | '|' | '#' | '\u{feff}' | '\u{fffd}' | '\u{241b}' | '\u{200b}'
            )
    };
    plain
        .split(is_gap)
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

fn parse_cell(word: &str) -> Option<Cell> {
    match (word, word.strip_prefix("NV")) {
        ("X", _) => Some(Cell::Pcie(PathClass::SameDevice)),
        ("PIX" | "PXB" | "PHB" | "NODE" | "SYS" | "SOC", _) => {
            PathClass::from_str_name(&format!("PATH_CLASS_{word}")).map(Cell::Pcie)
        }
        (_, links) => links?
            .parse()
            .ok()
            .filter(|links| (1..=MAX_LINKS_PER_GPU).contains(links))
            .map(Cell::Nvlinks),
    }
}

fn is_gpu_name(word: &str) -> bool {
    word.strip_prefix("GPU")
        .is_some_and(|number| number.parse::<u32>().is_ok())
}

fn is_header(words: &[String]) -> bool {
    words.first().is_some_and(|first| first == "GPU0")
        && words
            .get(1)
            .is_none_or(|second| parse_cell(second).is_none())
}

fn parse_header(words: &[String]) -> Result<Header, InputError> {
    let gpus = words
        .iter()
        .zip(0..)
        .take_while(|(word, number)| **word == format!("GPU{number}"))
        .count();
    let nics: Vec<String> = words[gpus..]
        .iter()
        .take_while(|word| *word != "CPU")
        .cloned()
        .collect();
    let is_glued = |name: &&String| {
        name.starts_with("GPU")
            || name.contains("CPU")
            || name.matches("NIC").count() + name.matches("mlx").count() > 1
    };
    if let Some(name) = nics.iter().find(is_glued) {
        return invalid!(
            "the heading {} is out of order, or two run together",
            excerpt(name)
        );
    }
    if gpus > MAX_GPUS_PER_NODE {
        return invalid!("{gpus} GPUs; the limit is {MAX_GPUS_PER_NODE}");
    }
    let rest = words[gpus + nics.len()..].join(" ");
    let known = [
        "",
        "CPU Affinity",
        "CPU Affinity NUMA Affinity",
        "CPU Affinity NUMA Affinity GPU NUMA ID",
    ];
    match known.iter().position(|headings| *headings == rest) {
        Some(affinity_columns) => Ok(Header {
            gpus,
            nics,
            affinity_columns,
        }),
        None => invalid!("unknown headings {}", excerpt(&rest)),
    }
}

/// CPUs, NUMA nodes, and the GPU's own NUMA node. A blank column leaves no word behind.
fn parse_affinities(words: &[String], columns: usize) -> Result<[IdSet; 3], InputError> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let is_number = |word: &str| word.parse::<u32>().is_ok();
    let placed = match words[..] {
        _ if words.len() > columns => {
            return invalid!("{} is one column too many", excerpt(words[columns]));
        }
        _ if words.len() == columns || words.is_empty() => {
            [0, 1, 2].map(|column| words.get(column).copied().unwrap_or(""))
        }
        // A lone number is a NUMA node, in a job whose CPU set hides the GPU's CPUs.
        [only] | [only, "N/A"] if is_number(only) => ["", only, ""],
        [only] | [only, "N/A"] => [only, "", ""],
        _ => return invalid!("an affinity column is missing, and nothing shows which"),
    };
    let set = |word: &str| {
        if word == "N/A" {
            Ok(IdSet::default())
        } else {
            word.parse()
                .map_err(|error| InputError::invalid(format!("{} is {error}", excerpt(word))))
        }
    };
    Ok([set(placed[0])?, set(placed[1])?, set(placed[2])?])
}

fn parse_row(
    line: usize,
    words: &[String],
    gpu: usize,
    header: &Header,
) -> Result<Row, InputError> {
    if words[0] != format!("GPU{gpu}") {
        return invalid!(
            "expected the row of GPU{gpu} (of {} GPUs), found {}",
            header.gpus,
            excerpt(&words.join(" "))
        );
    }
    let width = header.gpus + header.nics.len();
    let cells: Vec<Cell> = words[1..]
        .iter()
        .map_while(|word| parse_cell(word))
        .collect();
    if cells.len() != width {
        let next = words
            .get(1 + cells.len())
            .map_or("the line ends".into(), |word| {
                format!("{} follows", excerpt(word))
            });
        return invalid!(
            "{} for {width} columns, then {next}",
            counted(cells.len(), "cell")
        );
    }
    if cells
        .iter()
        .enumerate()
        .any(|(column, cell)| (*cell == Cell::Pcie(PathClass::SameDevice)) != (column == gpu))
    {
        return invalid!("the X belongs in the column of GPU{gpu}, and only there");
    }
    Ok(Row {
        line,
        cells,
        affinities: parse_affinities(&words[1 + width..], header.affinity_columns)?,
    })
}

pub(super) fn parse(text: &str) -> Result<Node, InputError> {
    let mut lines = numbered_lines(text)
        .map(|(number, line)| (number, words(line)))
        .filter(|(_, words)| !words.is_empty());
    let starts_with_gpu = |(_, words): &(usize, Vec<String>)| {
        words[0] == "GPU0"
            || (words[0].starts_with("GPU")
                && words
                    .get(1)
                    .is_some_and(|cell| parse_cell(cell).is_some() || is_gpu_name(cell)))
    };
    let (header_line, header) = match lines.find(starts_with_gpu) {
        Some((line, words)) if is_header(&words) => (
            line,
            parse_header(&words).map_err(|error| error.at_line(line))?,
        ),
        Some((line, words)) if words.iter().take(2).all(|word| is_gpu_name(word)) => {
            return invalid!(
                "line {line}: the table starts at {}, not GPU0, so it has been cut; paste all of it",
                excerpt(&words[0])
            );
        }
        Some((line, _)) => {
            return invalid!(
                "line {line}: a row of `nvidia-smi topo -m` with no heading line above it"
            );
        }
        None => {
            return invalid!("not a snapshot, `nvidia-smi topo -m` output, or NCCL topology XML");
        }
    };
    let mut rows: Vec<Row> = Vec::new();
    for gpu in 0..header.gpus {
        let Some((line, words)) = lines.next() else {
            let last = rows.last().map_or(header_line, |row| row.line);
            return invalid!(
                "line {last}: the table ends after {gpu} of {} GPU rows",
                header.gpus
            );
        };
        rows.push(parse_row(line, &words, gpu, &header).map_err(|error| error.at_line(line))?);
    }
    check_mirror(&rows)?;

    let mut nic_names = header.nics.clone();
    for (line, words) in lines {
        if is_header(&words) && words.iter().any(|word| word == "Affinity") {
            return invalid!("line {line}: a second table; give each node a file of its own");
        }
        let legend = words[0]
            .strip_suffix(':')
            .and_then(|label| header.nics.iter().position(|nic| nic == label));
        if let (Some(column), [_, name]) = (legend, &words[..]) {
            nic_names[column].clone_from(name);
        }
    }
    Ok(build(&rows, nic_names))
}

/// Link counts may differ by direction, which is a fault of the machine. Classes may not.
fn check_mirror(rows: &[Row]) -> Result<(), InputError> {
    for (a, row) in rows.iter().enumerate() {
        let differs = |b: &usize| matches!((row.cells[*b], rows[*b].cells[a]), (Cell::Pcie(one), Cell::Pcie(other)) if one != other);
        if let Some(b) = (0..a).find(differs) {
            return invalid!(
                "line {}: GPU{a} and GPU{b} disagree on the path between them",
                row.line
            );
        }
    }
    Ok(())
}

fn build(rows: &[Row], nic_names: Vec<String>) -> Node {
    let class = |cell: &Cell| {
        if let Cell::Pcie(class) = cell {
            (*class).into()
        } else {
            0
        }
    };
    let matrix: Vec<&[Cell]> = rows.iter().map(|row| &row.cells[..rows.len()]).collect();
    let (links, inference) = smi_links::infer(&matrix);
    let gpu = |((row, links), index): ((&Row, _), u32)| Device {
        vendor: Vendor::Nvidia.into(),
        nvml_index: Some(index),
        cpu_affinity: row.affinities[0].to_string(),
        numa_affinity: row.affinities[1].to_string(),
        gpu_numa_node: row.affinities[2].iter().next(),
        pcie_distances: row.cells[..rows.len()].iter().map(class).collect(),
        links,
        ..Device::default()
    };
    let nic = |(name, column): (String, usize)| Nic {
        name,
        gpu_distances: rows.iter().map(|row| class(&row.cells[column])).collect(),
        ..Nic::default()
    };
    Node {
        sources: super::source(
            "nvidia-smi topo -m",
            format!(
                "{}, {}{inference}",
                counted(rows.len(), "GPU"),
                counted(nic_names.len(), "NIC")
            ),
        ),
        devices: rows.iter().zip(links).zip(0..).map(gpu).collect(),
        nics: nic_names.into_iter().zip(rows.len()..).map(nic).collect(),
        ..Node::default()
    }
}
