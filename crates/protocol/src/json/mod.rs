//! The JSON of bodies, as Java's fastjson reads and writes it: a map's keys may be bare numbers or whole objects, and a
//! value may be of another type than its field.

mod convert;
mod syntax;

use std::collections::BTreeMap;
use std::io;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::syntax::Node;
use crate::Malformed;
use crate::body::Queue;
use crate::text::lossy;

/// Writes `value` without white space, on which the Go client's hand-made parser depends.
pub fn to_vec(value: &impl Serialize) -> Vec<u8> {
    /// No body holds a byte array, so that channel is free to carry a [`QueueMap`]'s text untouched.
    struct RawBytes;
    impl serde_json::ser::Formatter for RawBytes {
        fn write_byte_array<W: io::Write + ?Sized>(&mut self, writer: &mut W, text: &[u8]) -> io::Result<()> {
            writer.write_all(text)
        }
    }
    let mut out = Vec::new();
    // Only a map with unwritable keys could fail, and no body has one.
    _ = value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, RawBytes));
    out
}

/// Reads a body.
pub fn from_slice<T: DeserializeOwned>(body: &[u8]) -> Result<T, Malformed> {
    from_str(&lossy(body)).map_err(|error| Malformed::new(format!("the JSON body is wrong: {error}")))
}

pub(crate) fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Malformed> {
    let byte_order_mark = '\u{FEFF}';
    T::deserialize(Node::parse(text.trim_start_matches(byte_order_mark))?)
}

/// The constant of a Java enum that `text` gives by its ordinal, or by its name in any case.
pub(crate) fn constant(names: &[&'static str], text: &str) -> Option<&'static str> {
    match text.parse::<usize>() {
        Ok(ordinal) => names.get(ordinal).copied(),
        Err(_) => names.iter().copied().find(|name| name.eq_ignore_ascii_case(text)),
    }
}

/// Reads a field that is an enum of these `names` in Java, and text here. An unknown name stays as it is.
pub(crate) fn constant_name<'de, D: Deserializer<'de>>(from: D, names: &[&'static str]) -> Result<String, D::Error> {
    let text = String::deserialize(from)?;
    Ok(constant(names, &text).map_or(text, String::from))
}

/// A map whose keys are written as objects. Only [`to_vec`] and [`from_slice`] understand it.
#[derive(Debug, Clone, PartialEq)]
pub struct QueueMap<V>(pub BTreeMap<Queue, V>);

impl<V> Default for QueueMap<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V> FromIterator<(Queue, V)> for QueueMap<V> {
    fn from_iter<I: IntoIterator<Item = (Queue, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<V: Serialize> Serialize for QueueMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entries: Vec<_> = self.0.iter().map(|(queue, value)| [to_vec(queue), to_vec(value)].join(&b':')).collect();
        serializer.serialize_bytes(&[b"{", entries.join(&b',').as_slice(), b"}"].concat())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for QueueMap<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<String, V>::deserialize(deserializer)?.into_iter();
        entries.map(|(queue, value)| Ok((from_str(&queue).map_err(D::Error::custom)?, value))).collect()
    }
}
