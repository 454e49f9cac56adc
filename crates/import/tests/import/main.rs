//! Imports of small stores that the tests write. `compat/` has those of a store that Apache's broker wrote.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod apache;
mod carried;
mod faults;
mod pending;
