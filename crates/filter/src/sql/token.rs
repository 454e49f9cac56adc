//! Cuts a condition into tokens.

use crate::ParseError;

const KEYWORDS: [&str; 12] =
    ["AND", "BETWEEN", "CONTAINS", "ENDSWITH", "FALSE", "IN", "IS", "NOT", "NULL", "OR", "STARTSWITH", "TRUE"];

/// A symbol comes before its own prefix.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    /// The token as it was written, quotes included.
    pub(super) text: &'a str,
    pub(super) at_byte: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A symbol, or a keyword in capitals.
    Reserved(&'static str),
    Name,
    Number,
    Text,
    /// A character that starts no token. The parser says what it wanted instead.
    Stray,
    End,
}

impl<'a> Token<'a> {
    /// The first token at or after `from_byte`.
    pub(super) fn read(source: &'a str, from_byte: usize) -> Result<Self, ParseError> {
        let rest = skip_blanks(&source[from_byte..]);
        let at_byte = source.len() - rest.len();
        let unclosed = |what| ParseError::new(source, at_byte, format!("unclosed {what}"));
        let (kind, after) = match rest.as_bytes() {
            [] => (Kind::End, rest),
            [b'/', b'*', ..] => return Err(unclosed("comment")),
            [b'\'', ..] => (Kind::Text, skip_text(rest).ok_or_else(|| unclosed("quote"))?),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, skip_number(rest)),
            [first, ..] if is_in_name(char::from(*first)) => (Kind::Name, rest.trim_start_matches(is_in_name)),
            _ => read_symbol(rest),
        };

        let text = &rest[..rest.len() - after.len()];
        let kind = match KEYWORDS.iter().find(|keyword| keyword.eq_ignore_ascii_case(text)) {
            Some(keyword) => Kind::Reserved(keyword),
            None => kind,
        };
        Ok(Self { kind, text, at_byte })
    }
}

/// The symbol or the stray character with which `rest` starts, and what follows it.
fn read_symbol(rest: &str) -> (Kind, &str) {
    for symbol in SYMBOLS {
        if let Some(after) = rest.strip_prefix(symbol) {
            return (Kind::Reserved(symbol), after);
        }
    }
    let mut characters = rest.chars();
    characters.next();
    (Kind::Stray, characters.as_str())
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$')
}

/// Skips white space and comments, and stops before a comment that never closes.
fn skip_blanks(mut rest: &str) -> &str {
    loop {
        rest = rest.trim_ascii_start();
        if rest.starts_with("--") {
            rest = rest.trim_start_matches(|character| !matches!(character, '\n' | '\r'));
        } else if let Some(comment) = rest.strip_prefix("/*")
            && let Some((_, after)) = comment.split_once("*/")
        {
            rest = after;
        } else {
            return rest;
        }
    }
}

/// A doubled quote reads as one quoted piece touching the next.
fn skip_text(mut rest: &str) -> Option<&str> {
    while let Some(inside) = rest.strip_prefix('\'') {
        (_, rest) = inside.split_once('\'')?;
    }
    Some(rest)
}

/// Skips digits, and then either Java's suffix `L`, or a fraction and an exponent where there are any.
fn skip_number(rest: &str) -> &str {
    let mut rest = rest.trim_start_matches(is_digit);
    if let Some(after) = rest.strip_prefix(['l', 'L']) {
        return after;
    }
    if let Some(fraction) = rest.strip_prefix('.') {
        rest = fraction.trim_start_matches(is_digit);
    }
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        let digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        if digits.starts_with(is_digit) {
            rest = digits.trim_start_matches(is_digit);
        }
    }
    rest
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}
