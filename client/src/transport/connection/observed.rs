//! A socket that keeps the clues to a failure which the HTTP/2 layer would lose.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use gputopo_shared::text::error_chain;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::transport::failure::Failure;

/// A TLS server answers plaintext with an alert, whose record starts with this byte.
const TLS_ALERT_FIRST_BYTE: u8 = 0x15;

/// An HTTP/2 server starts with a short frame, and this is the high byte of its length.
const HTTP2_FIRST_BYTE: u8 = 0;

/// What has been read from one connection.
#[derive(Debug, Default)]
pub(super) struct Clues {
    /// It tells which protocol the peer speaks.
    first_byte: OnceLock<u8>,
    /// In TLS 1.3 the agent refuses our certificate after our side of the handshake has ended. The
    /// HTTP/2 layer reads that error, and passes on only its text.
    tls_refusal: OnceLock<Failure>,
}

impl Clues {
    /// Why the connection failed with `error`.
    pub fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Failure {
        if let Some(refusal) = self.tls_refusal.get() {
            return refusal.clone();
        }
        match self.first_byte.get().copied() {
            None => Failure::unreachable("the connection was closed without an answer"),
            Some(TLS_ALERT_FIRST_BYTE) => {
                Failure::tls("the agent requires it; connect with a client certificate")
            }
            Some(HTTP2_FIRST_BYTE) => {
                Failure::unreachable(format!("the connection broke: {}", error_chain(error)))
            }
            Some(_) => Failure::garbled("it does not speak gRPC"),
        }
    }

    fn note_bytes(&self, bytes: &[u8]) {
        if let Some(byte) = bytes.first() {
            self.first_byte.get_or_init(|| *byte);
        }
    }

    fn note_error(&self, error: &io::Error) {
        if let Some(refusal) = Failure::from_tls_refusal(error) {
            self.tls_refusal.get_or_init(|| refusal);
        }
    }
}

/// Passes everything through to `stream`, and notes in `clues` what it reads.
pub(super) struct Observed<Stream> {
    pub stream: Stream,
    pub clues: Arc<Clues>,
}

impl<Stream: AsyncRead + Unpin> AsyncRead for Observed<Stream> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        let outcome = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        match &outcome {
            Ok(()) => self.clues.note_bytes(&buffer.filled()[start..]),
            Err(error) => self.clues.note_error(error),
        }
        Poll::Ready(outcome)
    }
}

impl<Stream: AsyncWrite + Unpin> AsyncWrite for Observed<Stream> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
