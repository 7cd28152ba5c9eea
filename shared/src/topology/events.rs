//! What an event is about.

use gputopo_proto::v1::{Device, Event, EventBatch, Subject, SubjectKind};

/// `event`, made to be about a GPU, or about the link of that GPU which it names.
pub fn about_gpu(gpu: &Device, event: Event) -> Event {
    let kind = match event.link {
        Some(_) => SubjectKind::Link,
        None => SubjectKind::Gpu,
    };
    let subject = Subject {
        kind: kind.into(),
        links: event.link.into_iter().collect(),
        ..Subject::default()
    };
    Event {
        index: gpu.index,
        uuid: gpu.uuid.clone(),
        pci_address: gpu.pci_address.clone(),
        subject: Some(subject),
        ..event
    }
}

/// The index of the GPU that an event is about. `None` when it is about a NIC or the node.
pub fn gpu_of(event: &Event) -> Option<u32> {
    match event.subject.as_ref().map(Subject::kind) {
        None | Some(SubjectKind::Gpu | SubjectKind::Link) => Some(event.index),
        Some(SubjectKind::Node | SubjectKind::NicPort | SubjectKind::Unspecified) => None,
    }
}

/// Both of a batch's lists as one, oldest first.
pub fn in_order(batch: &EventBatch) -> Vec<&Event> {
    let mut events: Vec<&Event> = batch.events.iter().chain(&batch.node_events).collect();
    events.sort_by_key(|event| event.sequence);
    events
}
