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
    Compare { left: Box<Self>, comparison: Comparison, right: Box<Self> },
    In { property: String, list: BTreeSet<String> },
    Search(Box<Search>),
}

/// `CONTAINS`, `STARTSWITH` or `ENDSWITH`.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Search {
    pub(super) within: Expression,
    pub(super) place: Place,
    pub(super) needle: String,
    /// `NOT` is part of the search, since a search can be false both with and without it.
    pub(super) is_negated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Comparison {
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
                let Some(value) = operand.value(message)? else { return Ok(None) };
                return Ok(Some(Value::Number(-value.number()?)));
            }
            Self::Not(operand) => operand.truth(message)?.map(|truth| !truth),
            Self::And(operands) => all(operands, message)?,
            Self::Or(operands) => any(operands, message)?,
            Self::IsNull(operand) => Some(operand.value(message)?.is_none()),
            Self::Equal(left, right) => equal(left.value(message)?, right.value(message)?)?,
            Self::Compare { left, comparison, right } => match (left.value(message)?, right.value(message)?) {
                (Some(left), Some(right)) => Some(comparison.holds(left.number()?, right.number()?)),
                _ => None,
            },
            Self::In { property, list } => message.property(property).map(|text| list.contains(text)),
            Self::Search(search) => Some(search.holds(message)?),
        };
        Ok(truth.map(Value::Boolean))
    }
}

/// `AND`. It evaluates from the left until an operand is false.
fn all(operands: &[Expression], message: &impl Subject) -> Result<Option<bool>, NotANumber> {
    let mut truth = Some(true);
    for operand in operands {
        match operand.truth(message)? {
            Some(true) => {}
            Some(false) => return Ok(Some(false)),
            None => truth = None,
        }
    }
    Ok(truth)
}

/// `OR`. It evaluates from the left until an operand is true.
fn any(operands: &[Expression], message: &impl Subject) -> Result<Option<bool>, NotANumber> {
    let mut truth = Some(false);
    for operand in operands {
        match operand.truth(message)? {
            Some(true) => return Ok(Some(true)),
            Some(false) => {}
            None => truth = None,
        }
    }
    Ok(truth)
}

/// `=`. Unlike SQL's, it is unknown only if the left side alone is. Subscriptions written for RocketMQ rely on that.
fn equal(left: Option<Value<'_>>, right: Option<Value<'_>>) -> Result<Option<bool>, NotANumber> {
    Ok(match (left, right) {
        (Some(left), Some(right)) => Some(left.equals(right)?),
        (Some(_), None) => Some(false),
        (None, Some(_)) => None,
        (None, None) => Some(true),
    })
}

impl Search {
    /// As in RocketMQ, a search is never unknown, and one for an empty text fails even if it is negated.
    fn holds(&self, message: &impl Subject) -> Result<bool, NotANumber> {
        let Some(Value::Text(text)) = self.within.value(message)? else { return Ok(false) };
        if self.needle.is_empty() {
            return Ok(false);
        }
        let is_found = self.place.finds(&self.needle, text);
        Ok(is_found != self.is_negated)
    }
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

impl Comparison {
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
