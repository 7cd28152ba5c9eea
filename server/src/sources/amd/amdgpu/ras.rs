//! The errors of a GPU's blocks other than its memory, and its bad memory pages.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use gputopo_proto::v1::{Aspect, BadPages, BlockErrors, Cause, Device, EccCounters, Problem};

use crate::sources::notes::{file_problem, io_cause};
use crate::sources::sysfs;

/// The memory controller, whose counts are the GPU's ECC counts.
const MEMORY_BLOCK: &str = "umc";

/// The last figures that could be read. A read that fails is no sign that errors have gone.
#[derive(Default)]
pub struct Ras {
    uncorrected_by_block: BTreeMap<String, u64>,
    bad_pages: BadPages,
    /// Those of the last read.
    problems: Vec<Problem>,
}

impl Ras {
    /// `directory` is the GPU's `ras`.
    pub fn read(&mut self, directory: &Path) {
        self.problems.clear();
        for name in sysfs::names(directory) {
            // Newer drivers use the first form on bare-metal MI300 and MI350.
            let block = name
                .strip_prefix("aca_")
                .or(name.strip_suffix("_err_count"));
            if let Some(block) = block.filter(|block| *block != MEMORY_BLOCK)
                && let Some(text) = self.read_file(&directory.join(&name), Aspect::Ecc)
                && let Some(counts) = parse_counts(&text)
            {
                self.uncorrected_by_block
                    .insert(block.into(), counts.uncorrected());
            }
        }
        if let Some(text) = self.read_file(&directory.join("gpu_vram_bad_pages"), Aspect::Recovery)
        {
            self.bad_pages = parse_bad_pages(&text);
        }
    }

    fn read_file(&mut self, path: &Path, aspect: Aspect) -> Option<String> {
        let text = sysfs::read_text(path);
        // A block that keeps no counts refuses its file as an invalid request.
        if let Err(error) = &text
            && io_cause(error) == Cause::Failed
            && error.kind() != ErrorKind::InvalidInput
        {
            self.problems.push(file_problem(aspect, path, error));
        }
        text.ok()
    }

    pub fn add_to(&self, device: &mut Device) {
        device.problems.extend_from_slice(&self.problems);
        for (block, &uncorrected) in &self.uncorrected_by_block {
            if uncorrected > 0 {
                let block = block.clone();
                device.block_errors.push(BlockErrors { block, uncorrected });
            }
        }
        device.bad_pages = Some(self.bad_pages).filter(|pages| *pages != BadPages::default());
    }
}

/// `None` while the counts are out of reach, when the file holds a sentence in their place.
pub fn parse_counts(text: &str) -> Option<EccCounters> {
    let uncorrectable = count_after("ue:", text)?;
    // Deferred errors are uncorrectable ones that nothing has read yet.
    let deferred = count_after("de:", text).unwrap_or(0);
    Some(EccCounters {
        corrected: count_after("ce:", text),
        uncorrected: Some(uncorrectable.saturating_add(deferred)),
    })
}

fn count_after(key: &str, text: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

/// Each line is `page : size : state`.
fn parse_bad_pages(text: &str) -> BadPages {
    let mut pages = BadPages::default();
    for line in text.lines() {
        match line.split(':').nth(2).map(str::trim) {
            Some("R") => pages.retired += 1,
            Some("P") => pages.pending += 1,
            Some("F") => pages.unretirable += 1,
            _ => {}
        }
    }
    pages
}
