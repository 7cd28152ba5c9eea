//! Which TPCs each GPC of an NVIDIA GPU holds: from the stock driver, or else from nvdebug.

pub mod mask;
mod nvdebug;
mod refusal;
mod resource_manager;
mod sm_table;
mod subdevice;

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, GpcLayout, Problem};

use crate::sources::notes::Notes;
use crate::sources::opened::{Opened, Reader, Roots};
use crate::sources::protocol::{Addition, Report};
use nvdebug::Rank;
use subdevice::Subdevice;

/// `gpus` must be all the NVIDIA GPUs in PCI order, because nvdebug knows a GPU only by its rank.
pub fn open(roots: &Roots, gpus: Vec<Device>) -> Opened {
    let gpu_count = gpus.len();
    let mut readers = Vec::new();
    for (position, gpu) in gpus.into_iter().enumerate() {
        if gpu.status() == DeviceStatus::Ok {
            let rank = Rank {
                position,
                gpu_count,
            };
            readers.push(reader_of(roots.clone(), gpu, rank));
        }
    }
    let control_file = roots.dev_root.join("nvidiactl");
    let detail = format!("asks {}, then nvdebug", control_file.display());
    Opened::new(detail, readers)
}

fn reader_of(roots: Roots, gpu: Device, rank: Rank) -> Reader {
    Box::new(move |_| {
        let mut notes = Notes::new(Aspect::Gpc);
        let addition = Addition {
            gpc: read_layout(&roots, &gpu, rank, &mut notes),
            problems: notes.problems,
            ..Addition::about(&gpu)
        };
        Report {
            additions: vec![addition],
            ..Report::default()
        }
    })
}

fn read_layout(roots: &Roots, gpu: &Device, rank: Rank, notes: &mut Notes) -> Option<GpcLayout> {
    if !gpu.partition_mode.is_empty() {
        notes.note(Cause::NotSupported, "the driver gives no GPC map under MIG");
        return None;
    }
    notes
        .ok(ask_driver(roots, gpu))
        .or_else(|| notes.ok(nvdebug::read(&roots.proc_root, rank)))
}

fn ask_driver(roots: &Roots, gpu: &Device) -> Result<GpcLayout, Problem> {
    sm_table::read(&Subdevice::open(&roots.dev_root, gpu)?)
}
