//! The events that the difference between two states of a node amounts to.

use std::fmt;

use gputopo_proto::v1::{
    Device, DeviceStatus, Event, EventKind, LinkState, Nic, Node, PortState, Subject, SubjectKind,
};
use gputopo_shared::text::{counted, word};
use gputopo_shared::topology::domain::{self, FabricFault, FabricState};
use gputopo_shared::topology::events::about_gpu;
use gputopo_shared::topology::pcie::working_width;
use gputopo_shared::topology::status::is_described;
use gputopo_shared::topology::wiring::is_up;

pub fn events_between(before: &Node, now: &Node) -> Vec<Event> {
    let unseen = Device {
        status: DeviceStatus::Unreadable.into(),
        ..Device::default()
    };
    let mut events = Vec::new();
    for gpu in &now.devices {
        let earlier = before
            .devices
            .iter()
            .find(|earlier| are_in_one_slot(earlier, gpu));
        let own = gpu_events(earlier.unwrap_or(&unseen), gpu);
        events.extend(own.into_iter().map(|event| about_gpu(gpu, event)));
    }
    for nic in &now.nics {
        if let Some(earlier) = before.nics.iter().find(|earlier| earlier.name == nic.name) {
            events.extend(port_events(earlier, nic));
        }
    }
    events
}

fn are_in_one_slot(first: &Device, second: &Device) -> bool {
    first.pci_address == second.pci_address
        && (!first.pci_address.is_empty() || first.index == second.index)
}

fn event(kind: EventKind, message: impl Into<String>) -> Event {
    Event {
        kind: kind.into(),
        message: message.into(),
        ..Event::default()
    }
}

fn gpu_events(before: &Device, now: &Device) -> Vec<Event> {
    let mut events = Vec::from_iter(status_event(before, now));
    if !before.uuid.is_empty() && before.uuid != now.uuid {
        events.push(event(
            EventKind::GpuReplaced,
            format!("GPU replaced; it was {}", before.uuid),
        ));
    } else if is_described(before) && is_described(now) {
        events.extend(link_events(before, now));
        events.extend(fabric_event(before, now));
        events.extend(partition_event(before, now));
        events.extend(width_event(before, now));
    }
    events
}

fn status_event(before: &Device, now: &Device) -> Option<Event> {
    Some(match now.status() {
        status if status == before.status() => return None,
        DeviceStatus::Ok if before.uuid.is_empty() => event(EventKind::GpuBack, "GPU found"),
        DeviceStatus::Ok => event(EventKind::GpuBack, "GPU back"),
        DeviceStatus::Lost => event(EventKind::GpuLost, "GPU lost"),
        status => event(EventKind::GpuStale, format!("GPU {}", word(status))),
    })
}

fn link_events(before: &Device, now: &Device) -> Vec<Event> {
    let mut events = Vec::new();
    for link in &now.links {
        let Some(earlier) = before
            .links
            .iter()
            .find(|earlier| earlier.index == link.index)
        else {
            continue;
        };
        let was_idle = matches!(earlier.state(), LinkState::Down | LinkState::NotFitted);
        let change = if link.state() == LinkState::Down && !was_idle {
            event(EventKind::LinkDown, format!("link {} down", link.index))
        } else if is_up(link) && !is_up(earlier) {
            event(EventKind::LinkUp, format!("link {} up", link.index))
        } else {
            continue;
        };
        events.push(Event {
            link: Some(link.index),
            ..change
        });
    }
    events
}

/// The parts of a GPU's fabric whose change is news.
#[derive(PartialEq)]
struct FabricStanding<'a> {
    state: FabricState,
    domain: Option<&'a str>,
    faults: Vec<FabricFault<'a>>,
    pod_members: Option<usize>,
}

impl<'a> FabricStanding<'a> {
    fn of(gpu: &'a Device) -> Option<Self> {
        let fabric = gpu.fabric.as_ref()?;
        Some(Self {
            state: FabricState::of(fabric),
            domain: domain::domain_of(gpu),
            faults: domain::health_faults(fabric),
            pod_members: fabric
                .ualink
                .as_ref()
                .map(|pod| pod.vpod_active_accelerators.len()),
        })
    }
}

impl fmt::Display for FabricStanding<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "fabric {}", self.state)?;
        if let Some(id) = self.domain {
            write!(out, ", in {id}")?;
        }
        for fault in &self.faults {
            write!(out, ", {}", fault.text)?;
        }
        if let Some(members) = self.pod_members {
            write!(out, ", {}", counted(members, "member"))?;
        }
        Ok(())
    }
}

fn fabric_event(before: &Device, now: &Device) -> Option<Event> {
    let old = FabricStanding::of(before)?;
    let new = FabricStanding::of(now)?;
    (old != new).then(|| event(EventKind::FabricChanged, format!("{old} -> {new}")))
}

fn partition_event(before: &Device, now: &Device) -> Option<Event> {
    if before.partition_mode == now.partition_mode && before.partitions == now.partitions {
        return None;
    }
    let message = format!("{} -> {}", partitions_text(before), partitions_text(now));
    Some(event(EventKind::PartitionsChanged, message))
}

fn partitions_text(gpu: &Device) -> String {
    let count = counted(gpu.partitions.len(), "partition");
    match gpu.partition_mode.as_str() {
        "" if gpu.partitions.is_empty() => "whole GPU".into(),
        "" => count,
        mode => format!("{mode} {count}"),
    }
}

fn width_of(gpu: &Device) -> Option<u32> {
    working_width(&gpu.pcie.as_ref()?.link?)
}

fn width_event(before: &Device, now: &Device) -> Option<Event> {
    let old = width_of(before)?;
    let new = width_of(now)?;
    (old != new).then(|| {
        event(
            EventKind::PcieWidthChanged,
            format!("PCIe x{old} -> PCIe x{new}"),
        )
    })
}

fn port_events(before: &Nic, now: &Nic) -> Vec<Event> {
    let mut events = Vec::new();
    for port in &now.ports {
        let earlier = before
            .ports
            .iter()
            .find(|earlier| earlier.number == port.number);
        let kind = match (earlier.map(|earlier| earlier.state()), port.state()) {
            (Some(PortState::Active), PortState::Down | PortState::Initializing) => {
                EventKind::PortDown
            }
            (Some(PortState::Down | PortState::Initializing), PortState::Active) => {
                EventKind::PortUp
            }
            _ => continue,
        };
        let subject = Subject {
            kind: SubjectKind::NicPort.into(),
            nic: now.name.clone(),
            port: Some(port.number),
            links: Vec::new(),
        };
        let message = format!(
            "{} port {} is {}",
            now.name,
            port.number,
            word(port.state())
        );
        events.push(Event {
            subject: Some(subject),
            ..event(kind, message)
        });
    }
    events
}
