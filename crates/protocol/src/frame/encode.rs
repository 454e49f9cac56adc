//! Writes a frame straight into a connection's buffer.

use bytes::BufMut;

use super::{Format, Language, Value};
use crate::VERSION;

/// The bytes of each length in a frame.
const LENGTH_BYTES: usize = 4;

/// The part of a header that comes before its fields.
pub(super) struct Preamble<'a> {
    pub format: Format,
    pub language: Language,
    pub code: i32,
    pub opaque: i32,
    pub flag: i32,
    pub remark: &'a str,
}

impl Preamble<'_> {
    /// It leaves the object of the fields open.
    #[inline]
    fn put_json(&self, out: &mut Vec<u8>) {
        put_json_number(out, br#"{"code":"#, self.code);
        out.extend_from_slice(br#","language":""#);
        out.extend_from_slice(self.language.name().as_bytes());
        put_json_number(out, br#"","version":"#, VERSION);
        put_json_number(out, br#","opaque":"#, self.opaque);
        put_json_number(out, br#","flag":"#, self.flag);
        if !self.remark.is_empty() {
            out.extend_from_slice(br#","remark":"#);
            put_json_text(out, self.remark);
        }
        out.extend_from_slice(br#","extFields":{"#);
    }

    /// It ends in the length of the fields, which is filled in later.
    #[inline]
    fn put_binary(&self, out: &mut Vec<u8>) {
        out.put_i16(self.code as i16);
        out.put_u8(self.language.0);
        out.put_i16(VERSION as i16);
        out.put_i32(self.opaque);
        out.put_i32(self.flag);
        out.put_i32(self.remark.len() as i32);
        out.extend_from_slice(self.remark.as_bytes());
        out.put_i32(0);
    }
}

/// A frame being appended to a buffer: fields first, then [`Encoder::finish`].
#[must_use = "the frame is not whole until `finish`"]
pub struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    format: Format,
    start: usize,
    fields_start: usize,
}

impl<'a> Encoder<'a> {
    /// Starts a request that wants a reply.
    pub fn request(out: &'a mut Vec<u8>, format: Format, code: i32, opaque: i32) -> Self {
        Self::new(out, &Preamble { format, language: Language::default(), code, opaque, flag: 0, remark: "" })
    }

    pub(super) fn new(out: &'a mut Vec<u8>, preamble: &Preamble<'_>) -> Self {
        let start = out.len();
        // The lengths of the frame and of the header are filled in at the end.
        out.put_u64(0);

        let format = if i16::try_from(preamble.code).is_ok() { preamble.format } else { Format::Json };
        match format {
            Format::Json => preamble.put_json(out),
            Format::Binary => preamble.put_binary(out),
        }
        Self { fields_start: out.len(), out, format, start }
    }

    /// Adds a named value.
    #[inline]
    pub fn field<V: Value>(self, name: &str, value: V) -> Self {
        let out = &mut *self.out;
        value.with_text(|value| match self.format {
            Format::Json => {
                if out.len() > self.fields_start {
                    out.push(b',');
                }
                put_json_text(out, name);
                out.push(b':');
                if V::PLAIN { put_quoted(out, value) } else { put_json_text(out, value) }
            }
            Format::Binary => {
                out.put_i16(name.len() as i16);
                out.extend_from_slice(name.as_bytes());
                out.put_i32(value.len() as i32);
                out.extend_from_slice(value.as_bytes());
            }
        });
        self
    }

    /// Appends the body and fills in the lengths.
    pub fn finish(self, body: &[u8]) {
        let Self { out, format, start, fields_start } = self;
        match format {
            Format::Json => out.extend_from_slice(b"}}"),
            Format::Binary => {
                let fields_length = out.len() - fields_start;
                fill_in(out, fields_start - LENGTH_BYTES, fields_length);
            }
        }

        let header_length = out.len() - start - 2 * LENGTH_BYTES;
        fill_in(out, start + LENGTH_BYTES, (format as usize) << 24 | header_length);

        out.extend_from_slice(body);
        let frame_length = out.len() - start - LENGTH_BYTES;
        fill_in(out, start, frame_length);
    }
}

#[expect(clippy::indexing_slicing, reason = "the encoder has left room for this length")]
fn fill_in(out: &mut [u8], at: usize, length: usize) {
    out[at..at + LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
}

#[inline]
fn put_json_number(out: &mut Vec<u8>, prefix: &[u8], number: i32) {
    out.extend_from_slice(prefix);
    number.with_text(|number| out.extend_from_slice(number.as_bytes()));
}

#[inline]
fn put_json_text(out: &mut Vec<u8>, text: &str) {
    if needs_escapes(text) {
        #[expect(clippy::expect_used, reason = "writing a string to a vector cannot fail")]
        serde_json::to_writer(out, text).expect("a vector takes any string");
    } else {
        put_quoted(out, text);
    }
}

/// It has no early exit, so that the compiler can test many bytes at once.
#[inline]
fn needs_escapes(text: &str) -> bool {
    text.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\'))
}

#[inline]
fn put_quoted(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}
