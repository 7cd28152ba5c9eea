//! The files of the nvdebug kernel module. Each holds one register, in hexadecimal.

use std::path::Path;

use crate::sources::nvidia::gpc::mask::gpcs_from_tpc_owners;
use gputopo_proto::v1::{Cause, GpcLayout, GpcSource, Problem};

use super::gpc_problem;
use crate::sources::notes::io_cause;
use crate::sources::sysfs;

/// The layout of the GPU with this rank in PCI order.
pub fn read(proc_root: &Path, rank: usize, gpu_count: usize) -> Result<GpcLayout, Problem> {
    let malformed = |detail: &str| gpc_problem(Cause::Malformed, format!("nvdebug: {detail}"));
    let directory = match sysfs::numbered(proc_root, "gpu") {
        all if all.is_empty() => {
            return Err(gpc_problem(
                Cause::NotFound,
                format!("nvdebug: no {}", proc_root.join("gpu0").display()),
            ));
        }
        // Its files give no address, so with another count we could describe the wrong GPU.
        all if all.len() != gpu_count => {
            return Err(malformed(&format!(
                "it lists {} GPUs, not {gpu_count}",
                all.len()
            )));
        }
        mut all => all.swap_remove(rank).1,
    };
    let register = |name: &str| {
        let path = directory.join(name);
        let text = sysfs::read_text(&path).map_err(|error| {
            gpc_problem(io_cause(&error), format!("{}: {error}", path.display()))
        })?;
        sysfs::parse_hex(&text)
            .and_then(|value| u32::try_from(value).ok())
            .ok_or_else(|| malformed(&format!("{name} is no register")))
    };
    // In these masks a set bit is a disabled unit.
    let enabled = |disabled: u32, places: u32| {
        (0..places.min(32)).filter(move |place| disabled >> place & 1 == 0)
    };
    let tpc_places = register("num_tpc_per_gpc")?;
    let mut sizes = Vec::new();
    for gpc in enabled(register("gpc_mask")?, register("num_gpcs")?) {
        sizes.push(enabled(register(&format!("gpc{gpc}_tpc_mask"))?, tpc_places).count() as u32);
    }

    let tpc_count: u32 = sizes.iter().sum();
    let words = (0..tpc_count.div_ceil(4))
        .map(|word| register(&format!("CWD_GPC_TPC_ID{word}")))
        .collect::<Result<Vec<_>, _>>()?;
    if words.iter().all(|word| *word == 0) || words.iter().any(|word| word >> 16 == 0xbadf) {
        return Err(gpc_problem(
            Cause::Failed,
            "nvdebug: its TPC map reads only while a job runs on the GPU",
        ));
    }
    let entries = words
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .take(tpc_count as usize);
    let gpcs = gpcs_from_tpc_owners(entries.map(|entry| u32::from(entry >> 4)));
    let mut mapped_sizes: Vec<u32> = gpcs.iter().map(|gpc| gpc.tpc_count).collect();
    mapped_sizes.sort_unstable();
    sizes.sort_unstable();
    if mapped_sizes != sizes || gpcs.iter().any(|gpc| gpc.id as usize >= sizes.len()) {
        return Err(malformed("its TPC map contradicts its masks"));
    }
    Ok(GpcLayout {
        source: GpcSource::Nvdebug.into(),
        gpcs,
        ..GpcLayout::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten TPCs in three of four GPCs.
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
        let layout = read(root.path(), 0, gpu_count).map_err(|problem| problem.cause())?;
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
