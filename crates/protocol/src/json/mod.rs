//! The JSON of bodies, as Java's fastjson reads and writes it: a map's keys may be bare numbers or whole objects, and a
//! value may be of another type than its field.

mod convert;
mod syntax;

use std::collections::BTreeMap;
use std::io;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::syntax::RawValue;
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
    let mut serializer = serde_json::Serializer::with_formatter(&mut out, RawBytes);
    #[expect(clippy::expect_used, reason = "only a map with unwritable keys could fail, and no body has one")]
    value.serialize(&mut serializer).expect("a body can be written as JSON");
    out
}

/// Reads a body.
pub fn from_slice<T: DeserializeOwned>(body: &[u8]) -> Result<T, Malformed> {
    from_str(&lossy(body)).map_err(|error| Malformed::new(format!("the JSON body is wrong: {error}")))
}

pub(crate) fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Malformed> {
    let byte_order_mark = '\u{FEFF}';
    T::deserialize(RawValue::parse(text.trim_start_matches(byte_order_mark))?)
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
    match constant(names, &text) {
        Some(name) => Ok(name.into()),
        None => Ok(text),
    }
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
        let mut text = vec![b'{'];
        for (index, (queue, value)) in self.0.iter().enumerate() {
            if index > 0 {
                text.push(b',');
            }
            text.extend(to_vec(queue));
            text.push(b':');
            text.extend(to_vec(value));
        }
        text.push(b'}');
        serializer.serialize_bytes(&text)
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for QueueMap<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entries = BTreeMap::new();
        for (key, value) in BTreeMap::<String, V>::deserialize(deserializer)? {
            let queue = from_str(&key).map_err(D::Error::custom)?;
            entries.insert(queue, value);
        }
        Ok(Self(entries))
    }
}
