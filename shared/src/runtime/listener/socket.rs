//! The sockets that listen.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use socket2::{Domain, SockRef, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::address::ListenAddress;
use super::caller::Caller;

const BACKLOG: i32 = 4096;

/// Without this cap, a frozen client would pin megabytes of old samples in the kernel.
const MAX_UNSENT_BYTES: u32 = 16 * 1024;

const LOOPBACK_DEVICE: &[u8] = b"lo";

/// Any local user may connect, as any may run nvidia-smi. The directory's mode can narrow this.
const UNIX_SOCKET_MODE: u32 = 0o666;

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The address is not loopback, there is no TLS, and plaintext was not allowed. Each program
    /// adds its own advice, because their options differ.
    #[error("refusing to listen on {0} without TLS, because other machines could read it")]
    Exposed(ListenAddress),
    #[error("cannot listen on {0}: {1}")]
    Io(ListenAddress, io::Error),
}

pub(super) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

pub(super) struct Accepted {
    pub stream: Stream,
    pub caller: Caller,
    /// For TCP, the local address that the caller dialled.
    pub dialled: Option<SocketAddr>,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// A bound socket. Dropping a Unix one removes its file.
pub struct Socket {
    listener: Listener,
    address: ListenAddress,
}

impl Socket {
    pub(super) fn bind(address: &ListenAddress) -> io::Result<Self> {
        match address {
            ListenAddress::Tcp(address) => {
                let listener = listen_on_tcp(*address, None)?;
                Ok(Self {
                    address: ListenAddress::Tcp(listener.local_addr()?),
                    listener: Listener::Tcp(listener),
                })
            }
            ListenAddress::WholeLoopback { port } => {
                let any_address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, *port));
                let listener = listen_on_tcp(any_address, Some(LOOPBACK_DEVICE))?;
                let port = listener.local_addr()?.port();
                Ok(Self {
                    address: ListenAddress::WholeLoopback { port },
                    listener: Listener::Tcp(listener),
                })
            }
            ListenAddress::Unix(path) => Ok(Self {
                listener: Listener::Unix(listen_on_unix(path)?),
                address: address.clone(),
            }),
        }
    }

    /// The address as bound, with the real port where 0 was asked for.
    pub fn address(&self) -> &ListenAddress {
        &self.address
    }

    pub(super) async fn accept(&self) -> io::Result<Accepted> {
        match &self.listener {
            Listener::Tcp(listener) => accept_tcp(listener).await,
            Listener::Unix(listener) => accept_unix(listener).await,
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let ListenAddress::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

fn listen_on_tcp(address: SocketAddr, only_device: Option<&[u8]>) -> io::Result<TcpListener> {
    let domain = Domain::for_address(address);
    let socket = socket2::Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if only_device.is_some() {
        socket.bind_device(only_device)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

fn listen_on_unix(path: &Path) -> io::Result<UnixListener> {
    if is_abandoned_socket(path) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(UNIX_SOCKET_MODE))?;
    Ok(listener)
}

/// Whether `path` is a socket that nothing listens on, as a killed process leaves behind.
fn is_abandoned_socket(path: &Path) -> bool {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    is_socket
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

async fn accept_tcp(listener: &TcpListener) -> io::Result<Accepted> {
    let (stream, peer) = listener.accept().await?;
    // Both only tune the connection, which works without them.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    let dialled = stream.local_addr()?;
    Ok(Accepted {
        stream: Stream::Tcp(stream),
        caller: Caller::over_tcp(peer, dialled),
        dialled: Some(dialled),
    })
}

async fn accept_unix(listener: &UnixListener) -> io::Result<Accepted> {
    let (stream, _) = listener.accept().await?;
    let id = stream.peer_cred()?.uid();
    Ok(Accepted {
        stream: Stream::Unix(stream),
        caller: Caller::User { id },
        dialled: None,
    })
}
