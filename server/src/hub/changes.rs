//! The events that the difference between two states of a node amounts to.

use gputopo_proto::v1::{Device, DeviceStatus, Event, EventKind, LinkState, Node};
use gputopo_shared::text::{counted, word};
use gputopo_shared::topology::domain;
use gputopo_shared::topology::pcie::working_width;
use gputopo_shared::topology::wiring::is_up;

pub fn events_between(before: &Node, now: &Node) -> Vec<Event> {
    let same_slot = |a: &Device, b: &Device| {
        a.pci_address == b.pci_address && (!a.pci_address.is_empty() || a.index == b.index)
    };
    let mut events = Vec::new();
    for gpu in &now.devices {
        let unseen = Device {
            status: DeviceStatus::Unreadable.into(),
            ..Device::default()
        };
        let earlier = before
            .devices
            .iter()
            .find(|earlier| same_slot(earlier, gpu))
            .unwrap_or(&unseen);
        let mut add = |kind: EventKind, link, message| {
            let (uuid, pci_address) = (gpu.uuid.clone(), gpu.pci_address.clone());
            events.push(Event {
                kind: kind.into(),
                index: gpu.index,
                uuid,
                pci_address,
                link,
                message,
                ..Event::default()
            });
        };
        match gpu.status() {
            status if status == earlier.status() => {}
            DeviceStatus::Ok if earlier.uuid.is_empty() => {
                add(EventKind::GpuBack, None, "GPU found".into())
            }
            DeviceStatus::Ok => add(EventKind::GpuBack, None, "GPU back".into()),
            DeviceStatus::Lost => add(EventKind::GpuLost, None, "GPU lost".into()),
            status => add(EventKind::GpuStale, None, format!("GPU {}", word(status))),
        }
        if !earlier.uuid.is_empty() && earlier.uuid != gpu.uuid {
            add(
                EventKind::GpuReplaced,
                None,
                format!("GPU replaced; it was {}", earlier.uuid),
            );
        } else if [earlier, gpu]
            .iter()
            .all(|gpu| matches!(gpu.status(), DeviceStatus::Ok | DeviceStatus::Stale))
        {
            compare(earlier, gpu, add);
        }
    }
    events
}

fn compare(before: &Device, now: &Device, mut add: impl FnMut(EventKind, Option<u32>, String)) {
    for link in &now.links {
        let Some(earlier) = before
            .links
            .iter()
            .find(|earlier| earlier.index == link.index)
        else {
            continue;
        };
        if link.state() == LinkState::Down
            && !matches!(earlier.state(), LinkState::Down | LinkState::NotFitted)
        {
            add(
                EventKind::LinkDown,
                Some(link.index),
                format!("link {} down", link.index),
            );
        } else if is_up(link) && !is_up(earlier) {
            add(
                EventKind::LinkUp,
                Some(link.index),
                format!("link {} up", link.index),
            );
        }
    }
    type Describe = fn(&Device) -> Option<String>;
    let aspects: [(EventKind, Describe); 3] = [
        (EventKind::FabricChanged, |gpu| {
            Some(format!("fabric {}", fabric_text(gpu)?))
        }),
        (EventKind::PartitionsChanged, |gpu| {
            Some(partitions_text(gpu))
        }),
        (EventKind::PcieWidthChanged, |gpu| {
            Some(format!(
                "PCIe x{}",
                working_width(&gpu.pcie.as_ref()?.link?)?
            ))
        }),
    ];
    for (kind, describe) in aspects {
        let resliced = kind == EventKind::PartitionsChanged && before.partitions != now.partitions;
        if let Some((old, new)) = describe(before)
            .zip(describe(now))
            .filter(|(old, new)| old != new || resliced)
        {
            add(kind, None, format!("{old} -> {new}"));
        }
    }
}

fn fabric_text(gpu: &Device) -> Option<String> {
    let fabric = gpu.fabric.as_ref()?;
    let mut parts = vec![domain::state_text(fabric)];
    parts.extend(domain::domain_of(gpu).map(|id| format!("in {id}")));
    parts.extend(
        domain::health_faults(fabric)
            .into_iter()
            .map(|(_, fault)| fault),
    );
    parts.extend(
        fabric
            .ualink
            .as_ref()
            .map(|pod| counted(pod.vpod_active_accelerators.len(), "member")),
    );
    Some(parts.join(", "))
}

fn partitions_text(gpu: &Device) -> String {
    match gpu.partitions.len() {
        0 if gpu.partition_mode.is_empty() => "whole GPU".into(),
        count => format!("{} {}", gpu.partition_mode, counted(count, "partition"))
            .trim()
            .into(),
    }
}
