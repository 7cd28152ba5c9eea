//! `topod clear`.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use gputopo_shared::ids::selector::GpuSelector;

use crate::hub::unix_time_ms;
use crate::memory::clearance::Clearance;
use crate::memory::record::Record;
use crate::memory::{clear, machine, store};
use crate::sources::opened::Roots;

const MAX_REASON_BYTES: usize = 1000;
/// The agent looks for requests twice a second.
const AGENT_DEADLINE: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct ClearArgs {
    /// The GPU whose faults to end, by index, UUID or PCI address [default: the whole node]
    #[arg(long, value_name = "SELECTOR")]
    gpu: Option<GpuSelector>,
    /// Why; it is logged, and kept in the state file
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

pub fn run(args: ClearArgs, directory: &Path, roots: &Roots) -> Result<()> {
    ensure!(!args.reason.trim().is_empty(), "--reason must say why");
    ensure!(
        args.reason.len() <= MAX_REASON_BYTES,
        "--reason is longer than {MAX_REASON_BYTES} bytes"
    );
    let agent_runs = store::is_in_use(directory).with_context(|| {
        format!("no agent's state is in {}; give its --state-dir, or run this as the agent's user or as root", directory.display())
    })?;
    let pci_address = match &args.gpu {
        Some(selector) => Some(address_of(
            selector,
            &store::read(directory)?.unwrap_or_default(),
        )?),
        None => None,
    };
    let what = pci_address
        .as_ref()
        .map_or("the node".into(), |address| format!("GPU {address}"));
    let clearance = Clearance {
        time_unix_ms: unix_time_ms(),
        boot_id: machine::read_boot_id(&roots.proc_root),
        agent_was_running: agent_runs,
        user: user_name(),
        reason: args.reason,
        pci_address,
    };
    let request = clear::leave_request(directory, &clearance)?;
    if !agent_runs {
        return Ok(writeln!(
            std::io::stdout(),
            "no agent is running; {what} will be cleared if one starts before the next boot"
        )?);
    }
    let deadline = Instant::now() + AGENT_DEADLINE;
    while request.exists() {
        ensure!(
            Instant::now() < deadline,
            "the agent has not acted on {} yet; it will when it can",
            request.display()
        );
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(writeln!(std::io::stdout(), "cleared {what}")?)
}

fn address_of(selector: &GpuSelector, record: &Record) -> Result<String> {
    for gpu in &record.served {
        if selector.matches_ids(gpu.index, &gpu.uuid, &gpu.pci_address) {
            return Ok(gpu.pci_address.clone());
        }
    }
    bail!("the agent knows no GPU {selector}")
}

fn user_name() -> String {
    let name = std::env::var("SUDO_USER").or_else(|_| std::env::var("USER"));
    name.unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()))
}
