//! Reads a frame's header in either format.

use std::collections::BTreeMap;

use ogive_model::reader::Reader;

use super::{Fields, Format, Header, Language, MAX_HEADER_BYTES, REPLY, json_header};
use crate::code::reply;
use crate::text::lossy;
use crate::{Malformed, json};

/// No request has a tenth of this. It bounds the cost of looking a field up.
const MAX_FIELDS: usize = 256;

impl Header {
    /// Replaces this header with that of a whole frame, reusing its buffers, and returns the frame's body.
    pub fn decode<'a>(&mut self, frame: &'a [u8]) -> Result<&'a [u8], Malformed> {
        let mut reader = Reader::new(frame, "the frame");
        let _frame_length = reader.i32()?;
        let [format, high, middle, low] = reader.array()?;
        let header = reader.take(u32::from_be_bytes([0, high, middle, low]))?;
        if header.len() > MAX_HEADER_BYTES {
            return Err(Malformed::new(format!("a header of {} bytes exceeds {MAX_HEADER_BYTES}", header.len())));
        }

        self.clear();
        match format {
            0 => self.read_json(header)?,
            1 => self.read_binary(header)?,
            _ => return Err(Malformed::new(format!("header format {format} is neither JSON nor binary"))),
        }
        if self.fields.spans.len() > MAX_FIELDS {
            return Err(Malformed::new(format!("a header has more than {MAX_FIELDS} fields")));
        }
        Ok(reader.rest)
    }

    /// Resets all that a header may leave out.
    #[inline]
    fn clear(&mut self) {
        self.language = Language::OTHER;
        self.version = 0;
        self.opaque = 0;
        self.flag = 0;
        self.remark.clear();
        self.fields.text.clear();
        self.fields.spans.clear();
    }

    fn read_binary(&mut self, header: &[u8]) -> Result<(), Malformed> {
        let mut reader = Reader::new(header, "the binary header");
        self.format = Format::Binary;
        self.code = reader.i16()?.into();
        self.language = Language(reader.u8()?);
        self.version = reader.i16()?.into();
        self.opaque = reader.i32()?;
        self.flag = reader.i32()?;
        self.remark.push_str(&lossy(reader.run()?));

        let mut fields = Reader::new(reader.run()?, "the binary header");
        while !fields.rest.is_empty() {
            let name = lossy(fields.short_run()?);
            let value = lossy(fields.run()?);
            self.fields.push(&name, &*value);
        }
        Ok(())
    }

    #[inline]
    fn read_json(&mut self, header: &[u8]) -> Result<(), Malformed> {
        let text = lossy(header);
        // One copy of the whole header is cheaper than one of each name and value.
        self.fields.text.push_str(&text);
        match json_header::read(&text, self) {
            Some(()) => Ok(()),
            None => self.read_loose_json(&text),
        }
    }

    #[cold]
    fn read_loose_json(&mut self, text: &str) -> Result<(), Malformed> {
        let broken = |error| Malformed::new(format!("the JSON header is broken: {error}"));
        let LooseHeader { code, language, version, opaque, flag, remark, ext_fields } =
            json::from_str(text).map_err(broken)?;
        let code = match code {
            Some(code) => code,
            // A writer that leaves zeros out does so in a reply that says "success".
            None if flag & REPLY != 0 => reply::SUCCESS,
            None => return Err(Malformed::new("the JSON header has no code")),
        };

        let mut fields = Fields::default();
        for (name, value) in ext_fields {
            fields.push(&name, value);
        }
        let language = Language::named(&language);
        *self = Self { format: Format::Json, code, language, version, opaque, flag, remark, fields };
        Ok(())
    }
}

/// A JSON header, as the reader of bodies takes it.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LooseHeader {
    code: Option<i32>,
    language: String,
    version: i32,
    opaque: i32,
    flag: i32,
    remark: String,
    ext_fields: BTreeMap<String, String>,
}
