//! Makes of a value the type that is wanted, as fastjson does. Clients in other languages count on that.
//!
//! | wanted | also taken |
//! |---|---|
//! | a number | a string, a fraction, Java's suffixes, a boolean |
//! | a boolean | a number, a string |
//! | a string | any value, as it is written |
//! | an enum | its ordinal, its name in any case |
//! | a list | its only item |
//! | a field | its name in any case, with `_` or `-`, or after `is`. Of several, the last counts |
//!
//! A null is left out, so that a field takes its default. An empty string is a zero, false, or an empty list or object.
//! Each level of the wanted type scans its text once more, so the type bounds the cost and the input does not.

use std::borrow::Cow;

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::constant;
use super::syntax::{Node, items, members};
use crate::Malformed;

type Result<T> = std::result::Result<T, Malformed>;

impl<'a> Node<'a> {
    fn is_blank(self) -> bool {
        matches!(self, Self::Quoted("" | "null"))
    }

    fn object(self) -> Result<&'a str> {
        match self {
            Self::Object(object) => Ok(object),
            _ if self.is_blank() => Ok("{}"),
            _ => Err(Malformed::new("expected an object")),
        }
    }

    /// A number's text, without what Java allows beyond Rust.
    fn numeral(self) -> Result<Cow<'a, str>> {
        let text = self.text()?;
        Ok(match &*text {
            "" | "null" | "false" | "NaN" => "0".into(),
            "true" => "1".into(),
            other => match other.strip_suffix(['L', 'S', 'B', 'F', 'D']) {
                Some(digits) => digits.to_owned().into(),
                None if other.contains(',') => other.replace(',', "").into(),
                None => text,
            },
        })
    }

    fn float(self) -> Result<f64> {
        let number = self.numeral()?.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| Malformed::new("expected a number"))
    }

    /// A fraction is dropped.
    fn integer(self) -> Result<i128> {
        self.numeral()?.parse().or_else(|_| Ok(self.float()? as i128))
    }

    fn boolean(self) -> Result<bool> {
        let text = self.text()?;
        let is_any_of = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(&text));
        if is_any_of(["true", "Y"]) {
            Ok(true)
        } else if is_any_of(["false", "N"]) {
            Ok(false)
        } else {
            self.integer().map(|number| number == 1).map_err(|_| Malformed::new("expected true or false"))
        }
    }
}

/// Has each of the methods do as the one after the arrow.
macro_rules! same_as {
    ($($method:ident)* => $model:ident) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            self.$model(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Node<'a> {
    type Error = Malformed;

    /// With no type to go by, nothing is converted or left out.
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Object(object) => visitor.visit_map(Entries { rest: members(object), value: None }),
            Self::List(list) => visitor.visit_seq(Items(items(list))),
            Self::Quoted(_) => self.deserialize_str(visitor),
            Self::Word("true" | "false") => self.deserialize_bool(visitor),
            Self::Word(word) if self.is_null() || word == "NaN" => visitor.visit_unit(),
            Self::Word(word) => match word.parse::<serde_json::Number>() {
                Ok(number) => number.deserialize_any(visitor).map_err(serde::de::Error::custom),
                Err(_) => self.deserialize_f64(visitor),
            },
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.boolean()?)
    }

    fn deserialize_i64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let number = self.integer()?;
        match (u64::try_from(number), i64::try_from(number)) {
            (Ok(unsigned), _) => visitor.visit_u64(unsigned),
            (_, Ok(signed)) => visitor.visit_i64(signed),
            _ => Err(Malformed::new("the number does not fit in 64 bits")),
        }
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_f64(self.float()?)
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.text()? {
            Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
            Cow::Owned(text) => visitor.visit_string(text),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::List(list) => {
                visitor.visit_seq(Items(items(list).filter(|item| !matches!(item, Ok(item) if item.is_null()))))
            }
            Self::Quoted("") => visitor.visit_seq(Items(std::iter::empty())),
            only => visitor.visit_seq(Items(std::iter::once(Ok(only)))),
        }
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let rest = members(self.object()?).filter(|member| !matches!(member, Ok((_, value)) if value.is_null()));
        visitor.visit_map(Entries { rest, value: None })
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let mut values = vec![None; names.len()];
        for member in members(self.object()?) {
            let (key, value) = member?;
            let key = key.text()?;
            if let Some(slot) = names.iter().position(|name| *name == key).and_then(|index| values.get_mut(index)) {
                *slot = Some(value);
            } else if let Some(slot) = loose_position(names, &key).and_then(|index| values.get_mut(index)) {
                // The exact name counts before any other spelling.
                slot.get_or_insert(value);
            }
        }
        let fields = names.iter().zip(values).filter_map(|(name, value)| Some((*name, value?)));
        visitor.visit_map(StructFields { rest: fields.filter(|(_, value)| !value.is_null()), field: None })
    }

    /// The variants must be declared in the order of Java's.
    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, names: &'static [&'static str], visitor: V) -> Result<V::Value> {
        let text = self.text()?;
        visitor.visit_enum(StrDeserializer::new(constant(names, &text).unwrap_or(&text)))
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    same_as!(deserialize_i8 deserialize_i16 deserialize_i32 => deserialize_i64);
    same_as!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => deserialize_i64);
    same_as!(deserialize_f32 => deserialize_f64);
    same_as!(deserialize_char deserialize_string deserialize_identifier => deserialize_str);
    serde::forward_to_deserialize_any!(<V: Visitor<'a>> bytes byte_buf unit unit_struct tuple tuple_struct);
}

/// The field that `key` spells in another way. Apache's releases with fastjson 1 take those.
fn loose_position(names: &[&str], key: &str) -> Option<usize> {
    let position = |key: &str| {
        let letters = key.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase());
        names.iter().position(|name| letters.clone().eq(name.bytes().map(|byte| byte.to_ascii_lowercase())))
    };
    position(key).or_else(|| position(key.strip_prefix("is")?))
}

struct Items<I>(I);

impl<'a, I: Iterator<Item = Result<Node<'a>>>> SeqAccess<'a> for Items<I> {
    type Error = Malformed;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.next().map(|item| seed.deserialize(item?)).transpose()
    }
}

struct Entries<'a, I> {
    rest: I,
    /// That of the key which was read last.
    value: Option<Node<'a>>,
}

impl<'a, I: Iterator<Item = Result<(Node<'a>, Node<'a>)>>> MapAccess<'a> for Entries<'a, I> {
    type Error = Malformed;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((key, value)) = self.rest.next().transpose()? else { return Ok(None) };
        self.value = Some(value);
        seed.deserialize(key).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let Some(value) = self.value.take() else { unreachable!("serde reads a key before its value") };
        seed.deserialize(value)
    }
}

/// Like [`Entries`], but an error names its field.
struct StructFields<'a, I> {
    rest: I,
    /// The one whose name was read last.
    field: Option<(&'static str, Node<'a>)>,
}

impl<'a, I: Iterator<Item = (&'static str, Node<'a>)>> MapAccess<'a> for StructFields<'a, I> {
    type Error = Malformed;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.field = self.rest.next();
        self.field.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let Some((name, value)) = self.field.take() else { unreachable!("serde reads a key before its value") };
        seed.deserialize(value).map_err(|error| Malformed::new(format!("{name}: {error}")))
    }
}
