//! Filters as the log holds them.

use ogive_filter::{ParseError, Selector};
use ogive_node::Dialect;
use serde::{Deserialize, Serialize};

/// A selector that is encoded as its dialect and its text.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "(Dialect, String)", into = "(Dialect, String)")]
pub(crate) struct LoggedSelector(pub Selector);

impl TryFrom<(Dialect, String)> for LoggedSelector {
    type Error = ParseError;

    fn try_from((dialect, expression): (Dialect, String)) -> Result<Self, ParseError> {
        dialect.parse(&expression).map(Self)
    }
}

impl From<LoggedSelector> for (Dialect, String) {
    fn from(LoggedSelector(selector): LoggedSelector) -> Self {
        let dialect = if matches!(selector, Selector::Sql(_)) { Dialect::Sql } else { Dialect::Tags };
        (dialect, selector.expression().into())
    }
}
