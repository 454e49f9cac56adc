//! Logging trouble that may come back many times a second.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The same warning is logged once in this long, and no more than this many different ones.
const PERIOD: Duration = Duration::from_secs(60);
const MAX_WARNINGS: usize = 64;

/// A warning's message, and the values of its fields.
type Warning = (&'static str, Vec<String>);

/// The warnings that have been logged lately, each with its time.
#[derive(Default)]
pub(crate) struct RecentWarnings(Mutex<BTreeMap<Warning, Instant>>);

impl RecentWarnings {
    /// Whether a warning may be logged now. If so, it counts as logged.
    pub fn allows(&self, warning: Warning) -> bool {
        let mut logged = self.0.lock();
        logged.retain(|_, at| at.elapsed() < PERIOD);
        if logged.len() >= MAX_WARNINGS || logged.contains_key(&warning) {
            return false;
        }
        logged.insert(warning, Instant::now());
        true
    }
}

/// Logs a warning, unless this [`Replicator`](super::Replicator) has logged it with the same values lately. Each value
/// is shown as an escaped text, since it may come from another node.
macro_rules! warn_rarely {
    ($replicator:expr, $message:literal $(, $field:ident = $value:expr)* $(,)?) => {{
        $(let $field = $value.to_string();)*
        if $replicator.warnings().allows(($message, vec![$($field.clone()),*])) {
            tracing::warn!($($field = $field.as_str(),)* $message);
        }
    }};
}
pub(crate) use warn_rarely;
