//! The `<net>` elements of a `<nic>`, each of which is one or more RDMA devices.

use gputopo_proto::v1::{Nic, NicPort};
use gputopo_shared::topology::network::SLINGSHOT;
use gputopo_shared::topology::node::MAX_NICS_PER_NODE;

use super::element::{Element, MEGA, children, decimal, line_of};
use crate::input::{InputError, too_large};

/// Some network plugins give their speed in another unit. A figure above this must be such a one,
/// and is of no use.
const MAX_MEGABITS_PER_SECOND: u32 = 6_400_000;

const BITS_PER_BYTE: u64 = 8;

/// The port that NCCL gives to the interfaces that it reaches through sockets.
const SOCKET_PORT: u32 = 0;
const FIRST_PORT: u32 = 1;

/// The `<net>` elements of all the `<nic>` elements in `parent`.
pub(super) fn nets_in(parent: Element<'_>) -> impl Iterator<Item = Element<'_>> {
    children(parent, "nic").flat_map(|nic| children(nic, "net"))
}

/// Adds each RDMA device in `parent` to `nics`. `card` holds what they have in common.
pub(super) fn add_all(parent: Element, card: &Nic, nics: &mut Vec<Nic>) -> Result<(), InputError> {
    nets_in(parent).try_for_each(|net| add_net(net, card, nics))
}

fn add_net(net: Element, card: &Nic, nics: &mut Vec<Nic>) -> Result<(), InputError> {
    let port_number = decimal(net, "port")?.unwrap_or(FIRST_PORT);
    if port_number == SOCKET_PORT {
        return Ok(());
    }
    // NCCL fuses devices into one, as in `mlx5_0+mlx5_1`, and adds their speeds up.
    let names = net.attribute("name").unwrap_or(&card.name).split('+');
    let device_count = names.clone().count() as u64;
    let bytes_per_second = decimal(net, "speed")?
        .filter(|megabits| (1..=MAX_MEGABITS_PER_SECOND).contains(megabits))
        .map(|megabits| u64::from(megabits) * MEGA / BITS_PER_BYTE / device_count);
    for name in names {
        if nics.len() > MAX_NICS_PER_NODE {
            let line = line_of(net);
            return too_large!("line {line}: more than the limit of {MAX_NICS_PER_NODE} NICs");
        }
        let port = port_of(name, port_number, bytes_per_second);
        match nics.iter_mut().find(|nic| nic.name == name) {
            Some(nic) if nic.ports.iter().any(|known| known.number == port.number) => {}
            Some(nic) => nic.ports.push(port),
            None => nics.push(Nic {
                name: name.into(),
                ports: vec![port],
                ..card.clone()
            }),
        }
    }
    Ok(())
}

fn port_of(device: &str, stated_number: u32, bytes_per_second: Option<u64>) -> NicPort {
    let mut port = NicPort {
        number: FIRST_PORT,
        bytes_per_second,
        ..NicPort::default()
    };
    // NCCL also numbers the devices of one card as if they were its ports. Only an mlx4 device
    // really has more than one.
    if device.starts_with("mlx4") {
        port.number = stated_number;
    }
    if device.starts_with("cxi") {
        port.link_layer = SLINGSHOT.into();
    }
    port
}
