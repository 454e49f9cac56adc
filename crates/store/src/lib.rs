//! The commit log and what is derived from it.
//!
//! The log is a chain of checksummed frames in segment files. One [`Writer`] appends to it, and any number of threads
//! read through the [`Store`]. The store starts no thread and reads no clock: its owner calls [`Store::flush`],
//! [`Store::commit`] and [`Store::maintain`], so a test can run them in any order on a simulated [`Disk`].
//!
//! A segment is *open* while frames are appended to it, *closed* once the next one has begun, and *sealed* once its
//! index is in a file. `docs/internals/storage.md` describes the files.
//!
//! Each folder imports only those that stand before it in this table, and `store.rs` puts them together.
//!
//! | folder | job |
//! |---|---|
//! | `disk` | the file system, behind a trait |
//! | `format` | the bytes of records and frames |
//! | `segment` | the files of a store: their names, their space, and reading a segment whether whole or thinned |
//! | `index` | where each message, key and timer is |
//! | `log` | writing, flushing, sealing and reading, and the replay after a start |
//! | `retention` | what is old, and giving its space back |
//! | `replica` | keeping one log a copy of another |
//! | `damage` | finding damage in a running store, and patching it with another replica's bytes |
//! | `tools` | check, dump, repair, backup, restore and erase |

mod damage;
mod disk;
mod error;
mod format;
mod index;
mod log;
mod options;
mod owner;
mod replica;
mod retention;
mod segment;
mod state;
mod store;
mod tools;
mod write_fault;

pub use self::damage::{Damage, Patcher, ScrubProgress, Scrubber};
pub use self::disk::{Disk, File, OsDisk, Space, Wait};
pub use self::error::Error;
pub use self::format::frame::{Tip, split_frames, tip_after};
pub use self::format::record::{Entry, Label, Record, RecordKind, Timer, key_hash};
pub use self::format::{FIRST_FORMAT, NEWEST_FORMAT};
pub use self::index::{DueTimers, Members, Totals};
pub use self::log::{Batch, CopiedFrame, Placement, Positions, Writer};
pub use self::options::Options;
pub use self::owner::{LogTime, Replica};
pub use self::replica::{Comparison, Edit, Editor, History, Manifest, SealedFile, StateOwner, Transfer};
pub use self::retention::{
    Cutoff, DiskSpace, QueueExtent, Reclaimer, SizeTrim, ThinnedCopy, Thinner, TimerCanceller, TrimPoints,
};
pub use self::segment::SideFiles;
pub use self::state::State;
pub use self::store::Store;
pub use self::tools::{
    Findings, Flaw, Hole, Piece, StoppedStore, UNFINISHED, back_up, erase, finish_erasing, has_log, restore,
};
pub use self::write_fault::{FaultKind, WriteFault};

const _: () = assert!(cfg!(target_endian = "little"), "the files hold little-endian integers, read in place");
