//! One GPU's row of the table.

use gputopo_shared::ids::id_set::IdSet;
use gputopo_shared::text::counted;

use super::cell::Cell;
use super::header::Header;
use super::line::Line;
use crate::input::{InputError, excerpt, invalid};

const NOT_AVAILABLE: &str = "N/A";

pub(super) struct Row {
    pub line_number: usize,
    /// There is one for each GPU, and then one for each NIC.
    pub cells: Vec<Cell>,
    pub affinities: Affinities,
}

impl Row {
    /// Reads `line` as the row of the GPU with this index.
    pub fn parse(line: &Line, gpu: usize, header: &Header) -> Result<Self, InputError> {
        if line.first_word() != format!("GPU{gpu}") {
            return invalid!(
                "expected the row of GPU{gpu} (of {} GPUs), found {}",
                header.gpu_count,
                excerpt(&line.words.join(" "))
            );
        }
        let cells: Vec<Cell> = line.cells().collect();
        let after_cells = &line.words[1 + cells.len()..];
        if cells.len() != header.width() {
            let next = match after_cells.first() {
                Some(word) => format!("{} follows", excerpt(word)),
                None => "the line ends".into(),
            };
            let found = counted(cells.len(), "cell");
            return invalid!("{found} for {} columns, then {next}", header.width());
        }
        let columns_with_x = (0..cells.len()).filter(|column| cells[*column] == Cell::ITSELF);
        if !columns_with_x.eq([gpu]) {
            return invalid!("the X belongs in the column of GPU{gpu}, and only there");
        }
        Ok(Self {
            line_number: line.number,
            cells,
            affinities: Affinities::parse(after_cells, header.affinity_columns)?,
        })
    }
}

/// The columns that follow the matrix. A set is empty where its column says nothing.
#[derive(Default)]
pub(super) struct Affinities {
    pub cpus: IdSet,
    pub numa_nodes: IdSet,
    /// The NUMA node of the GPU's own memory.
    pub gpu_numa_node: IdSet,
}

impl Affinities {
    fn parse(words: &[String], columns: usize) -> Result<Self, InputError> {
        if let Some(extra) = words.get(columns) {
            return invalid!("{} is one column too many", excerpt(extra));
        }
        // A blank column leaves no word behind.
        match words {
            [] => Ok(Self::default()),
            _ if words.len() == columns => Self::from_columns(words),
            [only] => Self::from_lone_word(only),
            [only, last] if last == NOT_AVAILABLE => Self::from_lone_word(only),
            _ => invalid!("an affinity column is missing, and nothing shows which"),
        }
    }

    fn from_columns(words: &[String]) -> Result<Self, InputError> {
        let mut sets = words.iter().map(|word| parse_set(word));
        Ok(Self {
            cpus: sets.next().transpose()?.unwrap_or_default(),
            numa_nodes: sets.next().transpose()?.unwrap_or_default(),
            gpu_numa_node: sets.next().transpose()?.unwrap_or_default(),
        })
    }

    fn from_lone_word(word: &str) -> Result<Self, InputError> {
        let mut affinities = Self::default();
        // A lone number is a NUMA node, in a job whose CPU set hides the GPU's CPUs.
        if word.parse::<u32>().is_ok() {
            affinities.numa_nodes = parse_set(word)?;
        } else {
            affinities.cpus = parse_set(word)?;
        }
        Ok(affinities)
    }
}

fn parse_set(word: &str) -> Result<IdSet, InputError> {
    if word == NOT_AVAILABLE {
        return Ok(IdSet::default());
    }
    word.parse()
        .map_err(|error| InputError::invalid(format!("{} is {error}", excerpt(word))))
}
