//! One gRPC call: messages with a length before each, on an HTTP/2 stream.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderValue, Response};
use ogive_remoting::Reservation;
use prost::Message;
use tokio::time::timeout;

use super::Failure;
use super::memory::Memory;

/// What a call holds beside its messages: its stream, its futures, and the operation that waits at the shard.
const CALL_BYTES: usize = 4 << 10;
/// Before each message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// For one request, unless its method allows more. Decoding can multiply its size.
const DEFAULT_LIMIT_BYTES: usize = 1 << 20;
/// How long a client has to send a request, or to take an answer.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);

/// Appends a message as it goes on a stream.
pub(crate) fn push_frame(out: &mut Vec<u8>, message: &impl Message) {
    let length = message.encoded_len();
    out.reserve(PREFIX_BYTES + length);
    out.put_u8(0);
    out.put_u32(length as u32);
    message.encode_raw(out);
}

/// Reads the header `grpc-timeout`, which is a number and a letter for its unit.
fn parse_timeout(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "n" => Duration::from_nanos(1),
        "u" => Duration::from_micros(1),
        "m" => Duration::from_millis(1),
        "S" => Duration::from_secs(1),
        "M" => Duration::from_mins(1),
        "H" => Duration::from_hours(1),
        _ => return None,
    };
    Some(unit.saturating_mul(number.parse().ok()?))
}

/// Both directions of one call, and the memory that it holds.
pub(crate) struct Call {
    input: RecvStream,
    unread: BytesMut,
    respond: SendResponse<Bytes>,
    output: Option<SendStream<Bytes>>,
    memory: Arc<Memory>,
    /// Pays for the call itself.
    own_memory: Option<Reservation>,
    /// Pays for the request that is being read.
    arriving_memory: Option<Reservation>,
    /// Pays for the one that was read last.
    request_memory: Option<Reservation>,
    /// For one request.
    pub limit_bytes: usize,
    /// How long the client waits, if it says.
    pub timeout: Option<Duration>,
}

impl Call {
    pub(super) fn new(
        headers: &HeaderMap,
        input: RecvStream,
        respond: SendResponse<Bytes>,
        memory: Arc<Memory>,
    ) -> Self {
        Self {
            input,
            unread: BytesMut::new(),
            respond,
            output: None,
            memory,
            own_memory: None,
            arriving_memory: None,
            request_memory: None,
            limit_bytes: DEFAULT_LIMIT_BYTES,
            timeout: headers.get("grpc-timeout").and_then(parse_timeout),
        }
    }

    /// Pays for the call itself.
    pub fn admit(&mut self) -> Result<(), Failure> {
        let reservation = self.memory.account.try_reserve(CALL_BYTES).ok_or_else(|| self.memory.refuse())?;
        self.own_memory = Some(reservation);
        Ok(())
    }

