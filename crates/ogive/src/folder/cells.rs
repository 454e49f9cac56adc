//! Times and sizes, as these commands show them.

use std::time::{Duration, SystemTime};

use ogive_cli::output::Cell;

/// Every format can show the years up to this time.
const LATEST_MS: i64 = 250_000_000_000_000;

pub fn time(time_ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms.clamp(0, LATEST_MS).unsigned_abs())
}

pub fn size(bytes: u64) -> Cell {
    Cell::new(indicatif::HumanBytes(bytes).to_string(), bytes)
}
