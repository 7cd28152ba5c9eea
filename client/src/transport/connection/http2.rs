//! Requests and replies on an `h2` connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http_body::Frame;
use http_body_util::BodyExt;
use tonic::body::Body;

/// Sends a request, and waits for the start of its reply.
pub(super) async fn exchange(
    sender: SendRequest<Bytes>,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, h2::Error> {
    let (head, body) = request.into_parts();
    let head = http::Request::from_parts(head, ());
    let (reply, stream) = sender.ready().await?.send_request(head, false)?;
    // Nearly every request is ready at once. It then needs no task, and leaves with its headers.
    let mut sending = Box::pin(send_body(body, stream));
    if (&mut sending).now_or_never().is_none() {
        tokio::spawn(sending);
    }
    Ok(reply.await?.map(ReplyBody).map(Body::new))
}

/// If this fails, so does the reply, which is where the caller learns of it.
async fn send_body(mut body: Body, mut stream: SendStream<Bytes>) -> Result<(), tower::BoxError> {
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame.transpose()?,
            _ = poll_fn(|context| stream.poll_reset(context)) => return Ok(()),
        };
        match frame.and_then(|frame| frame.into_data().ok()) {
            Some(data) => stream.send_data(data, false)?,
            None => return Ok(stream.send_data(Bytes::new(), true)?),
        }
    }
}

struct ReplyBody(RecvStream);

impl http_body::Body for ReplyBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        if let Some(data) = ready!(self.0.poll_data(context)?) {
            // The peer may send as much again.
            self.0.flow_control().release_capacity(data.len())?;
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let trailers = ready!(self.0.poll_trailers(context)?);
        Poll::Ready(trailers.map(Frame::trailers).map(Ok))
    }
}
