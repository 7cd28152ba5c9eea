//! The ways in which a simulated node can be broken.

use std::{str::FromStr, time::Duration};

use anyhow::{Context, Result, ensure};
use gputopo_proto::v1::*;
use gputopo_shared::ids::selector::GpuSelector;
use gputopo_shared::topology::wiring::is_up;

use super::{choice_name, parse_choice};
use crate::sources::notes::problem;

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    NvlinkDown,
    GpuLost,
    PcieWidth,
    FabricStuck,
    /// Accepts connections, and answers no call.
    Silent,
}

#[derive(Clone)]
pub struct Fault {
    pub node: String,
    pub kind: FaultKind,
    gpu: GpuSelector,
    pub delay: Duration,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (fault, delay) = text.split_once('@').unwrap_or((text, "0s"));
        let (node, rest) = fault
            .split_once(':')
            .ok_or("expected NODE:KIND, such as hgx-h100-1:gpu-lost")?;
        let (kind, gpu) = rest.split_once(':').unwrap_or((rest, "2"));
        let fault = Self {
            node: node.trim().into(),
            kind: parse_choice(kind, "fault")?,
            gpu: gpu.parse().map_err(|error| format!("{error}"))?,
            delay: humantime::parse_duration(delay)
                .map_err(|error| format!("bad delay: {error}"))?,
        };
        if fault.kind == FaultKind::Silent && !fault.delay.is_zero() {
            return Err("a silent node is silent from the start".into());
        }
        Ok(fault)
    }
}

impl Fault {
    pub fn apply(&self, node: &mut Node, now_ms: u64) -> Result<()> {
        self.strike(&mut node.devices, now_ms)
            .with_context(|| format!("--fault {}:{}", self.node, choice_name(&self.kind)))
    }

    fn strike(&self, gpus: &mut [Device], now_ms: u64) -> Result<()> {
        let index = gpus
            .iter()
            .position(|gpu| self.gpu.matches(gpu))
            .with_context(|| format!("it has no GPU {}", self.gpu))?;
        let address = gpus[index].pci_address.clone();
        match self.kind {
            FaultKind::NvlinkDown => {
                let link = gpus[index]
                    .links
                    .iter_mut()
                    .find(|link| is_up(link))
                    .context("it has no link to break")?;
                link.set_state(LinkState::Down);
                let link = link.clone();
                let far_gpu = gpus
                    .iter_mut()
                    .filter(|gpu| gpu.pci_address == link.far_pci_address);
                let far_end = far_gpu
                    .flat_map(|gpu| &mut gpu.links)
                    .find(|far| far.far_pci_address == address && is_up(far));
                far_end
                    .into_iter()
                    .for_each(|far| far.set_state(LinkState::Down));
            }
            FaultKind::GpuLost => {
                let gpu = &mut gpus[index];
                gpu.set_status(DeviceStatus::Lost);
                gpu.last_seen_uptime_ms = Some(now_ms);
                gpu.problems.push(problem(
                    Aspect::Device,
                    Cause::GpuLost,
                    "it has fallen off the bus",
                ));
                gputopo_shared::topology::node::forget_live_state(gpu);
                let links = gpus.iter_mut().flat_map(|gpu| &mut gpu.links);
                links
                    .filter(|link| link.far_pci_address == address)
                    .for_each(|link| link.set_state(LinkState::Down));
            }
            FaultKind::PcieWidth => {
                ensure!(
                    gpus[index].c2c.is_none(),
                    "it reaches its CPU over C2C, not PCIe"
                );
                gpus[index]
                    .pcie
                    .as_mut()
                    .and_then(|path| path.link.as_mut())
                    .context("that GPU is lost")?
                    .width = Some(8);
            }
            FaultKind::FabricStuck => {
                ensure!(
                    gpus.iter().any(|gpu| gpu.fabric.is_some()),
                    "it has no fabric"
                );
                for fabric in gpus.iter_mut().filter_map(|gpu| gpu.fabric.as_mut()) {
                    fabric.state_since_uptime_ms =
                        Some(if self.delay.is_zero() { 0 } else { now_ms });
                    fabric.nvlink.iter_mut().for_each(|nvlink| {
                        *nvlink = NvlinkFabric {
                            state: RegistrationState::InProgress.into(),
                            ..Default::default()
                        }
                    });
                    fabric
                        .ualink
                        .iter_mut()
                        .for_each(|ualink| ualink.set_state(AcceleratorState::VpodConfigured));
                }
            }
            FaultKind::Silent => {}
        }
        Ok(())
    }
}
