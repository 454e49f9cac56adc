//! Finds the values in a text, by fastjson's loose grammar.
//!
//! Beyond JSON it has comments, single quotes, more escapes, and keys of any kind. Commas and control characters count
//! as white space.

use std::borrow::Cow;
use std::str::Chars;

use crate::Malformed;

/// Deeper than any body. It bounds the stack.
const MAX_DEPTH: usize = 128;
/// The words that are values, beside numbers.
const KEYWORDS: [&str; 5] = ["true", "false", "null", "undefined", "NaN"];

/// A value as it was written. Nothing is copied until it is known what is wanted of it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Node<'a> {
    /// With its braces.
    Object(&'a str),
    /// With its brackets.
    List(&'a str),
    /// Without its quotes, and with its escapes.
    Quoted(&'a str),
    /// A number, a keyword or a bare key.
    Word(&'a str),
}

impl<'a> Node<'a> {
    /// The one value that `text` holds.
    pub fn parse(text: &'a str) -> Result<Self, Malformed> {
        let mut scanner = Scanner { text, at: 0, depth: 0, is_checked: false };
        let node = scanner.value()?;
        match scanner.peek() {
            None => Ok(node),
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

/// The items of a [`Node::List`].
pub(super) fn items(list: &str) -> impl Iterator<Item = Result<Node<'_>, Malformed>> {
    let mut scanner = Scanner { text: list, at: 1, depth: 0, is_checked: true };
    std::iter::from_fn(move || scanner.item().transpose())
}

/// The keys and values of a [`Node::Object`].
pub(super) fn members(object: &str) -> impl Iterator<Item = Result<(Node<'_>, Node<'_>), Malformed>> {
    let mut scanner = Scanner { text: object, at: 1, depth: 0, is_checked: true };
    std::iter::from_fn(move || scanner.member().transpose())
}

struct Scanner<'a> {
    text: &'a str,
    /// Always on a character's boundary.
    at: usize,
    depth: usize,
    /// An earlier scan has found the text sound, so what is nested only has to be passed over.
    is_checked: bool,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a str {
        self.text.split_at(self.at).1
    }

    /// What has been read from `start` on.
    fn since(&self, start: usize) -> &'a str {
        self.text.split_at(self.at).0.split_at(start).1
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
                b'/' if self.rest().starts_with("//") => self.at += self.rest().find('\n').unwrap_or(self.rest().len()),
                b'/' => match self.rest().strip_prefix("/*").and_then(|comment| comment.find("*/")) {
                    Some(length) => self.at += length + "/**/".len(),
                    None => return Some(b'/'),
                },
                byte => return Some(byte),
            }
        }
    }

    fn takes(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn item(&mut self) -> Result<Option<Node<'a>>, Malformed> {
        if self.takes(b']') { Ok(None) } else { self.value().map(Some) }
    }

    fn member(&mut self) -> Result<Option<(Node<'a>, Node<'a>)>, Malformed> {
        if self.takes(b'}') {
            return Ok(None);
        }
        let key = self.node()?;
        if !self.takes(b':') {
            return Err(self.expected("a colon"));
        }
        Ok(Some((key, self.value()?)))
    }

    fn value(&mut self) -> Result<Node<'a>, Malformed> {
        let starts_number = |first: char| first.is_ascii_digit() || matches!(first, '-' | '+' | '.');
        match self.node()? {
            Node::Word(word) if !word.starts_with(starts_number) && !KEYWORDS.contains(&word) => {
                self.at -= word.len();
                Err(self.expected("a value"))
            }
            node => Ok(node),
        }
    }

    fn node(&mut self) -> Result<Node<'a>, Malformed> {
        match self.peek() {
            Some(b'{') if self.is_checked => self.pass_nested().map(Node::Object),
            Some(b'[') if self.is_checked => self.pass_nested().map(Node::List),
            Some(b'{') => self.nested(Self::member).map(Node::Object),
            Some(b'[') => self.nested(Self::item).map(Node::List),
            Some(b'"' | b'\'') => self.quoted().map(Node::Quoted),
            _ => self.word().map(Node::Word),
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

    /// The same, by counting brackets.
    fn pass_nested(&mut self) -> Result<&'a str, Malformed> {
        let (start, bytes) = (self.at, self.text.as_bytes());
        let (mut at, mut open) = (start, 0_usize);
        while let Some(&byte) = bytes.get(at) {
            match byte {
                b'"' | b'\'' => at = closing_quote(bytes, at).unwrap_or(bytes.len()),
                b'{' | b'[' => open += 1,
                b'}' | b']' if open > 1 => open -= 1,
                b'}' | b']' => {
                    self.at = at + 1;
                    return Ok(self.since(start));
                }
                b'/' => {
                    self.at = at;
                    self.peek();
                    at = self.at.max(at + 1) - 1;
                }
                _ => {}
            }
            at += 1;
        }
        Err(self.expected("a closing bracket"))
    }

    fn quoted(&mut self) -> Result<&'a str, Malformed> {
        let end = closing_quote(self.text.as_bytes(), self.at).ok_or_else(|| self.expected("an end to the string"))?;
        let inside = self.text.split_at(end).0.split_at(self.at + 1).1;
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

/// Where the string ends whose quote is at `opening`.
#[inline]
fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let (quote, mut at) = (*bytes.get(opening)?, opening + 1);
    loop {
        at += bytes.get(at..)?.iter().position(|byte| *byte == quote || *byte == b'\\')?;
        if bytes.get(at) == Some(&quote) {
            return Some(at);
        }
        at += 2;
    }
}

/// Goes by way of UTF-16, since two escapes can make one character.
fn unescape(text: &str) -> Result<String, Malformed> {
    let mut units = Vec::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            character = match characters.next() {
                Some(letter @ ('u' | 'x')) => {
                    units.push(hex(&mut characters, if letter == 'u' { 4 } else { 2 })?);
                    continue;
                }
                Some(digit @ '0'..='7') => char::from(digit as u8 - b'0'),
                Some('b') => '\x08',
                Some('t') => '\t',
                Some('n') => '\n',
                Some('v') => '\x0b',
                Some('f' | 'F') => '\x0c',
                Some('r') => '\r',
                Some(same) if !same.is_alphanumeric() => same,
                _ => return Err(Malformed::new("a string has an unknown escape")),
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}

fn hex(characters: &mut Chars<'_>, digits: usize) -> Result<u16, Malformed> {
    let unit = (0..digits).try_fold(0, |unit, _| Some(unit << 4 | characters.next()?.to_digit(16)? as u16));
    unit.ok_or_else(|| Malformed::new(format!("an escape lacks its {digits} hexadecimal digits")))
}
