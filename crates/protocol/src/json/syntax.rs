//! Finds the values in a text, by fastjson's loose grammar.
//!
//! Beyond JSON it has comments, single quotes, more escapes, and keys of any kind. Commas and control characters count
//! as white space.

use std::borrow::Cow;
use std::str::Chars;

use crate::Malformed;

/// This is deeper than any body, and bounds the stack.
const MAX_DEPTH: usize = 128;
/// The words that are values, beside numbers.
const KEYWORDS: [&str; 5] = ["true", "false", "null", "undefined", "NaN"];

/// A value as it was written. Nothing is copied until it is known what is wanted of it.
#[derive(Debug, Clone, Copy)]
pub(super) enum RawValue<'a> {
    /// The text includes its braces.
    Object(&'a str),
    /// The text includes its brackets.
    List(&'a str),
    /// The text lacks its quotes, and still has its escapes.
    Quoted(&'a str),
    /// A number, a keyword or a bare key.
    Word(&'a str),
}

impl<'a> RawValue<'a> {
    /// The one value that `text` holds.
    pub fn parse(text: &'a str) -> Result<Self, Malformed> {
        let mut scanner = Scanner { text, at: 0, depth: 0, is_checked: false };
        let value = scanner.value()?;
        match scanner.peek() {
            None => Ok(value),
            Some(_) => Err(scanner.expected("the end")),
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Word("null" | "undefined"))
    }

    /// What a string says, or how any other value is written.
    pub fn text(self) -> Result<Cow<'a, str>, Malformed> {
        match self {
            Self::Quoted(text) if text.contains('\\') => unescape(text).map(Cow::Owned),
            Self::Object(text) | Self::List(text) | Self::Quoted(text) | Self::Word(text) => Ok(Cow::Borrowed(text)),
        }
    }
}

/// The items of a [`RawValue::List`].
pub(super) fn items(list: &str) -> impl Iterator<Item = Result<RawValue<'_>, Malformed>> {
    let mut scanner = Scanner { text: list, at: 1, depth: 0, is_checked: true };
    std::iter::from_fn(move || scanner.item().transpose())
}

/// The keys and values of a [`RawValue::Object`].
pub(super) fn members(object: &str) -> impl Iterator<Item = Result<(RawValue<'_>, RawValue<'_>), Malformed>> {
    let mut scanner = Scanner { text: object, at: 1, depth: 0, is_checked: true };
    std::iter::from_fn(move || scanner.member().transpose())
}

struct Scanner<'a> {
    text: &'a str,
    /// The next byte to read, which always starts a character.
    at: usize,
    depth: usize,
    /// An earlier scan has found the text sound, so what is nested only has to be passed over.
    is_checked: bool,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// What has been read from `start` on.
    fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    #[cold]
    fn expected(&self, what: &str) -> Malformed {
        Malformed::new(format!("expected {what} at byte {}", self.at))
    }

    /// The next byte that is neither white space nor in a comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                ..=b' ' | b',' => self.at += 1,
                b'/' => match comment_length(self.rest()) {
                    Some(length) => self.at += length,
                    None => return Some(b'/'),
                },
                byte => return Some(byte),
            }
        }
    }

    /// Takes the next byte if it is `byte`.
    fn accept(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    fn item(&mut self) -> Result<Option<RawValue<'a>>, Malformed> {
        if self.accept(b']') { Ok(None) } else { self.value().map(Some) }
    }

    fn member(&mut self) -> Result<Option<(RawValue<'a>, RawValue<'a>)>, Malformed> {
        if self.accept(b'}') {
            return Ok(None);
        }
        let key = self.key_or_value()?;
        if !self.accept(b':') {
            return Err(self.expected("a colon"));
        }
        let value = self.value()?;
        Ok(Some((key, value)))
    }

    fn value(&mut self) -> Result<RawValue<'a>, Malformed> {
        let starts_number = |first: char| first.is_ascii_digit() || matches!(first, '-' | '+' | '.');
        match self.key_or_value()? {
            RawValue::Word(word) if !word.starts_with(starts_number) && !KEYWORDS.contains(&word) => {
                self.at -= word.len();
                Err(self.expected("a value"))
            }
            value => Ok(value),
        }
    }

    /// Unlike a value, a key may be any bare word.
    fn key_or_value(&mut self) -> Result<RawValue<'a>, Malformed> {
        match self.peek() {
            Some(b'{') if self.is_checked => self.skip_nested().map(RawValue::Object),
            Some(b'[') if self.is_checked => self.skip_nested().map(RawValue::List),
            Some(b'{') => self.nested(Self::member).map(RawValue::Object),
            Some(b'[') => self.nested(Self::item).map(RawValue::List),
            Some(b'"' | b'\'') => self.quoted().map(RawValue::Quoted),
            _ => self.word().map(RawValue::Word),
        }
    }

    /// Reads from an opening bracket until `next` has taken the closing one.
    fn nested<T>(&mut self, next: impl Fn(&mut Self) -> Result<Option<T>, Malformed>) -> Result<&'a str, Malformed> {
        if self.depth == MAX_DEPTH {
            return Err(Malformed::new(format!("it nests deeper than {MAX_DEPTH}")));
        }
        let start = self.at;
        self.at += 1;
        self.depth += 1;
        while next(self)?.is_some() {}
        self.depth -= 1;
        Ok(self.since(start))
    }

    /// Passes from an opening bracket to its closing one, by counting brackets.
    fn skip_nested(&mut self) -> Result<&'a str, Malformed> {
        let bytes = self.text.as_bytes();
        let start = self.at;
        let mut at = start;
        let mut open_brackets = 0_usize;
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b'"' | b'\'' => match closing_quote(bytes, at) {
                    Some(end) => at = end,
                    None => break,
                },
                b'{' | b'[' => open_brackets += 1,
                b'}' | b']' if open_brackets > 1 => open_brackets -= 1,
                b'}' | b']' => {
                    self.at = at + 1;
                    return Ok(self.since(start));
                }
                b'/' => {
                    if let Some(length) = comment_length(&self.text[at..]) {
                        at += length - 1;
                    }
                }
                _ => {}
            }
            at += 1;
        }
        Err(self.expected("a closing bracket"))
    }

    fn quoted(&mut self) -> Result<&'a str, Malformed> {
        let end = closing_quote(self.text.as_bytes(), self.at).ok_or_else(|| self.expected("an end to the string"))?;
        let inside = &self.text[self.at + 1..end];
        self.at = end + 1;
        Ok(inside)
    }

    fn word(&mut self) -> Result<&'a str, Malformed> {
        let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.' | b'_' | b'$');
        let start = self.at;
        self.at += self.rest().bytes().take_while(is_in_word).count();
        if self.at == start { Err(self.expected("a value")) } else { Ok(self.since(start)) }
    }
}

