//! The JSON of bodies, as Java's fastjson writes it: a map's keys may be bare numbers or whole objects.

use std::collections::BTreeMap;
use std::io;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Malformed;
use crate::body::Queue;

/// Deeper than any body, and no deeper than `serde_json` reads.
const MAX_DEPTH: usize = 128;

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
    serde_json::from_slice(&quote_keys(body)?)
        .map_err(|error| Malformed::new(format!("the JSON body is wrong: {error}")))
}

/// Turns each key that is not a string into one.
fn quote_keys(body: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut out = Vec::with_capacity(body.len());
    let mut open = Vec::new();
    let (mut in_string, mut escaped, mut key_next) = (false, false, false);
    // The depth of the object whose bare key is being copied.
    let mut bare_key = None;
    for &byte in body {
        if in_string {
            (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\');
        } else if byte.is_ascii_whitespace() {
            if bare_key.is_some() {
                continue;
            }
        } else {
            if key_next && bare_key.is_none() && !matches!(byte, b'"' | b'}') {
                bare_key = Some(open.len());
                out.push(b'"');
            }
            match byte {
                b'"' => in_string = true,
                b'{' | b'[' if open.len() == MAX_DEPTH => {
                    return Err(Malformed::new(format!("the JSON body nests deeper than {MAX_DEPTH}")));
                }
                b'{' | b'[' => open.push(byte),
                b'}' | b']' => drop(open.pop()),
                b':' if bare_key == Some(open.len()) => {
                    bare_key = None;
                    out.push(b'"');
                }
                _ => {}
            }
            key_next = matches!(byte, b'{' | b',') && open.last() == Some(&b'{');
        }
        if bare_key.is_some() && matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    Ok(out)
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
        entries.map(|(queue, value)| Ok((serde_json::from_str(&queue).map_err(D::Error::custom)?, value))).collect()
    }
}
