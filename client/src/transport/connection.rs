//! One HTTP/2 connection to an agent, and the reasons why there may be none.
//!
//! tonic's `Channel` is not used: it hides these causes, and costs a task and a queue for each node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::{io, time::Duration};

use futures_util::future::BoxFuture;
use gputopo_shared::text::error_chain;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_util::io::InspectReader;
use tonic::{Code, Status, body::Body};

use crate::discovery::hosts::Address;
use crate::transport::client::Options;

/// What one unread stream can make either side hold. The default would be megabytes of old samples.
const STREAM_WINDOW_BYTES: u32 = 65_535;
const NOTHING_READ: u16 = 0x100;
/// The first byte of a TLS alert.
const TLS_ALERT: u16 = 0x15;

/// Why a node gave no usable answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub kind: FailureKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    Unreachable,
    /// Connected or not, no answer came in time.
    Silent,
    Tls,
    /// We refused to send plaintext to another machine.
    Insecure,
    /// What answered is no agent, or its reply is malformed or too large.
    Garbled,
    /// The request names a GPU that the node lacks.
    NoSuchGpu,
    /// The agent answered with an error.
    Refused,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, detail: impl Into<String>) -> Self {
        let mut detail: String = detail.into();
        detail.truncate(
            detail
                .char_indices()
                .nth(400)
                .map_or(detail.len(), |(end, _)| end),
        );
        Self { kind, detail }
    }

    pub(crate) fn silent(waited: Duration) -> Self {
        Self::new(
            FailureKind::Silent,
            format!("no answer in {}", humantime::format_duration(waited)),
        )
    }

    pub(crate) fn garbled(cause: impl std::fmt::Display) -> Self {
        Self::new(FailureKind::Garbled, format!("garbled reply: {cause}"))
    }

    pub(crate) fn insecure(address: &Address) -> Self {
        Self::new(
            FailureKind::Insecure,
            format!(
                "refusing plaintext to {address}, which is not loopback; give --tls-cert, --tls-key and --tls-ca, or --insecure"
            ),
        )
    }

    /// The HTTP/2 layer passes TLS errors on as text only.
    fn from_tls_text(text: &str) -> Option<Self> {
        const CAUSES: [(&str, &str); 10] = [
            ("InvalidContentType", "the agent does not speak TLS"),
            (
                "alert: CertificateExpired",
                "the agent refused our certificate: it has expired",
            ),
            (
                "alert: UnknownCA",
                "the agent refused our certificate: it is from an authority that the agent does not trust",
            ),
            (
                "alert: UnsupportedCertificate",
                "the agent refused our certificate: it lacks the clientAuth usage",
            ),
            (
                "alert: CertificateRequired",
                "the agent requires a client certificate",
            ),
            (
                "UnknownIssuer",
                "the agent's certificate is from an authority that we do not trust",
            ),
            (
                "BadSignature",
                "the agent's certificate is from an authority that we do not trust",
            ),
            ("certificate expired", "the agent's certificate has expired"),
            ("invalid peer certificate", ""),
            ("fatal alert", ""),
        ];
        let (_, cause) = CAUSES.iter().find(|(sign, _)| text.contains(sign))?;
        Some(Self::new(
            FailureKind::Tls,
            format!("TLS: {}", if cause.is_empty() { text } else { cause }),
        ))
    }
}

/// A transport for any client that `gputopo-proto` generates.
#[derive(Clone)]
pub struct Connection {
    sender: http2::SendRequest<Body>,
    origin: http::Uri,
    /// Tells a TLS server, and one that says nothing, from one that speaks another protocol.
    first_byte: Arc<AtomicU16>,
}

