//! One connection, from its handshake to its end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::admission::Ticket;
use super::socket::Stream;
use crate::runtime::tls::ServerTls;

const MAX_STREAMS_PER_CONNECTION: u32 = 256;
const MAX_HEADER_BYTES: u32 = 16 * 1024;
/// A frozen client is dropped after twice this.
const KEEPALIVE: Duration = Duration::from_secs(20);
/// What a reader that has stopped can make us hold for one stream, besides one message.
const MAX_SEND_BUFFER_BYTES: usize = 16 * 1024;
/// This is HTTP/2's own default. hyper's larger one would let each caller make us hold more.
const RECEIVE_WINDOW_BYTES: u32 = 65_535;
/// How long a client whose handshake has failed gets to read why.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http2,
    /// HTTP/1.1, unless the TLS handshake agrees on HTTP/2.
    Http1,
}

/// Any tower service that a listener can serve.
pub trait HttpService:
    Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + 'static
{
}

impl<S> HttpService for S where
    S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static
{
}

/// A connection that has been accepted and admitted.
pub(super) struct Connection {
    pub stream: Stream,
    /// It applies only to TCP.
    pub tls: Option<Arc<ServerTls>>,
    pub protocol: Protocol,
    pub ticket: Arc<Ticket>,
    pub shutdown: CancellationToken,
}

impl Connection {
    /// Serves it until the caller hangs up, the listener shuts down or its ticket is revoked.
    pub(super) async fn serve(self, service: impl HttpService) {
        let Self {
            stream,
            tls,
            protocol,
            ticket,
            shutdown,
        } = self;
        let service = noting_calls(service, ticket.clone());
        // Each branch is boxed, so that a connection holds the state of only the one that it takes.
        // Each socket type is served as itself, because a wrapper would hide vectored writes.
        let serving = match (stream, tls) {
            (Stream::Tcp(tcp), Some(tls)) => {
                serve_tls(tcp, tls, protocol, service, shutdown).boxed()
            }
            (Stream::Tcp(tcp), None) => serve_http(tcp, protocol, service, shutdown).boxed(),
            (Stream::Unix(unix), _) => serve_http(unix, protocol, service, shutdown).boxed(),
        };
        tokio::select! {
            biased;
            () = serving => {}
            () = ticket.revoked() => {}
        }
    }
}

/// Tells the ticket of each call, and each call which connection it came on.
fn noting_calls(service: impl HttpService, ticket: Arc<Ticket>) -> impl HttpService {
    service.map_request(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(ticket.note_call());
        request
    })
}

async fn serve_tls(
    tcp: TcpStream,
    tls: Arc<ServerTls>,
    mut protocol: Protocol,
    service: impl HttpService,
    shutdown: CancellationToken,
) {
    let acceptor = TlsAcceptor::from(tls.current());
    match acceptor.accept(tcp).into_fallible().await {
        Ok(stream) => {
            let (_, session) = stream.get_ref();
            if session.alpn_protocol() == Some(b"h2") {
                protocol = Protocol::Http2;
            }
            serve_http(stream, protocol, service, shutdown).await;
        }
        Err((error, tcp)) => {
            tracing::debug!("TLS handshake failed: {error}");
            close_gently(tcp).await;
        }
    }
}

/// Closing with unread input sends a reset, which can overtake the alert that tells the client why
/// its handshake failed. So the input is read to its end first.
async fn close_gently(mut tcp: TcpStream) {
    let _ = tcp.shutdown().await;
    let mut nowhere = tokio::io::sink();
    let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut tcp, &mut nowhere)).await;
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    protocol: Protocol,
    service: impl HttpService,
    shutdown: CancellationToken,
) {
    let stream = TokioIo::new(stream);
    let service = TowerToHyperService::new(service);
    match protocol {
        Protocol::Http1 => {
            let connection = http1_settings().serve_connection(stream, service);
            shutdown.run_until_cancelled(connection).await;
        }
        Protocol::Http2 => {
            let mut connection = pin!(http2_settings().serve_connection(stream, service));
            let ending = shutdown.run_until_cancelled(&mut connection).await;
            if ending.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}

fn http1_settings() -> http1::Builder {
    let mut settings = http1::Builder::new();
    settings
        .timer(TokioTimer::new())
        .max_buf_size(MAX_HEADER_BYTES as usize);
    settings
}

fn http2_settings() -> http2::Builder<TokioExecutor> {
    let mut settings = http2::Builder::new(TokioExecutor::new());
    settings
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buf_size(MAX_SEND_BUFFER_BYTES)
        .initial_connection_window_size(RECEIVE_WINDOW_BYTES)
        .initial_stream_window_size(RECEIVE_WINDOW_BYTES)
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE);
    settings
}
