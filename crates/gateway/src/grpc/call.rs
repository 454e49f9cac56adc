//! One gRPC call: messages with a length before each, on an HTTP/2 stream.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Response};
use percent_encoding::{CONTROLS, percent_encode};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// What the requests and the unwritten answers of one connection may take together.
pub(super) const CONNECTION_BYTES: usize = 64 << 20;
/// An answer this small is written without waiting for the client to have room.
const SMALL_BYTES: usize = 16 << 10;
/// Of a failure, which travels in a header.
const MAX_TEXT_BYTES: usize = 1024;
/// How long a client has to send a request, or to take an answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// One of gRPC's own statuses, for a call that cannot be answered in the service's terms.
pub(super) struct Failure(u16, Cow<'static, str>);

impl Failure {
    pub const UNKNOWN_METHOD: Self = Self(12, Cow::Borrowed("this method is not supported"));
    const GONE: Self = Self(1, Cow::Borrowed("the stream has ended"));
    const MALFORMED: Self = Self(3, Cow::Borrowed("the request is malformed"));
    const SLOW: Self = Self(4, Cow::Borrowed("the client is too slow"));
    const TOO_LARGE: Self = Self(8, Cow::Borrowed("a send takes at most 16 MiB, and any other request 1 MiB"));
    const CONGESTED: Self = Self(8, Cow::Borrowed("this connection has 64 MiB in flight"));
    const COMPRESSED: Self = Self(12, Cow::Borrowed("compressed requests are not supported"));

    pub fn invalid(text: String) -> Self {
        Self(3, text.into())
    }
}

impl From<h2::Error> for Failure {
    fn from(_: h2::Error) -> Self {
        Self::GONE
    }
}

pub(super) struct Call {
    input: RecvStream,
    unread: BytesMut,
    respond: SendResponse<Bytes>,
    output: Option<SendStream<Bytes>>,
    room: Arc<Semaphore>,
    /// For the request that is being read, or was read last.
    reserved: Option<OwnedSemaphorePermit>,
    /// For one request. Decoding can multiply its size.
    pub limit_bytes: usize,
    /// How long the client waits, if it says.
    pub timeout: Option<Duration>,
}

/// Appends a message as it goes on a stream.
pub(super) fn frame(message: &impl Message, out: &mut Vec<u8>) {
    let length = message.encoded_len();
    out.reserve(5 + length);
    out.put_u8(0);
    out.put_u32(length as u32);
    message.encode_raw(out);
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let units = [("n", 1), ("u", 1000), ("m", 1_000_000), ("S", 1_000_000_000), ("M", 60_000_000_000)];
    Some(Duration::from_nanos(units.iter().find(|(name, _)| *name == unit)?.1).saturating_mul(number.parse().ok()?))
}

impl Call {
    pub fn new(headers: &HeaderMap, input: RecvStream, respond: SendResponse<Bytes>, room: Arc<Semaphore>) -> Self {
        let timeout = headers.get("grpc-timeout").and_then(|value| parse_timeout(value.to_str().ok()?));
        Self {
            input,
            unread: BytesMut::new(),
            respond,
            output: None,
            room,
            reserved: None,
            limit_bytes: 1 << 20,
            timeout,
        }
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Failure> {
        self.room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).map_err(|_| Failure::CONGESTED)
    }

    /// The next message, or nothing at the end of the stream. Dropping this loses nothing.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Failure> {
        loop {
            if let Some(&[compressed, a, b, c, d]) = self.unread.first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if compressed != 0 {
                    return Err(Failure::COMPRESSED);
                } else if length > self.limit_bytes {
                    return Err(Failure::TOO_LARGE);
                } else if self.reserved.as_ref().is_none_or(|reserved| reserved.num_permits() != length) {
                    self.reserved = Some(self.reserve(length)?);
                }
                if self.unread.len() >= 5 + length {
                    self.unread.advance(5);
                    // The rest is copied, so that a large buffer goes with its message.
                    let rest = BytesMut::from(self.unread.get(length..).unwrap_or_default());
                    let message = std::mem::replace(&mut self.unread, rest).freeze().slice(..length);
                    return M::decode(message).map(Some).map_err(|_| Failure::MALFORMED);
                }
            }
            let Some(data) = self.input.data().await.transpose()? else { return Ok(None) };
            self.input.flow_control().release_capacity(data.len())?;
            self.unread.extend_from_slice(&data);
        }
    }

    /// The one message of a call that sends no stream.
    pub async fn request<M: Message + Default>(&mut self) -> Result<M, Failure> {
        timeout(PATIENCE, self.next()).await.map_err(|_| Failure::SLOW)??.ok_or(Failure::MALFORMED)
    }

    fn output(&mut self) -> Result<&mut SendStream<Bytes>, Failure> {
        let output = match self.output.take() {
            Some(output) => output,
            None => {
                let mut response = Response::new(());
                response.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
                self.respond.send_response(response, false)?
            }
        };
        Ok(self.output.insert(output))
    }

    /// Writes whole [`frame`]s, as fast as the client takes them.
    pub async fn write(&mut self, frames: Vec<u8>) -> Result<(), Failure> {
        let (_reserved, mut rest) = (self.reserve(frames.len())?, Bytes::from(frames));
        let output = self.output()?;
        let write = async {
            while !rest.is_empty() {
                output.reserve_capacity(rest.len());
                let room = match output.capacity() {
                    0 => poll_fn(|context| output.poll_capacity(context)).await.ok_or(Failure::GONE)??,
                    room => room,
                };
                output.send_data(rest.split_to(room.min(rest.len())), false)?;
            }
            Ok(())
        };
        timeout(PATIENCE, write).await.map_err(|_| Failure::SLOW)?
    }

    /// Writes the one message of a call that returns no stream.
    pub async fn answer(&mut self, message: &impl Message) -> Result<(), Failure> {
        let mut frames = Vec::new();
        frame(message, &mut frames);
        if frames.len() > SMALL_BYTES {
            return self.write(frames).await;
        }
        Ok(self.output()?.send_data(frames.into(), false)?)
    }

    pub fn end(mut self, result: Result<(), Failure>) {
        let mut trailers = HeaderMap::with_capacity(2);
        match result {
            Ok(()) => trailers.insert("grpc-status", HeaderValue::from_static("0")),
            Err(Failure(code, text)) => {
                trailers.insert("grpc-status", code.into());
                let text = text.as_bytes().get(..MAX_TEXT_BYTES).unwrap_or(text.as_bytes());
                let text = percent_encode(text, const { &CONTROLS.add(b'%') }).to_string();
                trailers.insert("grpc-message", text.try_into().unwrap_or(HeaderValue::from_static("")))
            }
        };
        // A client that has gone needs no word.
        _ = self.output().map(|output| output.send_trailers(trailers));
    }
}
