//! Letting in the clients that name several addresses in `:authority`.
//!
//! Given `a:8081;b:8081`, the SDKs that are built on gRPC's C core, such as Python's, send `a:8081,b:8081` there. Apache's
//! proxy takes that, whereas `h2` resets the stream and has no setting for it. So all but the first address is overwritten
//! on its way to `h2`. The value keeps its length, and the two sides' header tables stay in step.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
/// How that core begins the field. No value of a header holds the line feed that is its name's length.
const FIELD_START: &[u8] = b"\x40\x0a:authority";
/// In the first byte of a string's length, this says that it is compressed. In the others, that more follow.
const HIGH_BIT: u8 = 0x80;
const FILLER: u8 = b'0';

/// A client's connection, as `h2` is to read it.
pub(super) struct OneAuthority<S> {
    stream: S,
    /// It is gone once the first call has shown that the client names one address.
    scan: Option<Scan>,
}

struct Scan {
    frame: FramePlace,
    field: FieldPlace,
    has_met_list: bool,
}

enum FramePlace {
    Head { bytes: [u8; FRAME_HEAD_BYTES], read: usize },
    Payload { left: usize, has_headers: bool },
}

#[derive(Clone, Copy)]
enum FieldPlace {
    /// So much of [`FIELD_START`] has been read.
    Start(usize),
    Length,
    /// A long value's length, and the weight of its next byte.
    LongLength {
        length: usize,
        weight: usize,
    },
    Value {
        left: usize,
        is_past_first: bool,
    },
}

impl<S> OneAuthority<S> {
    pub fn new(stream: S) -> Self {
        let frame = FramePlace::Payload { left: PREFACE_BYTES, has_headers: false };
        Self { stream, scan: Some(Scan { frame, field: FieldPlace::Start(0), has_met_list: false }) }
    }
}

impl Scan {
    /// Goes through the next bytes of the connection. Returns whether later ones can need it.
    fn mend(&mut self, mut bytes: &mut [u8]) -> bool {
        while !bytes.is_empty() {
            match &mut self.frame {
                FramePlace::Head { bytes: head, read } => {
                    let (taken, rest) = bytes.split_at_mut(bytes.len().min(FRAME_HEAD_BYTES - *read));
                    head.iter_mut().skip(*read).zip(&*taken).for_each(|(slot, byte)| *slot = *byte);
                    *read += taken.len();
                    bytes = rest;
                    if *read == FRAME_HEAD_BYTES {
                        let [high, middle, low, kind, ..] = *head;
                        let left = u32::from_be_bytes([0, high, middle, low]) as usize;
                        self.frame = FramePlace::Payload { left, has_headers: matches!(kind, HEADERS | CONTINUATION) };
                    }
                }
                FramePlace::Payload { left, has_headers } => {
                    let (taken, rest) = bytes.split_at_mut(bytes.len().min(*left));
                    *left -= taken.len();
                    bytes = rest;
                    let (is_over, has_headers) = (*left == 0, *has_headers);
                    if has_headers {
                        taken.iter_mut().for_each(|byte| self.mend_header_byte(byte));
                    }
                    if is_over && has_headers && !self.has_met_list {
                        return false;
                    }
                    if is_over {
                        self.frame = FramePlace::Head { bytes: [0; FRAME_HEAD_BYTES], read: 0 };
                    }
                }
            }
        }
        true
    }

    fn mend_header_byte(&mut self, byte: &mut u8) {
        let value =
            |left| if left == 0 { FieldPlace::Start(0) } else { FieldPlace::Value { left, is_past_first: false } };
        self.field = match self.field {
            FieldPlace::Start(read) if FIELD_START.get(read) != Some(byte) => {
                FieldPlace::Start(usize::from(FIELD_START.first() == Some(byte)))
            }
            FieldPlace::Start(read) if read + 1 < FIELD_START.len() => FieldPlace::Start(read + 1),
            FieldPlace::Start(_) => FieldPlace::Length,
            FieldPlace::Length if *byte & HIGH_BIT != 0 => FieldPlace::Start(0),
            FieldPlace::Length if *byte == !HIGH_BIT => FieldPlace::LongLength { length: (*byte).into(), weight: 1 },
            FieldPlace::Length => value((*byte).into()),
            FieldPlace::LongLength { length, weight } => {
                let length = length.saturating_add(weight.saturating_mul((*byte & !HIGH_BIT).into()));
                let weight = weight.saturating_mul(HIGH_BIT.into());
                if *byte & HIGH_BIT == 0 { value(length) } else { FieldPlace::LongLength { length, weight } }
            }
            FieldPlace::Value { left, is_past_first } => {
                let is_past_first = is_past_first || *byte == b',';
                if is_past_first {
                    *byte = FILLER;
                    self.has_met_list = true;
                }
                if left == 1 { FieldPlace::Start(0) } else { FieldPlace::Value { left: left - 1, is_past_first } }
            }
        };
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for OneAuthority<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let (_, read) = buffer.filled_mut().split_at_mut(filled);
        self.scan.take_if(|scan| !scan.mend(read));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for OneAuthority<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: u8 = 0;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 4, 0, 0, 0, 1], payload].concat()
    }

    fn headers(authority: &str) -> Vec<u8> {
        let length = match authority.len() {
            short @ ..127 => vec![short as u8],
            long => vec![127, (long - 127) as u8 | HIGH_BIT, ((long - 127) >> 7) as u8],
        };
        [b"@\x05:path\x03/a@", FIELD_START, &length, authority.as_bytes(), b"@\x01k\x03a,b"].concat()
    }

    /// Two calls, of which the first has a body that looks like headers.
    fn calls(authority: &str) -> Vec<u8> {
        let call = frame(HEADERS, &headers(authority));
        [&[0; PREFACE_BYTES][..], &frame(4, &[]), &call, &frame(DATA, &headers("a:1,b:1")), &call].concat()
    }

    fn mended(mut bytes: Vec<u8>, read_bytes: usize) -> Vec<u8> {
        let mut scan = OneAuthority::new(()).scan;
        for read in bytes.chunks_mut(read_bytes) {
            scan.take_if(|scan| !scan.mend(read));
        }
        bytes
    }

    #[test]
    fn only_the_later_addresses_change_however_the_bytes_come() {
        for (first, others) in [("a:1", 0), ("10.0.0.1:8081", 1), ("[::1]:8081", 2), ("10.0.0.1:8081", 30)] {
            let list = vec![first; others + 1].join(",");
            let one = format!("{first:0<width$}", width = list.len());
            assert!(one.parse::<http::uri::Authority>().is_ok());
            for read_bytes in [1, 2, 7, 4096] {
                assert_eq!(mended(calls(&list), read_bytes), calls(&one), "{list} in reads of {read_bytes}");
            }
        }
    }
}
