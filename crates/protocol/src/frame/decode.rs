//! Reads a frame's header in either format.
//!
//! The JSON reader is our own because every message pays for it: it knows the header's shape and allocates nothing.
//! A property test holds it to `serde_json`'s results. What it cannot read goes to the slower reader of bodies, which
//! takes all that Apache does.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Fields, Format, Header, Language, MAX_HEADER_BYTES, REPLY};
use crate::code::reply;
use crate::text::lossy;
use crate::{Malformed, json};
use ogive_model::reader::Reader;

/// No request has a tenth of this. It bounds the cost of looking a field up.
const MAX_FIELDS: usize = 256;

impl Header {
    /// Replaces this header with that of a whole frame, reusing its buffers, and returns the frame's body.
    pub fn decode<'a>(&mut self, frame: &'a [u8]) -> Result<&'a [u8], Malformed> {
        let mut reader = Reader::new(frame, "the frame");
        reader.i32()?;
        let [format, high, middle, low] = reader.array()?;
        let header = reader.take(u32::from_be_bytes([0, high, middle, low]))?;
        if header.len() > MAX_HEADER_BYTES {
            return Err(Malformed::new(format!("a header of {} bytes exceeds {MAX_HEADER_BYTES}", header.len())));
        }
        (self.language, self.version, self.opaque, self.flag) = (Language::OTHER, 0, 0, 0);
        self.remark.clear();
        self.fields.text.clear();
        self.fields.spans.clear();
        match format {
            0 => {
                let text = lossy(header);
                self.fields.text.push_str(&text);
                if self.read_json(&mut Json { rest: &text, length: text.len() }).is_none() {
                    self.read_loose_json(&text)?;
                }
            }
            1 => self.read_binary(header)?,
            _ => return Err(Malformed::new(format!("header format {format} is neither JSON nor binary"))),
        }
        if self.fields.spans.len() > MAX_FIELDS {
            return Err(Malformed::new(format!("a header has more than {MAX_FIELDS} fields")));
        }
        Ok(reader.rest)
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
        reader.rest = reader.run()?;
        while !reader.rest.is_empty() {
            self.fields.push(&lossy(reader.short_run()?), &*lossy(reader.run()?));
        }
        Ok(())
    }

    fn read_json(&mut self, json: &mut Json<'_>) -> Option<()> {
        self.format = Format::Json;
        let mut code = None;
        json.object(|json| {
            let name = json.plain_string()?;
            json.expect(b':')?;
            match name {
                _ if json.null() => {}
                "code" => code = Some(json.scalar()?.parse().ok()?),
                "version" => self.version = json.scalar()?.parse().ok()?,
                "opaque" => self.opaque = json.scalar()?.parse().ok()?,
                "flag" => self.flag = json.scalar()?.parse().ok()?,
                "language" => self.language = Language::named(json.scalar()?),
                "remark" => json.string(&mut self.remark)?,
                "extFields" => json.object(|json| json.field(&mut self.fields))?,
                _ => json.skip()?,
            }
            Some(())
        })?;
        self.code = code?;
        json.peek().is_none().then_some(())
    }

    #[cold]
    fn read_loose_json(&mut self, text: &str) -> Result<(), Malformed> {
        let broken = |error| Malformed::new(format!("the JSON header is broken: {error}"));
        let LooseHeader { code, language, version, opaque, flag, remark, ext_fields } =
            json::from_str(text).map_err(broken)?;
        // A writer that leaves zeros out does so in a reply that says "success".
        let code = code.or((flag & REPLY != 0).then_some(reply::SUCCESS));
        let code = code.ok_or_else(|| Malformed::new("the JSON header has no code"))?;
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

struct Json<'a> {
    rest: &'a str,
    /// Of the whole header.
    length: usize,
}

