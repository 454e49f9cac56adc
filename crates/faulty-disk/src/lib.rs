//! A disk in memory that promises no more than POSIX does.
//!
//! Whatever is not synced survives a power cut in any combination. A failed sync may leave sectors readable but never
//! write them, as Linux does.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "only tests use it, and a mistake must fail them")]

mod disk;
mod file;
mod inode;
mod machine;
mod names;

pub use self::disk::FaultyDisk;
pub use self::machine::{Call, Machine};
