//! The heading line of the table.

use gputopo_shared::MAX_GPUS_PER_NODE;

use crate::input::{InputError, excerpt, invalid, too_large};

/// The headings after the matrix, by the number of columns that they make. Newer drivers print more.
const AFFINITY_HEADINGS: [&str; 4] = [
    "",
    "CPU Affinity",
    "CPU Affinity NUMA Affinity",
    "CPU Affinity NUMA Affinity GPU NUMA ID",
];

pub(super) struct Header {
    pub gpu_count: usize,
    /// Each is a device's name, or a label such as `NIC0` that the legend explains.
    pub nics: Vec<String>,
    /// How many of CPU Affinity, NUMA Affinity and GPU NUMA ID follow the matrix.
    pub affinity_columns: usize,
}

impl Header {
    pub fn parse(words: &[String]) -> Result<Self, InputError> {
        let gpu_count = (0..)
            .zip(words)
            .take_while(|(gpu, word)| **word == format!("GPU{gpu}"))
            .count();
        let nics: Vec<String> = words[gpu_count..]
            .iter()
            .take_while(|word| *word != "CPU")
            .cloned()
            .collect();
        if let Some(heading) = nics.iter().find(|heading| !can_be_one_nic(heading)) {
            return invalid!(
                "the heading {} is out of order, or two run together",
                excerpt(heading)
            );
        }
        if gpu_count > MAX_GPUS_PER_NODE {
            return too_large!("{gpu_count} GPUs; the limit is {MAX_GPUS_PER_NODE}");
        }
        let rest = words[gpu_count + nics.len()..].join(" ");
        let Some(affinity_columns) = AFFINITY_HEADINGS.iter().position(|known| *known == rest)
        else {
            return invalid!("unknown headings {}", excerpt(&rest));
        };
        Ok(Self {
            gpu_count,
            nics,
            affinity_columns,
        })
    }

    /// How many cells each row has.
    pub fn width(&self) -> usize {
        self.gpu_count + self.nics.len()
    }
}

/// Pasting can lose the tab between two headings.
fn can_be_one_nic(heading: &str) -> bool {
    let nic_names = heading.matches("NIC").count() + heading.matches("mlx").count();
    !heading.starts_with("GPU") && !heading.contains("CPU") && nic_names <= 1
}
