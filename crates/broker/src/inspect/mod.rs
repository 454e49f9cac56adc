//! What operators and tools can read of a shard. Nothing here writes.

pub(crate) mod backlog;
pub(crate) mod browse;
pub(crate) mod history;
pub(crate) mod holdings;
pub(crate) mod lookup;
pub(crate) mod pending;
pub(crate) mod stats;
