//! Who is on the other end of a connection, as far as limits need to know.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Limits are shared out among these, so that one of them cannot lock the others out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    /// A local user, on a Unix socket.
    User { id: u32 },
    /// A machine, on one of our TCP ports.
    Machine { address: IpAddr, dialled_port: u16 },
}

impl Caller {
    pub(super) fn over_tcp(peer: SocketAddr, dialled: SocketAddr) -> Self {
        let address = peer.ip().to_canonical();
        // A local user can choose among millions of loopback addresses.
        let address = if address.is_loopback() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            address
        };
        Self::Machine {
            address,
            dialled_port: dialled.port(),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::User { id } => write!(out, "user {id}"),
            Self::Machine {
                address,
                dialled_port,
            } => {
                write!(out, "{address} on port {dialled_port}")
            }
        }
    }
}