/// The length of the comment with which `text` starts, unless there is none or it never closes.
fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    let inside = text.strip_prefix("/*")?.find("*/")?;
    Some(inside + "/**/".len())
}

/// Where the string ends whose quote is at `opening`.
#[inline]
fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let quote = *bytes.get(opening)?;
    let mut at = opening + 1;
    loop {
        at += bytes.get(at..)?.iter().position(|byte| *byte == quote || *byte == b'\\')?;
        if bytes.get(at) == Some(&quote) {
            return Some(at);
        }
        // A backslash hides the byte after it.
        at += 2;
    }
}

/// Goes by way of UTF-16, since two escapes can make one character.
fn unescape(text: &str) -> Result<String, Malformed> {
    let mut units = Vec::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let character = match character {
            '\\' => match characters.next() {
                Some(letter @ ('u' | 'x')) => {
                    let digits = if letter == 'u' { 4 } else { 2 };
                    units.push(read_hex(&mut characters, digits)?);
                    continue;
                }
                escaped => escaped.and_then(meaning_of_escape).ok_or_else(unknown_escape)?,
            },
            plain => plain,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}

/// What a backslash and this one character stand for.
fn meaning_of_escape(escaped: char) -> Option<char> {
    match escaped {
        '0'..='7' => Some(char::from(escaped as u8 - b'0')),
        'b' => Some('\x08'),
        't' => Some('\t'),
        'n' => Some('\n'),
        'v' => Some('\x0b'),
        'f' | 'F' => Some('\x0c'),
        'r' => Some('\r'),
        _ if escaped.is_alphanumeric() => None,
        _ => Some(escaped),
    }
}

#[cold]
fn unknown_escape() -> Malformed {
    Malformed::new("a string has an unknown escape")
}

fn read_hex(characters: &mut Chars<'_>, digits: usize) -> Result<u16, Malformed> {
    let mut unit = 0;
    for _ in 0..digits {
        let Some(digit) = characters.next().and_then(|character| character.to_digit(16)) else {
            return Err(Malformed::new(format!("an escape lacks its {digits} hexadecimal digits")));
        };
        unit = unit << 4 | digit as u16;
    }
    Ok(unit)
}