    /// The next message, or nothing at the end of the stream. Dropping this loses nothing.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Failure> {
        self.request_memory = None;
        loop {
            if let Some(length) = self.announced_length()? {
                let reservation = match self.arriving_memory.take() {
                    Some(reservation) => reservation,
                    None => self.memory.reserve_request(length).await?,
                };
                if let Some(encoded) = self.take_message(length as usize, reservation) {
                    return M::decode(encoded).map(Some).map_err(|_| Failure::MALFORMED);
                }
            }
            let Some(data) = self.input.data().await.transpose()? else { return Ok(None) };
            self.input.flow_control().release_capacity(data.len())?;
            self.unread.extend_from_slice(&data);
        }
    }

    /// The length of the next message, once its prefix has arrived.
    fn announced_length(&self) -> Result<Option<u32>, Failure> {
        let Some(&[compression, ref length @ ..]) = self.unread.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
        let length = u32::from_be_bytes(*length);
        if compression != 0 {
            return Err(Failure::COMPRESSED);
        }
        if length as usize > self.limit_bytes {
            return Err(Failure::TOO_LARGE);
        }
        Ok(Some(length))
    }

    /// Takes the next message if all of it has arrived, and otherwise makes room for the rest.
    fn take_message(&mut self, length: usize, mut reservation: Reservation) -> Option<Bytes> {
        let missing_bytes = (PREFIX_BYTES + length).saturating_sub(self.unread.len());
        if missing_bytes > 0 {
            reservation.set_in_transit(length);
            self.arriving_memory = Some(reservation);
            self.unread.reserve(missing_bytes);
            return None;
        }
        reservation.set_in_transit(0);
        self.request_memory = Some(reservation);

        self.unread.advance(PREFIX_BYTES);
        // The rest is copied, so that a large buffer goes with its message.
        let rest = BytesMut::from(self.unread.split_at(length).1);
        let mut message = std::mem::replace(&mut self.unread, rest);
        message.truncate(length);
        Some(message.freeze())
    }

    /// The one message of a call that sends no stream.
    pub async fn request<M: Message + Default>(&mut self) -> Result<M, Failure> {
        let next = timeout(TRANSFER_TIMEOUT, self.next()).await.map_err(|_| Failure::SLOW)?;
        next?.ok_or(Failure::MALFORMED)
    }

    /// Completes when the other end has reset the call, or its connection has ended.
    pub async fn cut_off(&mut self) {
        let reset = poll_fn(|context| match &mut self.output {
            Some(output) => output.poll_reset(context),
            None => self.respond.poll_reset(context),
        });
        // Both a reason and an error say that it has ended.
        _ = reset.await;
    }

    /// The stream of the answer. Its head is sent when this is first called.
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

    /// Writes messages that [`push_frame`] has encoded, as fast as the client takes them.
    pub async fn write_frames(&mut self, frames: Vec<u8>) -> Result<(), Failure> {
        let reservation = self.memory.account.try_reserve_answer(frames.capacity());
        let frames = reservation.ok_or_else(|| self.memory.refuse())?.until_written(frames);
        timeout(TRANSFER_TIMEOUT, write_all(self.output()?, frames)).await.map_err(|_| Failure::SLOW)?
    }

    /// Writes one message of a stream.
    pub async fn write(&mut self, message: &impl Message) -> Result<(), Failure> {
        let mut frames = Vec::new();
        push_frame(&mut frames, message);
        self.write_frames(frames).await
    }

    /// Writes the one message of a call that returns no stream.
    pub fn answer(&mut self, message: &impl Message) -> Result<(), Failure> {
        let mut frames = Vec::new();
        push_frame(&mut frames, message);
        // The request has been carried out, so its answer is not refused.
        let own_memory = if frames.len() <= CALL_BYTES { self.own_memory.take() } else { None };
        let reservation = own_memory.unwrap_or_else(|| self.memory.account.charge_answer(frames.capacity()));
        Ok(self.output()?.send_data(reservation.until_written(frames), false)?)
    }

    /// Ends the call with gRPC's own status.
    pub fn end(mut self, failure: Option<&Failure>) {
        let mut trailers = HeaderMap::with_capacity(2);
        if let Some(failure) = failure {
            trailers.insert("grpc-status", failure.code.into());
            trailers.insert("grpc-message", failure.header_text());
        } else {
            trailers.insert("grpc-status", HeaderValue::from_static("0"));
        }
        // This fails only if the client has gone, and then it needs no word.
        if let Ok(output) = self.output() {
            _ = output.send_trailers(trailers);
        }
    }
}

async fn write_all(output: &mut SendStream<Bytes>, mut rest: Bytes) -> Result<(), Failure> {
    while !rest.is_empty() {
        output.reserve_capacity(rest.len());
        let room = match output.capacity() {
            0 => poll_fn(|context| output.poll_capacity(context)).await.ok_or(Failure::GONE)??,
            room => room,
        };
        output.send_data(rest.split_to(room.min(rest.len())), false)?;
    }
    Ok(())
}
