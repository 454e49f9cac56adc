//! A header's named values.

use std::ops::Range;
use std::str::FromStr;

use crate::Malformed;

/// Something that can stand in a field. On the wire every value is text.
pub trait Value {
    /// Whether the text never needs escaping in JSON.
    const PLAIN: bool = true;

    /// Hands the text to `write`.
    fn with_text(&self, write: impl FnOnce(&str));
}

impl Value for str {
    const PLAIN: bool = false;

    fn with_text(&self, write: impl FnOnce(&str)) {
        write(self);
    }
}

impl Value for String {
    const PLAIN: bool = false;

    fn with_text(&self, write: impl FnOnce(&str)) {
        write(self);
    }
}

impl Value for bool {
    fn with_text(&self, write: impl FnOnce(&str)) {
        write(if *self { "true" } else { "false" });
    }
}

impl<T: Value + ?Sized> Value for &T {
    const PLAIN: bool = T::PLAIN;

    fn with_text(&self, write: impl FnOnce(&str)) {
        (**self).with_text(write);
    }
}

macro_rules! integer_values {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            fn with_text(&self, write: impl FnOnce(&str)) {
                write(itoa::Buffer::new().format(*self));
            }
        }
    )*};
}
integer_values!(i32, i64, u32, u64, usize);

impl Value for ogive_model::Offset {
    fn with_text(&self, write: impl FnOnce(&str)) {
        self.0.with_text(write);
    }
}

impl Value for ogive_model::Position {
    fn with_text(&self, write: impl FnOnce(&str)) {
        self.0.with_text(write);
    }
}

/// Names and values in one reusable buffer, so that reading a header allocates nothing.
#[derive(Clone, Default)]
pub struct Fields {
    pub(super) text: String,
    pub(super) spans: Vec<Span>,
}

/// Where a name and its value lie in the text of their [`Fields`].
#[derive(Clone)]
pub(super) struct Span {
    pub name: Range<usize>,
    pub value: Range<usize>,
}

impl Fields {
    /// Has room for `count` values that take `bytes` with their names.
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), spans: Vec::with_capacity(count) }
    }

    /// Adds a value.
    pub fn push(&mut self, name: &str, value: impl Value) {
        let name_start = self.text.len();
        self.text.push_str(name);
        let value_start = self.text.len();
        value.with_text(|value| self.text.push_str(value));
        self.spans.push(Span { name: name_start..value_start, value: value_start..self.text.len() });
    }

    /// The bytes that they take.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// Every name and value, in the order in which they came.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.spans.iter().map(|span| (&self.text[span.name.clone()], &self.text[span.value.clone()]))
    }

    /// A value. An empty one counts as absent, as it does for every client.
    pub fn get(&self, name: &str) -> Option<&str> {
        // Comparing bytes spares the checks that a range lies between characters.
        let bytes = self.text.as_bytes();
        #[expect(clippy::indexing_slicing, reason = "every span lies within the text")]
        let span = self.spans.iter().find(|span| bytes[span.name.clone()] == *name.as_bytes())?;
        if span.value.is_empty() {
            return None;
        }
        Some(&self.text[span.value.clone()])
    }

    /// A value that must be there.
    pub fn text(&self, name: &str) -> Result<&str, Malformed> {
        self.get(name).ok_or_else(|| missing(name))
    }

    /// A number or flag that may be absent.
    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, Malformed> {
        let Some(value) = self.get(name) else { return Ok(None) };
        if let Ok(parsed) = value.parse() {
            return Ok(Some(parsed));
        }
        // Rust's own parser reads only one spelling of a flag.
        if let Some(is_set) = flag(value)
            && let Ok(parsed) = is_set.to_string().parse()
        {
            return Ok(Some(parsed));
        }
        Err(invalid(name, value))
    }

    /// A number or flag that must be there.
    pub fn required<T: FromStr>(&self, name: &str) -> Result<T, Malformed> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }
}

/// What a field that is a flag says. Java reads the words in any case, and the C++ client writes digits.
#[inline]
pub fn flag(value: &str) -> Option<bool> {
    match value {
        "false" | "0" => Some(false),
        "true" | "1" => Some(true),
        other => other.to_ascii_lowercase().parse().ok(),
    }
}

#[cold]
fn missing(name: &str) -> Malformed {
    Malformed::new(format!("the field {name} is missing"))
}

#[cold]
fn invalid(name: &str, value: &str) -> Malformed {
    Malformed::new(format!("the field {name} cannot be {value:?}"))
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Fields {}

impl std::fmt::Debug for Fields {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
