//! Keys and values as people write them, and how they do so on a command line.

use anyhow::{Context, Result};

use super::text::is_blank;
use crate::machine::Host;

/// How an assignment was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// By a line of the configuration file.
    File,
    /// By `--set` or its variable, or by a key of a further file.
    Pair,
    /// By a bare `KEY=VALUE` on the command line.
    Argument,
    /// By a request to a running server.
    Request,
    /// By a flag or a variable for this one key, or by Ogive itself. Apache's habits have no bearing on it.
    Flag,
}

/// One `key=value`, which has not been judged yet.
#[derive(Debug, Clone)]
pub struct Assignment {
    /// How it was made.
    pub origin: Origin,
    /// Where it was written: a file and a line, or a flag.
    pub place: String,
    /// The key, in any letter case.
    pub key: String,
    /// The value, without the spaces around it.
    pub value: String,
    /// The value as Java reads it.
    pub(crate) untrimmed_value: String,
    /// Java reads the key with invisible characters.
    pub(crate) is_key_hidden: bool,
}

impl Assignment {
    /// An assignment of `value` to `key`, written at `place`.
    pub fn new(origin: Origin, place: &str, key: &str, value: &str) -> Self {
        Self {
            origin,
            place: place.into(),
            key: key.trim_matches(is_blank).into(),
            value: value.trim_matches(is_blank).into(),
            untrimmed_value: value.into(),
            is_key_hidden: key.contains(is_blank),
        }
    }

    /// What the variable `NAMESRV_ADDR` says, if it is set.
    pub(crate) fn of_name_server_variable(host: &dyn Host) -> Option<Self> {
        let addresses = host.variable("NAMESRV_ADDR")?;
        Some(Self::new(Origin::Flag, "NAMESRV_ADDR", "namesrvAddr", addresses.to_str()?))
    }

    /// What the variable `OGIVE_CLUSTER_SECRET` says, if it is set.
    pub(crate) fn of_secret_variable(host: &dyn Host) -> Option<Self> {
        let secret = host.variable("OGIVE_CLUSTER_SECRET")?;
        Some(Self::new(Origin::Flag, "OGIVE_CLUSTER_SECRET", "clusterSecret", secret.to_str()?))
    }

    pub(crate) fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Whether nothing, or only a comment, follows the key. A password may start with `#`, but hardly with `# `.
    pub(crate) fn has_no_value(&self) -> bool {
        self.value.is_empty() || self.value.starts_with("# ")
    }

    /// Parses one `KEY=VALUE`, or several. A comma, a semicolon or a space separates them only before another `KEY=`,
    /// because values hold those too.
    pub fn parse_pairs(mut pairs: &str) -> Result<Vec<Self>> {
        let mut assignments = Vec::new();
        while !pairs.is_empty() {
            let (key, rest) = split_pair(pairs).with_context(|| format!("--set takes KEY=VALUE, not {pairs:?}"))?;
            let (value, next) = rest.split_at(value_end(rest));
            let value = value.trim_end_matches(is_separator).trim();
            assignments.push(Self::new(Origin::Pair, "--set", key.trim(), value));
            pairs = next.trim_start_matches(is_separator);
        }
        Ok(assignments)
    }

    /// Parses the bare arguments of a command line.
    pub fn parse_arguments(arguments: &[String]) -> Result<Vec<Self>> {
        let mut assignments = Vec::new();
        // Compose files pass on the `&` that was meant for a shell.
        for argument in arguments.iter().filter(|argument| *argument != "&") {
            let (key, value) = split_pair(argument)
                .with_context(|| format!("the argument {argument:?} is not KEY=VALUE. A file is named with -c"))?;
            assignments.push(Self::new(Origin::Argument, "the command line", key, value));
        }
        Ok(assignments)
    }
}

fn split_pair(text: &str) -> Option<(&str, &str)> {
    text.split_once('=').filter(|(key, _)| !key.trim().is_empty())
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || matches!(c, ',' | ';')
}

/// Where the value ends with which `text` starts: at the last separator before the next key.
fn value_end(text: &str) -> usize {
    let Some(first_separator) = text.find(is_separator) else { return text.len() };
    let later_signs = text.match_indices('=').skip_while(|(at, _)| *at < first_separator);
    for (sign, _) in later_signs {
        let (before_sign, _) = text.split_at(sign);
        if let Some(end) = before_sign.trim_end().rfind(is_separator) {
            return end;
        }
    }
    text.len()
}
