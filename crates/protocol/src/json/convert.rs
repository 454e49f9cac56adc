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
use super::syntax::{RawValue, items, members};
use crate::Malformed;

type Result<T> = std::result::Result<T, Malformed>;

impl<'a> RawValue<'a> {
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
        match &*text {
            "" | "null" | "false" | "NaN" => return Ok("0".into()),
            "true" => return Ok("1".into()),
            _ => {}
        }
        if let Some(digits) = text.strip_suffix(['L', 'S', 'B', 'F', 'D']) {
            Ok(digits.to_owned().into())
        } else if text.contains(',') {
            Ok(text.replace(',', "").into())
        } else {
            Ok(text)
        }
    }

    fn float(self) -> Result<f64> {
        match self.numeral()?.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok(number),
            _ => Err(Malformed::new("expected a number")),
        }
    }

    /// A fraction is dropped.
    fn integer(self) -> Result<i128> {
        match self.numeral()?.parse() {
            Ok(integer) => Ok(integer),
            Err(_) => Ok(self.float()? as i128),
        }
    }

    fn boolean(self) -> Result<bool> {
        let text = self.text()?;
        let is_any_of = |words: [&str; 2]| words.iter().any(|word| word.eq_ignore_ascii_case(&text));
        if is_any_of(["true", "Y"]) {
            Ok(true)
        } else if is_any_of(["false", "N"]) {
            Ok(false)
        } else {
            let number = self.integer().map_err(|_| Malformed::new("expected true or false"))?;
            Ok(number == 1)
        }
    }
}

/// Has each of the methods do as the one after the arrow.
macro_rules! same_as {
    ($($method:ident)* => $target:ident) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for RawValue<'a> {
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
        if let Ok(unsigned) = u64::try_from(number) {
            visitor.visit_u64(unsigned)
        } else if let Ok(signed) = i64::try_from(number) {
            visitor.visit_i64(signed)
        } else {
            Err(Malformed::new("the number does not fit in 64 bits"))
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
                let without_nulls = items(list).filter(|item| !matches!(item, Ok(item) if item.is_null()));
                visitor.visit_seq(Items(without_nulls))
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
        let values = values_of_fields(self.object()?, names)?;
        let given = names.iter().zip(values).filter_map(|(name, value)| Some((*name, value?)));
        let without_nulls = given.filter(|(_, value)| !value.is_null());
        visitor.visit_map(StructFields { rest: without_nulls, field: None })
    }

    /// The variants must be declared in the order of Java's.
    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, names: &'static [&'static str], visitor: V) -> Result<V::Value> {
        let text = self.text()?;
        // An unknown name is left to the enum, which refuses it or has a variant for all others.
        let name = constant(names, &text).unwrap_or(&text);
        visitor.visit_enum(StrDeserializer::new(name))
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

/// For each of `names`, the value that `object` gives it, if any.
#[expect(clippy::indexing_slicing, reason = "there is a value for each name")]
fn values_of_fields<'a>(object: &'a str, names: &[&str]) -> Result<Vec<Option<RawValue<'a>>>> {
    let mut values = vec![None; names.len()];
    for member in members(object) {
        let (key, value) = member?;
        let key = key.text()?;
        if let Some(index) = names.iter().position(|name| *name == key) {
            values[index] = Some(value);
        } else if let Some(index) = find_loosely(names, &key) {
            // The exact name counts before any other spelling.
            values[index].get_or_insert(value);
        }
    }
    Ok(values)
}

/// The index of the name that `key` spells in another way. Apache's releases with fastjson 1 take those.
fn find_loosely(names: &[&str], key: &str) -> Option<usize> {
    if let Some(index) = names.iter().position(|name| spells(key, name)) {
        return Some(index);
    }
    let without_prefix = key.strip_prefix("is")?;
    names.iter().position(|name| spells(without_prefix, name))
}

/// Whether `key` is `name`, but for case and for any `_` or `-` in `key`.
fn spells(key: &str, name: &str) -> bool {
    let letters = key.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
    let lower_case = |byte: u8| byte.to_ascii_lowercase();
    letters.map(lower_case).eq(name.bytes().map(lower_case))
}

struct Items<I>(I);

impl<'a, I: Iterator<Item = Result<RawValue<'a>>>> SeqAccess<'a> for Items<I> {
    type Error = Malformed;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(item) = self.0.next() else { return Ok(None) };
        seed.deserialize(item?).map(Some)
    }
}

struct Entries<'a, I> {
    rest: I,
    /// The value of the key that was read last.
    value: Option<RawValue<'a>>,
}

impl<'a, I: Iterator<Item = Result<(RawValue<'a>, RawValue<'a>)>>> MapAccess<'a> for Entries<'a, I> {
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
    /// The field whose name was read last.
    field: Option<(&'static str, RawValue<'a>)>,
}

impl<'a, I: Iterator<Item = (&'static str, RawValue<'a>)>> MapAccess<'a> for StructFields<'a, I> {
    type Error = Malformed;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.field = self.rest.next();
        let Some((name, _)) = self.field else { return Ok(None) };
        seed.deserialize(StrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let Some((name, value)) = self.field.take() else { unreachable!("serde reads a key before its value") };
        seed.deserialize(value).map_err(|error| Malformed::new(format!("{name}: {error}")))
    }
}
