//! The tree of a condition, and its value for a message.

use std::collections::BTreeSet;

use super::number::Number;
use crate::Subject;

/// A condition or an operand. The parser bounds its height, so walking it recursively is safe.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Expression {
    Null,
    Boolean(bool),
    Number(Number),
    Text(String),
    Property(String),
    Negative(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    IsNull(Box<Self>),
    Equal(Box<Self>, Box<Self>),
    Compare(Box<Self>, Order, Box<Self>),
    In { property: String, list: BTreeSet<String> },
    Find { within: Box<Self>, place: Place, needle: String, wanted: bool },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Order {
    Less,
    AtMost,
    AtLeast,
    Greater,
}

/// Where in a text to look.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Start,
    Anywhere,
    End,
}

/// What an expression comes to, unless it is unknown.
#[derive(Clone, Copy)]
enum Value<'a> {
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

/// A text had to be a number and is none. It ends the evaluation, and the message is skipped.
struct NotANumber;

impl Expression {
    pub(super) fn holds(&self, message: &impl Subject) -> bool {
        matches!(self.truth(message), Ok(Some(true)))
    }

    fn truth(&self, message: &impl Subject) -> Result<Option<bool>, NotANumber> {
        Ok(self.value(message)?.map(Value::is_true))
    }

    /// `None` is SQL's unknown.
    fn value<'a>(&'a self, message: &'a impl Subject) -> Result<Option<Value<'a>>, NotANumber> {
        let truth = match self {
            Self::Null => None,
            Self::Boolean(boolean) => Some(*boolean),
            Self::Number(number) => return Ok(Some(Value::Number(*number))),
            Self::Text(text) => return Ok(Some(Value::Text(text))),
            Self::Property(name) => return Ok(message.property(name).map(Value::Text)),
            Self::Negative(operand) => {
                return operand.value(message)?.map(|value| Ok(Value::Number(-value.number()?))).transpose();
            }
            Self::Not(operand) => operand.truth(message)?.map(|truth| !truth),
            Self::And(operands) => decide(operands, false, message)?,
            Self::Or(operands) => decide(operands, true, message)?,
            Self::IsNull(operand) => Some(operand.value(message)?.is_none()),
            // Subscriptions written for RocketMQ rely on this: only a gap on the left alone is unknown.
            Self::Equal(left, right) => match (left.value(message)?, right.value(message)?) {
                (Some(left), Some(right)) => Some(left.equals(right)?),
                (Some(_), None) => Some(false),
                (None, Some(_)) => None,
                (None, None) => Some(true),
            },
            Self::Compare(left, order, right) => match (left.value(message)?, right.value(message)?) {
                (Some(left), Some(right)) => Some(order.holds(left.number()?, right.number()?)),
                _ => None,
            },
            Self::In { property, list } => message.property(property).map(|text| list.contains(text)),
            // As in RocketMQ, a search is never unknown, and one for nothing fails either way.
            Self::Find { within, place, needle, wanted } => Some(match within.value(message)? {
                Some(Value::Text(text)) => !needle.is_empty() && place.finds(needle, text) == *wanted,
                _ => false,
            }),
        };
        Ok(truth.map(Value::Boolean))
    }
}

/// Evaluates from the left until an operand is `decisive`: false for `AND`, true for `OR`.
fn decide(operands: &[Expression], decisive: bool, message: &impl Subject) -> Result<Option<bool>, NotANumber> {
    let mut truth = Some(!decisive);
    for operand in operands {
        match operand.truth(message)? {
            Some(found) if found == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => truth = None,
        }
    }
    Ok(truth)
}

impl Value<'_> {
    fn is_true(self) -> bool {
        match self {
            Self::Boolean(boolean) => boolean,
            Self::Text(text) => text.eq_ignore_ascii_case("true"),
            Self::Number(_) => false,
        }
    }

    fn number(self) -> Result<Number, NotANumber> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Text(text) => Number::parse(text).ok_or(NotANumber),
            Self::Boolean(_) => Err(NotANumber),
        }
    }

    /// A text takes the type of the other side.
    fn equals(self, other: Self) -> Result<bool, NotANumber> {
        Ok(match (self, other) {
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Boolean(_), Self::Number(_)) | (Self::Number(_), Self::Boolean(_)) => false,
            (Self::Boolean(_), _) | (_, Self::Boolean(_)) => self.is_true() == other.is_true(),
            _ => self.number()? == other.number()?,
        })
    }
}

impl Order {
    fn holds(self, left: Number, right: Number) -> bool {
        match self {
            Self::Less => left < right,
            Self::AtMost => left <= right,
            Self::AtLeast => left >= right,
            Self::Greater => left > right,
        }
    }
}

impl Place {
    fn finds(self, needle: &str, text: &str) -> bool {
        match self {
            Self::Start => text.starts_with(needle),
            Self::Anywhere => text.contains(needle),
            Self::End => text.ends_with(needle),
        }
    }
}
