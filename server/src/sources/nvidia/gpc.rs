//! Which TPCs each GPC of an NVIDIA GPU holds: from the stock driver, or else from nvdebug.

pub mod mask;
mod nvdebug;
mod resource_manager;
mod sm_table;

use gputopo_proto::v1::{Aspect, Cause, Device, DeviceStatus, Problem};

use crate::sources::notes::problem;
use crate::sources::opened::{Opened, Reader, Roots};
use crate::sources::protocol::{Addition, Report};

fn gpc_problem(cause: Cause, detail: impl Into<String>) -> Problem {
    problem(Aspect::Gpc, cause, detail)
}

/// `gpus` are all NVIDIA GPUs in PCI order, because nvdebug knows a GPU only by its rank.
pub fn open(roots: &Roots, gpus: Vec<Device>) -> Opened {
    let gpu_count = gpus.len();
    let reader = |(rank, gpu): (usize, Device)| {
        let roots = roots.clone();
        Box::new(move |_: &_| Report {
            additions: vec![read(&roots, &gpu, rank, gpu_count)],
            ..Report::default()
        }) as Reader
    };
    let readable = gpus
        .into_iter()
        .enumerate()
        .filter(|(_, gpu)| gpu.status() == DeviceStatus::Ok);
    let detail = format!(
        "asks {}, then nvdebug",
        roots.dev_root.join("nvidiactl").display()
    );
    Opened::new(detail, readable.map(reader).collect())
}

fn read(roots: &Roots, gpu: &Device, rank: usize, gpu_count: usize) -> Addition {
    let mut addition = Addition::about(gpu);
    if !gpu.partition_mode.is_empty() {
        addition.problems.push(gpc_problem(
            Cause::NotSupported,
            "the driver gives no GPC map under MIG",
        ));
        return addition;
    }
    let mut keep = |outcome: Result<_, Problem>| {
        outcome
            .map_err(|problem| addition.problems.push(problem))
            .ok()
    };
    let from_driver = resource_manager::Subdevice::open(&roots.dev_root, gpu)
        .and_then(|subdevice| sm_table::read(&subdevice));
    addition.gpc =
        keep(from_driver).or_else(|| keep(nvdebug::read(&roots.proc_root, rank, gpu_count)));
    addition
}
