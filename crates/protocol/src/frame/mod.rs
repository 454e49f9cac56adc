//! Frames: `i32 length of the rest | u8 header format | u24 header length | header | body`.

mod decode;
mod encode;
mod fields;
mod json_header;
mod language;

use bytes::Bytes;

pub use self::encode::Encoder;
use self::encode::Preamble;
pub use self::fields::{Fields, Value, flag};
pub use self::language::Language;
use crate::code::reply;
use crate::{Malformed, VERSION};

/// The largest frame, its length included. The Java client accepts no more.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// The largest header. It holds 32 KiB of properties even when JSON spends six bytes on each.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// The bit of a header's flag that marks a reply.
const REPLY: i32 = 1;
/// The bit of a header's flag that marks a request which wants no reply.
const ONE_WAY: i32 = 2;

/// How a header is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// A JSON object: every client's default.
    #[default]
    Json = 0,
    /// Lengths and bytes. Codes above 32,767 do not fit, and are written as JSON.
    Binary = 1,
}

/// What a reply needs to know of its request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplyTo {
    format: Format,
    opaque: i32,
}

impl ReplyTo {
    /// Starts the reply at the end of `out`, in the request's format.
    pub fn encode<'a>(self, out: &'a mut Vec<u8>, code: i32, remark: &str) -> Encoder<'a> {
        let Self { format, opaque } = self;
        Encoder::new(out, &Preamble { format, language: Language::SERVER, code, opaque, flag: REPLY, remark })
    }
}

/// A frame's header.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Header {
    /// How it was, or will be, written.
    pub format: Format,
    /// One of [`crate::code`].
    pub code: i32,
    /// The sender's language.
    pub language: Language,
    /// The sender's release, as an ordinal.
    pub version: i32,
    /// Pairs a reply with its request.
    pub opaque: i32,
    flag: i32,
    /// A sentence for people, or nothing.
    pub remark: String,
    /// The named values.
    pub fields: Fields,
}

impl Header {
    /// Whether this answers a request.
    pub fn is_reply(&self) -> bool {
        self.flag & REPLY != 0
    }

    /// Where to answer, unless this request is one-way.
    pub fn reply_to(&self) -> Option<ReplyTo> {
        if self.flag & ONE_WAY != 0 {
            return None;
        }
        Some(ReplyTo { format: self.format, opaque: self.opaque })
    }

    /// The same request, wanting no reply.
    #[must_use]
    pub fn one_way(self) -> Self {
        Self { flag: self.flag | ONE_WAY, ..self }
    }

    fn preamble(&self, opaque: i32, flag: i32) -> Preamble<'_> {
        Preamble { format: self.format, language: self.language, code: self.code, opaque, flag, remark: &self.remark }
    }
}

/// A request or a reply that owns its bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Command {
    /// The header.
    pub header: Header,
    /// The body, often empty.
    pub body: Bytes,
}

impl Command {
    /// A command with nothing but a code.
    pub fn new(code: i32) -> Self {
        Self { header: Header { code, version: VERSION, ..Header::default() }, body: Bytes::new() }
    }

    /// A reply that says "done".
    pub fn success() -> Self {
        Self::new(reply::SUCCESS)
    }

    /// Adds a named value.
    #[must_use]
    pub fn field(mut self, name: &str, value: impl Value) -> Self {
        self.header.fields.push(name, value);
        self
    }

    /// Sets the sender's language, which a request states. A reply's is always [`Language::SERVER`].
    #[must_use]
    pub fn language(mut self, language: Language) -> Self {
        self.header.language = language;
        self
    }

    /// Sets the sentence for people.
    #[must_use]
    pub fn remark(mut self, remark: impl Into<String>) -> Self {
        self.header.remark = remark.into();
        self
    }

    /// Sets the body.
    #[must_use]
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets the body to `value` in RocketMQ's JSON dialect.
    #[must_use]
    pub fn json(self, value: &impl serde::Serialize) -> Self {
        self.body(crate::json::to_vec(value))
    }

    /// Appends this as a request that wants a reply.
    pub fn encode_request(&self, opaque: i32, out: &mut Vec<u8>) {
        self.finish(Encoder::new(out, &self.header.preamble(opaque, 0)));
    }

    /// Appends this as a request that wants no reply.
    pub fn encode_one_way(&self, out: &mut Vec<u8>) {
        self.finish(Encoder::new(out, &self.header.preamble(0, ONE_WAY)));
    }

    /// Appends this as a reply.
    pub fn encode_reply(&self, to: ReplyTo, out: &mut Vec<u8>) {
        self.finish(to.encode(out, self.header.code, &self.header.remark));
    }

    fn finish(&self, mut encoder: Encoder<'_>) {
        for (name, value) in self.header.fields.iter() {
            encoder = encoder.field(name, value);
        }
        encoder.finish(&self.body);
    }
}

/// The size of the frame that starts `bytes`, once its first four bytes are there.
pub fn size(bytes: &[u8]) -> Result<Option<usize>, Malformed> {
    let Some(length) = bytes.first_chunk() else { return Ok(None) };
    match u32::from_be_bytes(*length) as usize + 4 {
        size @ 8..=MAX_FRAME_BYTES => Ok(Some(size)),
        size => Err(Malformed::new(format!("a frame of {size} bytes is outside 8 to {MAX_FRAME_BYTES}"))),
    }
}
