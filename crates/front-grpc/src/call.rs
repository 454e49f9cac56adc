//! One gRPC call: messages with a length before each, on an HTTP/2 stream.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Response};
use ogive_remoting::{Reason, Reservation, SharedAccount};
use percent_encoding::{CONTROLS, percent_encode};
use prost::Message;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

/// What a call holds beside its messages: its stream, its futures, and the request that waits at the broker.
const CALL_BYTES: usize = 4 << 10;
/// How often a request is in memory on its way: as it came, as a Remoting request, and as the broker takes it.
const COPIES: usize = 3;
/// Of a failure, which travels in a header.
const MAX_TEXT_BYTES: usize = 1024;
/// How long a client has to send a request, or to take an answer.
const PATIENCE: Duration = Duration::from_secs(30);

const INVALID_ARGUMENT: u16 = 3;
const UNIMPLEMENTED: u16 = 12;

/// One of gRPC's own statuses, for a call that cannot be answered in the service's terms.
#[derive(PartialEq)]
pub(super) struct Failure(u16, Cow<'static, str>);

impl Failure {
    pub const UNKNOWN_METHOD: Self = Self(UNIMPLEMENTED, Cow::Borrowed("this method is not supported"));
    pub const UNKNOWN_SERVICE: Self = Self(5, Cow::Borrowed("no service has this name"));
    pub const STOPPING: Self = Self(14, Cow::Borrowed("this node is stopping"));
    const GONE: Self = Self(1, Cow::Borrowed("the stream has ended"));
    const MALFORMED: Self = Self(INVALID_ARGUMENT, Cow::Borrowed("the request is malformed"));
    const SLOW: Self = Self(4, Cow::Borrowed("the client is too slow"));
    const TOO_LARGE: Self = Self(8, Cow::Borrowed("a send takes at most 16 MiB, and any other request 1 MiB"));
    const COMPRESSED: Self = Self(UNIMPLEMENTED, Cow::Borrowed("compressed requests are not supported"));

    pub fn invalid(text: String) -> Self {
        Self(INVALID_ARGUMENT, text.into())
    }

    /// The reason and the text, if the call failed because it is malformed or unsupported.
    pub fn as_unhandled(&self) -> Option<(Reason, &str)> {
        let Self(code, text) = self;
        match *code {
            UNIMPLEMENTED => Some((Reason::Unsupported, text)),
            _ if *self == Self::MALFORMED => Some((Reason::Malformed, text)),
            _ => None,
        }
    }
}

impl From<h2::Error> for Failure {
    fn from(_: h2::Error) -> Self {
        Self::GONE
    }
}

/// The memory of one connection's calls.
pub(super) struct Memory {
    account: SharedAccount,
    /// The part of the connection's window that calls which wait for memory may fill. The rest keeps the others going.
    window: Semaphore,
}

impl Memory {
    pub fn new(account: SharedAccount) -> Self {
        Self { account, window: Semaphore::new(CONNECTION_WINDOW_BYTES as usize / 2) }
    }

    fn refuse(&self) -> Failure {
        Failure(8, self.account.budget().refuse().into())
    }

    /// Waits until a request of `length` bytes is paid for.
    async fn for_request(&self, length: usize) -> Result<Reservation, Failure> {
        if let Some(reservation) = self.account.try_reserve(COPIES * length) {
            return Ok(reservation);
        }
        let ahead_bytes = STREAM_WINDOW_BYTES.min(length.try_into().unwrap_or(u32::MAX));
        let _window = self.window.try_acquire_many(ahead_bytes).map_err(|_| self.refuse())?;
        Box::pin(self.account.reserve_behind(COPIES * length, ahead_bytes)).await.ok_or_else(|| self.refuse())
    }
}

pub(super) struct Call {
    input: RecvStream,
    unread: BytesMut,
    respond: SendResponse<Bytes>,
    output: Option<SendStream<Bytes>>,
    memory: Arc<Memory>,
    /// For the call itself.
    admitted: Option<Reservation>,
    /// For the request that is being read.
    arriving: Option<Reservation>,
    /// For the one that was read last.
    arrived: Option<Reservation>,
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
    pub fn new(headers: &HeaderMap, input: RecvStream, respond: SendResponse<Bytes>, memory: Arc<Memory>) -> Self {
        let timeout = headers.get("grpc-timeout").and_then(|value| parse_timeout(value.to_str().ok()?));
        Self {
            input,
            unread: BytesMut::new(),
            respond,
            output: None,
            memory,
            admitted: None,
            arriving: None,
            arrived: None,
            limit_bytes: 1 << 20,
            timeout,
        }
    }

    /// Pays for the call itself.
    pub fn admit(&mut self) -> Result<(), Failure> {
        self.admitted = Some(self.memory.account.try_reserve(CALL_BYTES).ok_or_else(|| self.memory.refuse())?);
        Ok(())
    }

    /// The next message, or nothing at the end of the stream. Dropping this loses nothing.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Failure> {
        self.arrived = None;
        loop {
            if let Some(&[compressed, a, b, c, d]) = self.unread.first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if compressed != 0 {
                    return Err(Failure::COMPRESSED);
                } else if length > self.limit_bytes {
                    return Err(Failure::TOO_LARGE);
                }
                let missing_bytes = (5 + length).saturating_sub(self.unread.len());
                let mut reservation = match self.arriving.take() {
                    Some(reservation) => reservation,
                    None => self.memory.for_request(length).await?,
                };
                reservation.set_in_transit(if missing_bytes > 0 { length } else { 0 });
                if missing_bytes > 0 {
                    self.arriving = Some(reservation);
                    self.unread.reserve(missing_bytes);
                } else {
                    self.arrived = Some(reservation);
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

    /// Completes when the other end has reset the call, or its connection has ended.
    pub async fn cut_off(&mut self) {
        _ = poll_fn(|context| match &mut self.output {
            Some(output) => output.poll_reset(context),
            None => self.respond.poll_reset(context),
        })
        .await;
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
        let reservation = self.memory.account.try_reserve_answer(frames.capacity());
        let mut rest = reservation.ok_or_else(|| self.memory.refuse())?.until_written(frames);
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
        // The request has been carried out, so its answer is not refused.
        let reservation = match self.admitted.take_if(|_| frames.len() <= CALL_BYTES) {
            Some(admitted) => admitted,
            None => self.memory.account.charge_answer(frames.capacity()),
        };
        Ok(self.output()?.send_data(reservation.until_written(frames), false)?)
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
