//! Writes a frame straight into a connection's buffer.

use bytes::BufMut;

use super::{Format, Language, Value};
use crate::VERSION;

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
        Self::new(out, format, Language::default(), code, opaque, 0, "")
    }

    pub(super) fn new(
        out: &'a mut Vec<u8>,
        format: Format,
        language: Language,
        code: i32,
        opaque: i32,
        flag: i32,
        remark: &str,
    ) -> Self {
        let start = out.len();
        out.put_u64(0);
        let format = if i16::try_from(code).is_ok() { format } else { Format::Json };
        match format {
            Format::Json => {
                out.extend_from_slice(br#"{"code":"#);
                code.with_text(|code| out.extend_from_slice(code.as_bytes()));
                out.extend_from_slice(br#","language":""#);
                out.extend_from_slice(language.name().as_bytes());
                let numbers = [(r#"","version":"#, VERSION), (r#","opaque":"#, opaque), (r#","flag":"#, flag)];
                for (name, number) in numbers {
                    out.extend_from_slice(name.as_bytes());
                    number.with_text(|number| out.extend_from_slice(number.as_bytes()));
                }
                if !remark.is_empty() {
                    out.extend_from_slice(br#","remark":"#);
                    put_json_text(out, remark, false);
                }
                out.extend_from_slice(br#","extFields":{"#);
            }
            Format::Binary => {
                out.put_i16(code as i16);
                out.put_u8(language.0);
                out.put_i16(VERSION as i16);
                out.put_i32(opaque);
                out.put_i32(flag);
                out.put_i32(remark.len() as i32);
                out.extend_from_slice(remark.as_bytes());
                out.put_i32(0);
            }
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
                put_json_text(out, name, false);
                out.push(b':');
                put_json_text(out, value, V::PLAIN);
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
            Format::Binary => patch(out, fields_start - 4, |length| length - fields_start),
        }
        patch(out, start + 4, |length| (format as usize) << 24 | (length - start - 8));
        out.extend_from_slice(body);
        patch(out, start, |length| length - start - 4);
    }
}

/// Overwrites the integer at `at` with a function of the buffer's length.
fn patch(out: &mut [u8], at: usize, value: impl FnOnce(usize) -> usize) {
    let value = value(out.len()) as u32;
    if let Some(slot) = out.get_mut(at..at + 4) {
        slot.copy_from_slice(&value.to_be_bytes());
    }
}

#[inline]
fn put_json_text(out: &mut Vec<u8>, text: &str, plain: bool) {
    // No early exit, so that the compiler can test many bytes at once.
    if plain || !text.bytes().fold(false, |special, byte| special | (byte < 0x20) | (byte == b'"') | (byte == b'\\')) {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        // Writing a string to a vector cannot fail.
        _ = serde_json::to_writer(out, text);
    }
}