impl<'a> Json<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (head, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(head)
    }

    #[inline]
    fn peek(&mut self) -> Option<u8> {
        if *self.rest.as_bytes().first()? <= b' ' {
            self.rest = self.rest.trim_ascii_start();
        }
        self.rest.bytes().next()
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.take(1))?.map(drop)
    }

    #[inline]
    fn null(&mut self) -> bool {
        self.peek() == Some(b'n') && self.rest.starts_with("null") && self.take(4).is_some()
    }

    fn object(&mut self, mut member: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.expect(b'{')?;
        if self.peek()? != b'}' {
            member(self)?;
            while self.expect(b',').is_some() {
                member(self)?;
            }
        }
        self.expect(b'}')
    }

    fn field(&mut self, fields: &mut Fields) -> Option<()> {
        let name = self.span(&mut fields.text)?;
        self.expect(b':')?;
        let value = match self.peek()? {
            b'"' => self.span(&mut fields.text)?,
            _ if self.null() => 0..0,
            _ => self.length - self.rest.len()..self.scalar().map(|_| self.length - self.rest.len())?,
        };
        fields.spans.push([name, value]);
        Some(())
    }

    /// Where a string is in `copy`, which begins with the whole header. Only one with escapes has to be added to it.
    #[inline(always)]
    fn span(&mut self, copy: &mut String) -> Option<Range<usize>> {
        let before = self.rest;
        if let Some(text) = self.plain_string() {
            let end = self.length - self.rest.len() - 1;
            return Some(end - text.len()..end);
        }
        self.rest = before;
        Some(copy.len()..self.string(copy).map(|()| copy.len())?)
    }

    /// Text up to the next quote or backslash, which is consumed and returned too. Looks at eight bytes at a time.
    #[inline(always)]
    fn run(&mut self) -> Option<(&'a str, u8)> {
        const ONES: u64 = u64::MAX / 255;
        let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
        let (words, tail) = self.rest.as_bytes().as_chunks();
        let in_words = words.iter().enumerate().find_map(|(index, word)| {
            let word = u64::from_le_bytes(*word);
            let hits = zero_bytes(word ^ (ONES * u64::from(b'"'))) | zero_bytes(word ^ (ONES * u64::from(b'\\')));
            (hits != 0).then(|| index * 8 + hits.trailing_zeros() as usize / 8)
        });
        let in_tail = || Some(words.len() * 8 + tail.iter().position(|byte| matches!(byte, b'"' | b'\\'))?);
        let text = self.take(in_words.or_else(in_tail)?)?;
        Some((text, self.take(1)?.bytes().next()?))
    }

    /// A string without escapes, as the header's own names are.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        self.expect(b'"')?;
        self.run().and_then(|(text, end)| (end == b'"').then_some(text))
    }

    /// A number or a word, quoted or not.
    fn scalar(&mut self) -> Option<&'a str> {
        if self.peek()? == b'"' {
            return self.plain_string();
        }
        let length = self.rest.bytes().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(&byte))?;
        self.take(length).filter(|word| !word.is_empty())
    }

    #[inline]
    fn string(&mut self, out: &mut String) -> Option<()> {
        self.expect(b'"')?;
        loop {
            let (text, end) = self.run()?;
            out.push_str(text);
            if end == b'"' {
                return Some(());
            }
            out.push(self.escape()?);
        }
    }

    fn escape(&mut self) -> Option<char> {
        Some(match self.take(1)?.bytes().next()? {
            b'u' => {
                let unit = self.code_unit()?;
                char::from_u32(unit.into()).unwrap_or_else(|| self.surrogate_pair(unit))
            }
            b'b' => '\x08',
            b'f' => '\x0c',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            same @ (b'"' | b'\\' | b'/') => same.into(),
            _ => return None,
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        self.take(4)?.bytes().try_fold(0, |unit, digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    }

    fn surrogate_pair(&mut self, high: u16) -> char {
        let pair = self.rest.strip_prefix("\\u").and_then(|rest| {
            let mut ahead = Json { rest, length: 0 };
            let character = char::decode_utf16([high, ahead.code_unit()?]).next()?.ok()?;
            self.rest = ahead.rest;
            Some(character)
        });
        pair.unwrap_or(char::REPLACEMENT_CHARACTER)
    }

    fn skip(&mut self) -> Option<()> {
        let start = self.rest;
        if self.scalar().is_some() {
            return Some(());
        }
        self.rest = start;
        let mut values = serde_json::Deserializer::from_str(start).into_iter::<serde::de::IgnoredAny>();
        values.next()?.ok()?;
        self.take(values.byte_offset()).map(drop)
    }
}
