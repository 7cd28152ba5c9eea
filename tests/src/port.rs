//! TCP ports that no other test can take.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A loopback address that refuses connections until a server that is told to use it listens there.
///
/// Its socket stays bound, without listening, until the process ends. Linux then gives the port to
/// nobody who asks for a free one, and still lets a server with `SO_REUSEADDR` bind it.
pub fn reserved_address() -> SocketAddr {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    Box::leak(Box::new(socket)).local_addr().unwrap()
}
