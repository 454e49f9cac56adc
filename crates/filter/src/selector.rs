//! What a subscription asks for.

use crate::{ParseError, Sql, Subject, Tags};

/// Bounds the memory of a subscription and the work per message. A list of 1,500 UUIDs fits.
const MAX_EXPRESSION_BYTES: usize = 64 * 1024;

/// The messages that a subscription asks for. Cloning one is cheap.
///
/// Two selectors are equal if they differ only in spelling: spaces, comments, the case of keywords, spare parentheses
/// around one operand, and the order of tags or of an `IN` list.
#[derive(Debug, Clone, PartialEq)]
pub enum Selector {
    /// Every message.
    All,
    /// Messages with one of these tags.
    Tags(Tags),
    /// Messages whose properties make this condition true.
    Sql(Sql),
}

impl Selector {
    /// Parses tags separated by `||`. `*` or nothing selects every message; separators alone are refused.
    pub fn tags(expression: &str) -> Result<Self, ParseError> {
        check_length(expression)?;
        match Tags::parse(expression)? {
            Some(tags) => Ok(Self::Tags(tags)),
            None => Ok(Self::All),
        }
    }

    /// Parses an SQL92 condition, to its very end.
    pub fn sql(expression: &str) -> Result<Self, ParseError> {
        check_length(expression)?;
        Sql::parse(expression).map(Self::Sql)
    }

    /// A text from which it can be parsed again.
    pub fn expression(&self) -> &str {
        match self {
            Self::All => "*",
            Self::Tags(tags) => &tags.source,
            Self::Sql(sql) => &sql.source,
        }
    }

    /// Whether it selects every message that `other` does. Only `true` is final.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (Self::Tags(own), Self::Tags(other)) => other.iter().all(|tag| own.contains(tag)),
            _ => self == other,
        }
    }

    /// Whether both may select one message. Only `false` is final.
    pub fn may_overlap(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tags(own), Self::Tags(other)) => other.iter().any(|tag| own.contains(tag)),
            _ => true,
        }
    }

    /// Whether a message with this [`tag_hash`](crate::tag_hash) is worth reading. Only `false` is final.
    pub fn may_match(&self, tag_hash: u32) -> bool {
        match self {
            Self::Tags(tags) => tags.contains_hash(tag_hash),
            Self::All | Self::Sql(_) => true,
        }
    }

    /// Whether the message is selected.
    pub fn matches(&self, message: &impl Subject) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => message.property("TAGS").is_some_and(|tag| tags.contains(tag)),
            Self::Sql(sql) => sql.matches(message),
        }
    }
}

fn check_length(expression: &str) -> Result<(), ParseError> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        let cause = format!("an expression of {} bytes passes the limit of {MAX_EXPRESSION_BYTES}", expression.len());
        return Err(ParseError::new(expression, MAX_EXPRESSION_BYTES, cause));
    }
    Ok(())
}
