//! How messages get into the log: sends, and the timers and transactions that hold a message back for a while.

pub(crate) mod append;
pub(crate) mod dedup;
mod delay;
pub(crate) mod draft;
pub(crate) mod failed;
pub(crate) mod send;
pub(crate) mod timers;
pub(crate) mod transactions;
