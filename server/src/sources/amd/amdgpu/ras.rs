//! The errors of a GPU's blocks other than its memory, and its bad memory pages.

use std::collections::BTreeMap;
use std::path::Path;

use gputopo_proto::v1::{BadPages, BlockErrors, Device, EccCounters};

use crate::sources::sysfs;

/// The memory controller, whose counts are the GPU's ECC counts.
const MEMORY_BLOCK: &str = "umc";

/// The last figures that could be read. A read that fails is no sign that errors have gone.
#[derive(Default)]
pub struct Ras {
    uncorrected_by_block: BTreeMap<String, u64>,
    bad_pages: BadPages,
}

impl Ras {
    /// `directory` is the GPU's `ras`.
    pub fn read(&mut self, directory: &Path) {
        for name in sysfs::names(directory) {
            // Newer drivers use the first form on bare-metal MI300 and MI350.
            let block = name
                .strip_prefix("aca_")
                .or(name.strip_suffix("_err_count"));
            if let Some(block) = block.filter(|block| *block != MEMORY_BLOCK)
                && let Ok(text) = sysfs::read_text(&directory.join(&name))
                && let Some(counts) = parse_counts(&text)
            {
                self.uncorrected_by_block
                    .insert(block.into(), counts.uncorrected());
            }
        }
        if let Ok(text) = sysfs::read_text(&directory.join("gpu_vram_bad_pages")) {
            self.bad_pages = parse_bad_pages(&text);
        }
    }

    pub fn add_to(&self, device: &mut Device) {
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
