//! What is known of the log without reading it: in memory for the newest segments, and in a file for each sealed one.

mod file;
mod frames;
mod memory;
mod queue;
mod rebuild;
mod sealed;
mod sealed_timers;
mod shared;
mod timers;
mod unsealed;

pub(crate) use self::file::{IndexContents, KeyRow, QueueRow};
pub use self::frames::Members;
pub use self::memory::Totals;
pub(crate) use self::memory::{Index, IndexSnapshot};
pub(crate) use self::rebuild::open_sealed;
pub(crate) use self::sealed::{ChangeCounts, SealedSegment, Usage};
pub use self::shared::DueTimers;
pub(crate) use self::shared::{LiveRow, SharedIndex};
pub(crate) use self::timers::TimerMark;
