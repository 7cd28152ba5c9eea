//! Events in the agent's log.

use gputopo_proto::v1::Event;
use gputopo_shared::text::{printable, word};
use gputopo_shared::topology::events::gpu_of;

pub fn write(event: &Event) {
    let kind = word(event.kind());
    let message = printable(&event.message);
    match gpu_of(event) {
        Some(gpu) => {
            let uuid = printable(&event.uuid);
            tracing::info!(%kind, gpu, pci_address = %event.pci_address, %uuid, "{message}");
        }
        None => tracing::info!(%kind, "{message}"),
    }
}
