//! Selection by an SQL92 condition on properties.

mod expression;
mod number;
mod parser;
mod token;

use std::sync::Arc;

use crate::{ParseError, Subject};
use expression::Expression;

/// A parsed SQL92 condition.
#[derive(Debug, Clone, PartialEq)]
pub struct Sql(Arc<Expression>);

impl Sql {
    pub(crate) fn parse(source: &str) -> Result<Self, ParseError> {
        parser::parse(source).map(|condition| Self(Arc::new(condition)))
    }

    pub(crate) fn matches(&self, message: &impl Subject) -> bool {
        self.0.holds(message)
    }
}
