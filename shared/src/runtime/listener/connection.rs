//! One connection, from its handshake to its end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken};
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::address::Stream;
use super::admission::Ticket;
use crate::runtime::tls::ServerTls;

const MAX_STREAMS_PER_CONNECTION: u32 = 256;
const MAX_HEADER_BYTES: u32 = 16 * 1024;
/// A frozen client is dropped after twice this.
const KEEPALIVE: Duration = Duration::from_secs(20);
/// What a reader that has stopped can make us hold for one stream, besides one message.
const MAX_SEND_BUFFER_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http2,
    /// HTTP/1.1, unless the TLS handshake agrees on HTTP/2.
    Http1,
}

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

pub(super) async fn serve(
    stream: Stream,
    tls: Option<Arc<ServerTls>>,
    protocol: Protocol,
    service: impl HttpService,
    ticket: Arc<Ticket>,
    shutdown: CancellationToken,
) {
    let noting = ticket.clone();
    let service = service.map_request(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(noting.note_call());
        request
    });
    // Boxed, so that a connection holds the state of only the branch that it takes. Each socket
    // type is served as itself, because `Either` hides vectored writes.
    let connection: std::pin::Pin<Box<dyn Future<Output = ()> + Send>> = match (stream, tls) {
        (Either::Left(tcp), Some(tls)) => Box::pin(async move {
            match TlsAcceptor::from(tls.current())
                .accept(tcp)
                .into_fallible()
                .await
            {
                Ok(stream) => {
                    let agreed_on_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                    let protocol = if agreed_on_http2 {
                        Protocol::Http2
                    } else {
                        protocol
                    };
                    serve_http(stream, protocol, service, shutdown).await;
                }
                Err((error, mut tcp)) => {
                    tracing::debug!("TLS handshake failed: {error}");
                    // Closing with unread input sends a reset, which can overtake the alert that
                    // tells the client why.
                    let _ = tcp.shutdown().await;
                    let _ = tokio::time::timeout(
                        Duration::from_secs(1),
                        tokio::io::copy(&mut tcp, &mut tokio::io::sink()),
                    )
                    .await;
                }
            }
        }),
        (Either::Left(tcp), None) => Box::pin(serve_http(tcp, protocol, service, shutdown)),
        (Either::Right(unix), _) => Box::pin(serve_http(unix, protocol, service, shutdown)),
    };
    tokio::select! {
        biased;
        () = connection => {}
        () = ticket.revoked() => {}
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    protocol: Protocol,
    service: impl HttpService,
    shutdown: CancellationToken,
) {
    let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(service));
    if protocol == Protocol::Http1 {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .max_buf_size(MAX_HEADER_BYTES as usize);
        shutdown
            .run_until_cancelled(builder.serve_connection(stream, service))
            .await;
        return;
    }
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buf_size(MAX_SEND_BUFFER_BYTES)
            .initial_connection_window_size(65_535)
            .initial_stream_window_size(65_535)
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .serve_connection(stream, service)
    );
    if shutdown
        .run_until_cancelled(&mut connection)
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