impl Connection {
    pub(crate) async fn open(address: &Address, options: &Options) -> Result<Self, Failure> {
        let unreachable = |error: io::Error| {
            Failure::new(
                FailureKind::Unreachable,
                format!("cannot connect to {address}: {error}"),
            )
        };
        let (host, port) = match address {
            Address::Tcp { host, port } => (host.as_str(), *port),
            Address::Unix(path) => {
                return Self::start(
                    UnixStream::connect(path).await.map_err(unreachable)?,
                    "http://localhost",
                )
                .await;
            }
        };
        let mut resolved: Vec<_> = lookup_host((host, port))
            .await
            .map_err(unreachable)?
            .collect();
        if options.tls.is_none() && !options.insecure {
            resolved.retain(|address| address.ip().to_canonical().is_loopback());
            if resolved.is_empty() {
                return Err(Failure::insecure(address));
            }
        }
        let tcp = TcpStream::connect(&resolved[..])
            .await
            .map_err(unreachable)?;
        tcp.set_nodelay(true).map_err(unreachable)?;
        let Some(tls) = &options.tls else {
            return Self::start(tcp, &format!("http://{address}")).await;
        };

        let tls_failure = |text: String| {
            Failure::from_tls_text(&text).unwrap_or_else(|| {
                Failure::new(
                    FailureKind::Tls,
                    format!("TLS handshake failed; does the agent speak TLS? ({text})"),
                )
            })
        };
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| tls_failure(error.to_string()))?;
        // Boxed, so that a plaintext connection does not carry the size of a handshake.
        Box::pin(async {
            let stream = tokio_rustls::TlsConnector::from(tls.current())
                .connect(name, tcp)
                .await;
            Self::start(
                stream.map_err(|error| tls_failure(error.to_string()))?,
                &format!("https://{address}"),
            )
            .await
        })
        .await
    }

    async fn start(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: &str,
    ) -> Result<Self, Failure> {
        let first_byte = Arc::new(AtomicU16::new(NOTHING_READ));
        let seen = first_byte.clone();
        let stream = InspectReader::new(stream, move |bytes| {
            if let Some(byte) = bytes.first().filter(|_| seen.load(Relaxed) == NOTHING_READ) {
                seen.store((*byte).into(), Relaxed);
            }
        });
        let broken = |error: &(dyn std::error::Error + 'static)| {
            Failure::new(FailureKind::Unreachable, error_chain(error))
        };
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(STREAM_WINDOW_BYTES);
        let (sender, driver) = builder
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| broken(&error))?;
        tokio::spawn(driver);
        Ok(Self {
            sender,
            origin: origin.parse().map_err(|error| broken(&error))?,
            first_byte,
        })
    }

    /// What a call's failure says of the node.
    pub fn explain(&self, status: &Status) -> Failure {
        let message = status.message();
        let Some(transport_error) = std::error::Error::source(status) else {
            return match status.code() {
                Code::NotFound => Failure::new(FailureKind::NoSuchGpu, message),
                Code::OutOfRange => Failure::garbled(format_args!("too large ({message})")),
                Code::Internal | Code::Unknown => Failure::garbled(message),
                Code::Unimplemented => Failure::new(
                    FailureKind::Refused,
                    "it does not serve this call: an older agent, or no agent",
                ),
                _ => Failure::new(FailureKind::Refused, format!("the agent says: {message}")),
            };
        };
        let text = error_chain(transport_error);
        // An HTTP/2 server starts with the high byte of a short frame's length.
        Failure::from_tls_text(&text).unwrap_or_else(|| match self.first_byte.load(Relaxed) {
            TLS_ALERT => Failure::new(
                FailureKind::Tls,
                "TLS: the agent requires it; give --tls-cert, --tls-key and --tls-ca",
            ),
            NOTHING_READ => Failure::new(
                FailureKind::Unreachable,
                "the connection was closed without an answer",
            ),
            0 => Failure::new(
                FailureKind::Unreachable,
                format!("the connection broke: {text}"),
            ),
            _ => Failure::garbled("it does not speak gRPC"),
        })
    }
}

impl tower::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Incoming>;
    type Error = tower::BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Self::Error>> {
        // A closed connection shows in the call, with a better cause.
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let (mut uri, mut sender) = (self.origin.clone().into_parts(), self.sender.clone());
        uri.path_and_query = request.uri().path_and_query().cloned();
        Box::pin(async move {
            *request.uri_mut() = http::Uri::from_parts(uri)?;
            Ok(sender.send_request(request).await?)
        })
    }
}
