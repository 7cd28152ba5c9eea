//! A streaming gRPC call that holds no buffer between its messages.
//!
//! tonic's keeps one as large as the largest message so far. For a watch that is the whole node,
//! which would be held once more for each of thousands of members.

use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes};
use gputopo_proto::Encoded;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use prost::Message;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::transport::client::MAX_REPLY_BYTES;
use crate::transport::connection::Connection;

/// Before each message come a byte that says whether it is compressed, and four of length.
const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;

pub(super) struct Messages<M> {
    body: Body,
    /// What is left of the last frame.
    unread: Bytes,
    message: PhantomData<fn() -> M>,
}

impl<M> Messages<M> {
    pub async fn open(
        connection: Connection,
        path: &'static str,
        request: &impl Message,
    ) -> Result<Self, Status> {
        let reply = connection.oneshot(http_request(path, request)).await;
        let (head, body) = reply.map_err(Status::from_error)?.into_parts();
        // A call that is refused at once has its status in the headers.
        check_status(&head.headers)?;
        if head.status != StatusCode::OK {
            return Err(Status::internal(format!("HTTP status {}", head.status)));
        }
        Ok(Self::new(body))
    }

    fn new(body: Body) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            message: PhantomData,
        }
    }

    /// `None` when the agent has ended the stream without an error. If this is cancelled, the
    /// stream is of no more use.
    pub async fn next(&mut self) -> Result<Option<Encoded<M>>, Status> {
        if !self.has_more().await? {
            return Ok(None);
        }
        let mut prefix = self.read(PREFIX_BYTES).await?;
        if prefix.get_u8() != UNCOMPRESSED {
            return Err(Status::internal("it is no gRPC message, or is compressed"));
        }
        let length = prefix.get_u32() as usize;
        if length > MAX_REPLY_BYTES {
            let excess = format!("{length} bytes; the limit is {MAX_REPLY_BYTES}");
            return Err(Status::out_of_range(excess));
        }
        Ok(Some(Encoded::from_bytes(self.read(length).await?)))
    }

    async fn read(&mut self, length: usize) -> Result<Bytes, Status> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            if !self.has_more().await? {
                return Err(Status::internal("the stream ends within a message"));
            }
            bytes.put((&mut self.unread).take(length - bytes.len()));
        }
        Ok(bytes.into())
    }

    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            // Even an empty slice would keep the connection from using its buffer again.
            self.unread = Bytes::new();
            let Some(frame) = self.body.frame().await.transpose()? else {
                return Ok(false);
            };
            if let Some(trailers) = frame.trailers_ref() {
                check_status(trailers)?;
            }
            self.unread = frame.into_data().unwrap_or_default();
        }
        Ok(true)
    }
}

fn http_request(path: &'static str, message: &impl Message) -> http::Request<Body> {
    let mut bytes = vec![UNCOMPRESSED];
    bytes.put_u32(message.encoded_len() as u32);
    bytes.extend(message.encode_to_vec());
    let mut request = http::Request::new(Body::new(Full::new(Bytes::from(bytes))));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = Uri::from_static(path);
    let headers = request.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    request
}

fn check_status(headers: &HeaderMap) -> Result<(), Status> {
    match Status::from_header_map(headers) {
        Some(status) if status.code() != Code::Ok => Err(status),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use gputopo_proto::v1::Agent;
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;

    fn framed(hostname: &str) -> Vec<u8> {
        let agent = Agent {
            hostname: hostname.into(),
            ..Agent::default()
        };
        let length = agent.encoded_len() as u8;
        [vec![0, 0, 0, 0, length], agent.encode_to_vec()].concat()
    }

    /// The host names in a stream whose frames have this size, or the status that ends it.
    async fn read_all(bytes: &[u8], frame_bytes: usize, end: Status) -> Result<Vec<String>, Code> {
        let chunks = bytes.chunks(frame_bytes).map(Bytes::copy_from_slice);
        let mut frames: Vec<_> = chunks.map(Frame::data).collect();
        let mut trailers = HeaderMap::new();
        end.add_header(&mut trailers).unwrap();
        frames.push(Frame::trailers(trailers));
        let frames = stream::iter(frames.into_iter().map(Ok::<_, Status>));

        let mut messages = Messages::<Agent>::new(Body::new(StreamBody::new(frames)));
        let mut names = Vec::new();
        while let Some(message) = messages.next().await.map_err(|status| status.code())? {
            names.push(message.to_message().unwrap().hostname);
        }
        Ok(names)
    }

    #[tokio::test]
    async fn messages_are_the_same_however_frames_divide_them() {
        let names = ["first", "", "third"];
        let bytes = names.map(framed).concat();
        for frame_bytes in 1..=bytes.len() {
            let read = read_all(&bytes, frame_bytes, Status::ok("")).await;
            assert_eq!(read.unwrap(), names);
        }
    }

    #[tokio::test]
    async fn a_stream_that_goes_wrong_says_how() {
        let whole = framed("n1");
        for (bytes, end, expected) in [
            (&whole[..], Status::unavailable(""), Code::Unavailable),
            (&whole[..3], Status::ok(""), Code::Internal),
            (&whole[..6], Status::ok(""), Code::Internal),
            (b"<html>", Status::ok(""), Code::Internal),
            (&[0, 255, 255, 255, 255], Status::ok(""), Code::OutOfRange),
        ] {
            assert_eq!(read_all(bytes, 4, end).await, Err(expected));
        }
    }
}
