//! Selection by an SQL92 condition on properties.

mod expression;
mod number;
mod parser;
mod token;

use std::sync::Arc;

use crate::{ParseError, Subject};
use expression::Expression;

/// An operand that reads no property costs about as much as searching this many bytes.
const OPERAND_BYTES: usize = 64;

/// A parsed SQL92 condition.
#[derive(Debug, Clone)]
pub struct Sql {
    condition: Arc<Expression>,
    /// How many operands it has. A long text counts as several.
    weight: usize,
    pub(crate) source: Arc<str>,
}

impl PartialEq for Sql {
    fn eq(&self, other: &Self) -> bool {
        self.condition == other.condition
    }
}

impl Sql {
    pub(crate) fn parse(source: &str) -> Result<Self, ParseError> {
        let (condition, weight) = parser::parse(source)?;
        Ok(Self { condition: Arc::new(condition), weight, source: source.into() })
    }

    /// The most that judging one message takes, in bytes searched: each operand may go through all its properties.
    pub fn work(&self, properties_bytes: usize) -> usize {
        self.weight.saturating_mul(properties_bytes + OPERAND_BYTES)
    }

    pub(crate) fn matches(&self, message: &impl Subject) -> bool {
        self.condition.holds(message)
    }
}
