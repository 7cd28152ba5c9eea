//! The files of the nvdebug kernel module. Each holds one register, in hexadecimal.

use std::path::{Path, PathBuf};

use gputopo_proto::v1::{Aspect, Cause, GpcLayout, GpcSource, Problem};

use super::mask::{gpcs_from_tpc_owners, has_dense_ids, has_gpcs_of_sizes};
use crate::sources::bytes::set_bits;
use crate::sources::notes::{file_problem, problem};
use crate::sources::sysfs;

/// The TPC map has a byte for each TPC, whose upper four bits are its GPC.
const TPCS_PER_REGISTER: u32 = 4;
const GPC_SHIFT: u32 = 4;
/// The upper half of what a register reads as while its part of the chip is not running.
const BAD_READ: u32 = 0xbadf;

/// A GPU's place among all NVIDIA GPUs in PCI order, which is all that nvdebug knows it by.
#[derive(Clone, Copy)]
pub struct Rank {
    pub position: usize,
    pub gpu_count: usize,
}

pub fn read(proc_root: &Path, rank: Rank) -> Result<GpcLayout, Problem> {
    let registers = Registers::find(proc_root, rank)?;
    let sizes = registers.gpc_sizes()?;
    let gpcs = gpcs_from_tpc_owners(registers.tpc_owners(sizes.iter().sum())?);
    if !has_dense_ids(&gpcs) || !has_gpcs_of_sizes(&gpcs, sizes) {
        return Err(failure(
            Cause::Malformed,
            "its TPC map contradicts its masks",
        ));
    }
    Ok(GpcLayout {
        source: GpcSource::Nvdebug.into(),
        gpcs,
        ..GpcLayout::default()
    })
}

fn failure(cause: Cause, detail: &str) -> Problem {
    problem(Aspect::Gpc, cause, format!("nvdebug: {detail}"))
}

/// The directory of one GPU's registers.
struct Registers(PathBuf);

impl Registers {
    fn find(proc_root: &Path, rank: Rank) -> Result<Self, Problem> {
        let mut gpus = sysfs::numbered(proc_root, "gpu");
        if gpus.is_empty() {
            let detail = format!("no {}", proc_root.join("gpu0").display());
            return Err(failure(Cause::NotFound, &detail));
        }
        // The files give no address, so with another count we could describe the wrong GPU.
        if gpus.len() != rank.gpu_count {
            let detail = format!("it lists {} GPUs, not {}", gpus.len(), rank.gpu_count);
            return Err(failure(Cause::Malformed, &detail));
        }
        Ok(Self(gpus.swap_remove(rank.position).path))
    }

    fn read(&self, name: &str) -> Result<u32, Problem> {
        let path = self.0.join(name);
        let text =
            sysfs::read_text(&path).map_err(|error| file_problem(Aspect::Gpc, &path, &error))?;
        sysfs::parse_hex_u32(&text).ok_or_else(|| {
            let detail = format!("{name} does not hold a 32-bit hexadecimal number");
            failure(Cause::Malformed, &detail)
        })
    }

    /// How many TPCs the fuses leave in each GPC.
    fn gpc_sizes(&self) -> Result<Vec<u32>, Problem> {
        let tpc_places = self.read("num_tpc_per_gpc")?;
        let disabled_gpcs = self.read("gpc_mask")?;
        let gpc_places = self.read("num_gpcs")?;
        let mut sizes = Vec::new();
        for gpc in enabled_units(disabled_gpcs, gpc_places) {
            let disabled_tpcs = self.read(&format!("gpc{gpc}_tpc_mask"))?;
            sizes.push(enabled_units(disabled_tpcs, tpc_places).count() as u32);
        }
        Ok(sizes)
    }

    /// The GPC of TPC 0, of TPC 1, and so on.
    fn tpc_owners(&self, tpc_count: u32) -> Result<Vec<u32>, Problem> {
        let mut words = Vec::new();
        for number in 0..tpc_count.div_ceil(TPCS_PER_REGISTER) {
            words.push(self.read(&format!("CWD_GPC_TPC_ID{number}"))?);
        }
        let is_blank = words.iter().all(|word| *word == 0);
        let has_bad_read = words.iter().any(|word| word >> u16::BITS == BAD_READ);
        if is_blank || has_bad_read {
            let detail = "its TPC map can be read only while a job runs on the GPU";
            return Err(failure(Cause::Failed, detail));
        }
        let entries = words.into_iter().flat_map(u32::to_le_bytes);
        let owners = entries.map(|entry| u32::from(entry) >> GPC_SHIFT);
        Ok(owners.take(tpc_count as usize).collect())
    }
}

/// In nvdebug's masks a set bit is a disabled unit. Only the first `places` bits count.
fn enabled_units(disabled: u32, places: u32) -> impl Iterator<Item = u32> {
    set_bits((!disabled).into()).take_while(move |place| *place < places)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a chip that has ten TPCs in three of its four GPCs.
    fn read_map(words: [u32; 3], gpu_count: usize) -> Result<Vec<String>, Cause> {
        let root = tempfile::tempdir().unwrap();
        let gpu = root.path().join("gpu0");
        std::fs::create_dir(&gpu).unwrap();
        let masks = [
            ("num_gpcs", 4),
            ("num_tpc_per_gpc", 4),
            ("gpc_mask", 2),
            ("gpc0_tpc_mask", 1),
            ("gpc2_tpc_mask", 0),
            ("gpc3_tpc_mask", 8),
        ];
        let map = ["CWD_GPC_TPC_ID0", "CWD_GPC_TPC_ID1", "CWD_GPC_TPC_ID2"]
            .into_iter()
            .zip(words);
        for (name, value) in masks.into_iter().chain(map) {
            std::fs::write(gpu.join(name), format!("{value:#x}\n")).unwrap();
        }
        let rank = Rank {
            position: 0,
            gpu_count,
        };
        let layout = read(root.path(), rank).map_err(|problem| problem.cause())?;
        Ok(layout.gpcs.into_iter().map(|gpc| gpc.tpc_mask).collect())
    }

    const INTERLEAVED: [u32; 3] = [0x0120_1000, 0x1202_2111, 0x2322];

    #[test]
    fn masks_follow_the_hardware_numbering() {
        assert_eq!(read_map(INTERLEAVED, 1).unwrap(), ["0x49", "0x92", "0x324"]);
    }

    #[test]
    fn idle_wrong_or_ambiguous_files_give_no_masks() {
        assert_eq!(read_map([0; 3], 1), Err(Cause::Failed));
        assert_eq!(read_map([0xbadf_1201; 3], 1), Err(Cause::Failed));
        assert_eq!(
            read_map([0x01f0_1000, 0x1202_f111, 0xf3f2], 1),
            Err(Cause::Malformed)
        );
        assert_eq!(read_map(INTERLEAVED, 2), Err(Cause::Malformed));
    }
}
