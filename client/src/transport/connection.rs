//! One HTTP/2 connection to an agent.
//!
//! tonic's `Channel` is not used: it hides why a connection failed, and costs a task and a queue
//! for each node. hyper's client has such a task and queue too, so we use `h2` itself.

mod http2;
mod observed;
mod peer;

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};
use gputopo_shared::runtime::tls::ClientTls;
use gputopo_shared::text::error_chain;
use h2::client::SendRequest;
use observed::{Clues, Observed};
pub(super) use peer::Peer;
use peer::keep_pinging;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::Status;
use tonic::body::Body;

use crate::discovery::hosts::Address;
use crate::transport::failure::{Failure, FailureKind};
use crate::transport::options::Options;

/// A connection to one agent, which suits any client that `gputopo-proto` generates.
///
/// [`Client::call`](crate::Client::call) makes one. Clones share it, and it closes when the last
/// clone and the last stream are dropped. It never reconnects.
#[derive(Clone, Debug)]
pub struct Connection {
    sender: SendRequest<Bytes>,
    /// The scheme and the authority of every request.
    origin: http::Uri,
    clues: Arc<Clues>,
}

impl Connection {
    pub(super) async fn open(
        address: &Address,
        options: &Options,
        peer: Peer,
    ) -> Result<Self, Failure> {
        match address {
            Address::Tcp { host, port } => {
                Self::open_tcp(address, host, *port, options, peer).await
            }
            Address::Unix(path) => match UnixStream::connect(path).await {
                Ok(socket) => Self::start_http2(socket, "http://localhost", options, peer).await,
                Err(error) => Err(cannot_connect(address, error)),
            },
        }
    }

    async fn open_tcp(
        address: &Address,
        host: &str,
        port: u16,
        options: &Options,
        peer: Peer,
    ) -> Result<Self, Failure> {
        let allowed: Vec<SocketAddr> = lookup_host((host, port))
            .await
            .map_err(|error| cannot_connect(address, error))?
            .filter(|resolved| options.allow(resolved.ip()))
            .collect();
        if allowed.is_empty() {
            return Err(Failure::insecure(address));
        }
        let socket = connect_tcp(&allowed)
            .await
            .map_err(|error| cannot_connect(address, error))?;
        let Some(tls) = &options.tls else {
            return Self::start_http2(socket, &format!("http://{address}"), options, peer).await;
        };
        // It is boxed so that a plaintext connection does not carry the size of a handshake.
        Box::pin(async {
            let stream = start_tls(socket, host, tls).await?;
            Self::start_http2(stream, &format!("https://{address}"), options, peer).await
        })
        .await
    }

    async fn start_http2(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: &str,
        options: &Options,
        peer: Peer,
    ) -> Result<Self, Failure> {
        let clues = Arc::new(Clues::default());
        let stream = Observed {
            stream,
            clues: clues.clone(),
        };
        let handshake = peer.settings().handshake(stream);
        let (sender, mut driver) = handshake.await.map_err(cannot_start)?;
        match peer.needs_pings().then(|| driver.ping_pong()).flatten() {
            Some(pings) => {
                let pinging = Box::pin(keep_pinging(pings, options.timeout));
                drop(tokio::spawn(select(driver, pinging).map(drop)));
            }
            None => drop(tokio::spawn(driver)),
        }
        Ok(Self {
            sender,
            origin: origin.parse::<http::Uri>().map_err(cannot_start)?,
            clues,
        })
    }

    /// What a failed call on this connection says of the node.
    ///
    /// [`Client::call`](crate::Client::call) does this itself. Use it for an error that comes
    /// later, such as one that ends a stream.
    pub fn explain(&self, status: &Status) -> Failure {
        match status.source() {
            Some(transport_error) => self.clues.explain(transport_error),
            None => Failure::from_status(status),
        }
    }
}

async fn connect_tcp(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(addresses).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn start_tls(
    socket: TcpStream,
    host: &str,
    tls: &ClientTls,
) -> Result<TlsStream<TcpStream>, Failure> {
    let name = ServerName::try_from(host.to_owned()).map_err(handshake_failed)?;
    let handshake = TlsConnector::from(tls.current()).connect(name, socket);
    handshake.await.map_err(|error| {
        Failure::from_tls_refusal(&error).unwrap_or_else(|| handshake_failed(error))
    })
}

fn cannot_connect(address: &Address, error: io::Error) -> Failure {
    Failure::unreachable(format!("cannot connect to {address}: {error}"))
}

fn handshake_failed(cause: impl Display) -> Failure {
    let detail = format!("TLS handshake failed; does the agent speak TLS? ({cause})");
    Failure::new(FailureKind::Tls, detail)
}

fn cannot_start(error: impl Error + 'static) -> Failure {
    Failure::unreachable(error_chain(&error))
}

impl tower::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Body>;
    type Error = tower::BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Self::Error>> {
        // A closed connection shows in the call, with a better cause.
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = request.uri().path_and_query().cloned();
        let sender = self.sender.clone();
        Box::pin(async move {
            *request.uri_mut() = http::Uri::from_parts(uri)?;
            Ok(http2::exchange(sender, request).await?)
        })
    }
}
