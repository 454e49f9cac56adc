//! Named checks, and how often each has had something to judge.

use std::collections::BTreeMap;

use parking_lot::Mutex;

static COUNTS: Mutex<BTreeMap<&'static str, u64>> = Mutex::new(BTreeMap::new());

pub struct Check {
    pub name: &'static str,
    /// Words of the bold sentence in docs/concepts that it checks.
    pub phrase: Option<&'static str>,
}

impl Check {
    pub const fn new(name: &'static str) -> Self {
        Self { name, phrase: None }
    }

    pub const fn of_guarantee(name: &'static str, phrase: &'static str) -> Self {
        Self { name, phrase: Some(phrase) }
    }
}

/// Notes that something has happened.
pub fn count(name: &'static str) {
    *COUNTS.lock().entry(name).or_default() += 1;
}

pub fn counts() -> BTreeMap<&'static str, u64> {
    COUNTS.lock().clone()
}

/// Ends the run unless a condition holds, and counts the check as exercised.
///
/// With `check!(NAME if was_at_risk, ..)` the condition must hold in any case, but counts only if it was at risk.
macro_rules! check {
    ($check:ident if $was_at_risk:expr, $holds:expr, $($message:tt)+) => {{
        assert!($holds, "[{}] {}", $check.name, format_args!($($message)+));
        if $was_at_risk {
            $crate::check::count($check.name);
        }
    }};
    ($check:ident, $holds:expr, $($message:tt)+) => {
        $crate::check::check!($check if true, $holds, $($message)+)
    };
}
pub(crate) use check;
