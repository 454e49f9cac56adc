//! What a consumer asks of a topic.

use ogive_filter::Selector;

use crate::refusal::ensure;
use crate::{Broker, Cause, Result};

/// The language of a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Tags joined by `||`, or `*`.
    Tags,
    /// SQL92 over properties.
    Sql,
}

/// A filter as a consumer wrote it.
#[derive(Debug, Clone)]
pub struct Subscription {
    /// Its language.
    pub dialect: Dialect,
    /// Its text.
    pub expression: String,
    /// Rises whenever the consumer changes it.
    pub version: i64,
    selector: Result<Selector>,
}

impl Subscription {
    /// What it selects, or why it cannot be used. A filter that is wrong never selects everything or nothing instead.
    pub fn selector(&self) -> Result<Selector> {
        self.selector.clone()
    }

    pub(crate) fn selects_same(&self, other: &Self) -> bool {
        self.selector == other.selector
    }
}

impl Broker {
    /// A heartbeat's filter. One that is wrong is kept, so that each pull can say what is wrong with it.
    pub fn subscription(&self, dialect: Dialect, expression: &str, version: i64) -> Subscription {
        let selector = self.selector(dialect, expression);
        Subscription { dialect, expression: expression.into(), version, selector }
    }

    /// Parses a filter.
    pub fn selector(&self, dialect: Dialect, expression: &str) -> Result<Selector> {
        ensure!(
            dialect == Dialect::Tags || self.settings().sql_filters,
            Disabled,
            "SQL92 needs enablePropertyFilter=true"
        );
        let parse = if dialect == Dialect::Sql { Selector::sql } else { Selector::tags };
        parse(expression).map_err(|error| Cause::BadFilter.because(error))
    }
}
