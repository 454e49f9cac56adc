//! Reads a JSON header of the usual shape.
//!
//! This reader is our own because every message pays for it: it knows the header's shape and allocates nothing.
//! A property test holds it to `serde_json`'s results. Each function gives `None` for what it cannot read, and the
//! header then goes to the slower reader of bodies, which takes all that Apache does.

use std::ops::Range;

use super::fields::Span;
use super::{Fields, Format, Header, Language};

/// Fills in `header`, whose fields must hold a copy of `text` and nothing else.
pub(super) fn read(text: &str, header: &mut Header) -> Option<()> {
    header.format = Format::Json;
    let mut cursor = Cursor { rest: text, header_bytes: text.len() };
    let mut code = None;
    cursor.object(|cursor| {
        let name = cursor.plain_string()?;
        cursor.require(b':')?;
        if cursor.accept_null() {
            return Some(());
        }
        match name {
            "code" => code = Some(cursor.scalar()?.parse().ok()?),
            "version" => header.version = cursor.scalar()?.parse().ok()?,
            "opaque" => header.opaque = cursor.scalar()?.parse().ok()?,
            "flag" => header.flag = cursor.scalar()?.parse().ok()?,
            "language" => header.language = Language::named(cursor.scalar()?),
            "remark" => cursor.string(&mut header.remark)?,
            "extFields" => cursor.object(|cursor| cursor.field(&mut header.fields))?,
            _ => cursor.skip_value()?,
        }
        Some(())
    })?;

    header.code = code?;
    match cursor.peek() {
        None => Some(()),
        Some(_) => None,
    }
}

struct Cursor<'a> {
    rest: &'a str,
    header_bytes: usize,
}

impl<'a> Cursor<'a> {
    /// How many bytes of the header have been read.
    #[inline(always)]
    fn at(&self) -> usize {
        self.header_bytes - self.rest.len()
    }

    #[inline]
    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (head, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(head)
    }

    /// Skips white space, and gives the byte after it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        if *self.rest.as_bytes().first()? <= b' ' {
            self.rest = self.rest.trim_ascii_start();
        }
        self.rest.bytes().next()
    }

    /// Takes the next byte after any white space, if it is `byte`.
    #[inline(always)]
    fn require(&mut self, byte: u8) -> Option<()> {
        let wanted = char::from(byte);
        self.rest = match self.rest.strip_prefix(wanted) {
            Some(rest) => rest,
            None => self.rest.trim_ascii_start().strip_prefix(wanted)?,
        };
        Some(())
    }

    #[inline]
    fn accept_null(&mut self) -> bool {
        if self.peek() == Some(b'n')
            && let Some(rest) = self.rest.strip_prefix("null")
        {
            self.rest = rest;
            return true;
        }
        false
    }

    fn object(&mut self, mut read_member: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.require(b'{')?;
        if self.peek()? != b'}' {
            read_member(self)?;
            while self.require(b',').is_some() {
                read_member(self)?;
            }
        }
        self.require(b'}')
    }

    fn field(&mut self, fields: &mut Fields) -> Option<()> {
        let name = self.string_range(&mut fields.text)?;
        self.require(b':')?;
        let value = if self.peek()? == b'"' {
            self.string_range(&mut fields.text)?
        } else if self.accept_null() {
            0..0
        } else {
            let start = self.at();
            self.scalar()?;
            start..self.at()
        };
        fields.spans.push(Span { name, value });
        Some(())
    }

    /// Where a string is in `copy`, which begins with the whole header. Only one with escapes has to be added to it.
    #[inline(always)]
    fn string_range(&mut self, copy: &mut String) -> Option<Range<usize>> {
        let before = self.rest;
        if let Some(text) = self.plain_string() {
            let closing_quote = self.at() - 1;
            return Some(closing_quote - text.len()..closing_quote);
        }

        self.rest = before;
        let start = copy.len();
        self.string(copy)?;
        Some(start..copy.len())
    }

    /// The text up to the next quote or backslash, and which of the two that is. It takes both.
    #[inline(always)]
    fn plain_text(&mut self) -> Option<(&'a str, u8)> {
        let length = find_quote_or_backslash(self.rest.as_bytes())?;
        let text = self.take(length)?;
        let end = self.take(1)?.bytes().next()?;
        Some((text, end))
    }

    /// A string without escapes, as the header's own names are.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        self.require(b'"')?;
        match self.plain_text()? {
            (text, b'"') => Some(text),
            _ => None,
        }
    }

    /// A number or a word, quoted or not.
    fn scalar(&mut self) -> Option<&'a str> {
        if self.peek()? == b'"' {
            return self.plain_string();
        }
        let length = self.rest.bytes().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(&byte))?;
        if length == 0 {
            return None;
        }
        self.take(length)
    }

    /// Appends what any string says to `out`.
    #[inline]
    fn string(&mut self, out: &mut String) -> Option<()> {
        self.require(b'"')?;
        loop {
            let (text, end) = self.plain_text()?;
            out.push_str(text);
            if end == b'"' {
                return Some(());
            }
            out.push(self.escape()?);
        }
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Option<char> {
        Some(match self.take(1)?.bytes().next()? {
            b'u' => self.unicode_escape()?,
            b'b' => '\x08',
            b'f' => '\x0c',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            same @ (b'"' | b'\\' | b'/') => same.into(),
            _ => return None,
        })
    }

    /// What follows `\u`. A surrogate without its partner is replaced, as in Java.
    fn unicode_escape(&mut self) -> Option<char> {
        let unit = self.code_unit()?;
        if let Some(character) = char::from_u32(unit.into()) {
            return Some(character);
        }
        Some(self.complete_surrogate_pair(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    fn code_unit(&mut self) -> Option<u16> {
        let mut unit = 0;
        for digit in self.take(4)?.bytes() {
            unit = unit << 4 | char::from(digit).to_digit(16)? as u16;
        }
        Some(unit)
    }

    /// Takes the next escape only if it makes a character together with `high`.
    fn complete_surrogate_pair(&mut self, high: u16) -> Option<char> {
        let mut ahead = Cursor { rest: self.rest.strip_prefix("\\u")?, header_bytes: self.header_bytes };
        let low = ahead.code_unit()?;
        let character = char::decode_utf16([high, low]).next()?.ok()?;
        self.rest = ahead.rest;
        Some(character)
    }

    fn skip_value(&mut self) -> Option<()> {
        let start = self.rest;
        if self.scalar().is_some() {
            return Some(());
        }

        self.rest = start;
        let mut values = serde_json::Deserializer::from_str(start).into_iter::<serde::de::IgnoredAny>();
        values.next()?.ok()?;
        self.take(values.byte_offset())?;
        Some(())
    }
}

/// It looks at eight bytes at a time.
#[inline(always)]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let matches = mark_bytes(word, b'"') | mark_bytes(word, b'\\');
        if matches != 0 {
            return Some(index * 8 + matches.trailing_zeros() as usize / 8);
        }
    }
    let in_tail = tail.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
    Some(words.len() * 8 + in_tail)
}

/// Sets the top bit of each byte of `word` that is `wanted`. Only the lowest mark is sure to be true.
#[inline(always)]
fn mark_bytes(word: u64, wanted: u8) -> u64 {
    const ONE_IN_EACH_BYTE: u64 = u64::MAX / 255;
    let zero_where_wanted = word ^ (ONE_IN_EACH_BYTE * u64::from(wanted));
    zero_where_wanted.wrapping_sub(ONE_IN_EACH_BYTE) & !zero_where_wanted & (ONE_IN_EACH_BYTE << 7)
}
