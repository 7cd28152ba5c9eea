//! Where to listen, and the sockets that do.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io, str::FromStr};

use socket2::{Domain, SockRef, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use super::caller::Caller;

const BACKLOG: i32 = 4096;

/// Without this cap, a frozen client would pin megabytes of old samples in the kernel.
const MAX_UNSENT_BYTES: u32 = 16 * 1024;

pub(super) type Stream = Either<TcpStream, UnixStream>;

pub(super) struct Accepted {
    pub stream: Stream,
    pub caller: Caller,
    /// For TCP, the local address that the caller dialled.
    pub dialled: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
    /// One port on all of 127.0.0.0/8, and on nothing else, with a single descriptor.
    WholeLoopback {
        port: u16,
    },
}

impl ListenAddress {
    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Tcp(address) => Some(address.port()),
            Self::WholeLoopback { port } => Some(*port),
            Self::Unix(_) => None,
        }
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")) {
            return Ok(Self::Unix(path.into()));
        }
        let resolved = text
            .to_socket_addrs()
            .map(|all| all.min_by_key(SocketAddr::is_ipv6));
        match resolved {
            Ok(Some(address)) => Ok(Self::Tcp(address)),
            _ => {
                Err("expected HOST:PORT, such as 127.0.0.1:9470 or [::]:9470, or unix:PATH".into())
            }
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
            Self::WholeLoopback { port } => write!(out, "127.0.0.0/8:{port}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The address is not loopback, there is no TLS, and plaintext was not allowed. Each program
    /// adds its own advice, because their options differ.
    #[error("refusing to listen on {0} without TLS, because other machines could read it")]
    Exposed(ListenAddress),
    #[error("cannot listen on {0}: {1}")]
    Io(ListenAddress, io::Error),
}

/// A bound socket.
pub struct Socket {
    listener: Either<TcpListener, UnixListener>,
    address: ListenAddress,
}

impl Socket {
    pub(super) fn bind(address: &ListenAddress, may_expose: bool) -> Result<Self, ListenError> {
        let bound = match address {
            ListenAddress::Tcp(tcp) if !may_expose && !tcp.ip().to_canonical().is_loopback() => {
                return Err(ListenError::Exposed(address.clone()));
            }
            ListenAddress::Tcp(tcp) => Self::bind_tcp(*tcp, None),
            ListenAddress::WholeLoopback { port } => {
                Self::bind_tcp((Ipv4Addr::UNSPECIFIED, *port).into(), Some(b"lo"))
            }
            ListenAddress::Unix(path) => Self::bind_unix(path),
        };
        bound.map_err(|error| ListenError::Io(address.clone(), error))
    }

    fn bind_tcp(address: SocketAddr, only_device: Option<&[u8]>) -> io::Result<Self> {
        let socket = socket2::Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(true)?;
        if only_device.is_some() {
            socket.bind_device(only_device)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let listener = TcpListener::from_std(socket.into())?;
        let bound = listener.local_addr()?;
        let address = match only_device {
            Some(_) => ListenAddress::WholeLoopback { port: bound.port() },
            None => ListenAddress::Tcp(bound),
        };
        Ok(Self {
            listener: Either::Left(listener),
            address,
        })
    }

    fn bind_unix(path: &Path) -> io::Result<Self> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
        let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        // Any local user may run nvidia-smi too. The directory's mode narrows this.
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        Ok(Self {
            listener: Either::Right(listener),
            address: ListenAddress::Unix(path.into()),
        })
    }

    /// The address as bound, with the real port where 0 was asked for.
    pub fn address(&self) -> &ListenAddress {
        &self.address
    }

    pub(super) async fn accept(&self) -> io::Result<Accepted> {
        match &self.listener {
            Either::Left(listener) => {
                let (stream, peer) = listener.accept().await?;
                // Both only tune the connection, which works without them.
                let _ = stream.set_nodelay(true);
                let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
                let dialled = stream.local_addr()?;
                let caller = Caller::over_tcp(peer, dialled);
                Ok(Accepted {
                    stream: Either::Left(stream),
                    caller,
                    dialled: Some(dialled),
                })
            }
            Either::Right(listener) => {
                let (stream, _) = listener.accept().await?;
                let caller = Caller::User {
                    id: stream.peer_cred()?.uid(),
                };
                Ok(Accepted {
                    stream: Either::Right(stream),
                    caller,
                    dialled: None,
                })
            }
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
