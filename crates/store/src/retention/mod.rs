//! Giving space back, in three steps.
//!
//! 1. The leader asks [`TrimPoints`] where queues would start without their old messages, and logs that as trims.
//! 2. On each node the [`Reclaimer`] finds out how much of each sealed segment is live, and deletes the dead ones.
//! 3. The [`Thinner`] replaces those that are mostly dead by files of their live records.
//!
//! A record is *live* while a queue holds it, while it is a pending timer, or while the owner says that it holds it.

mod deleted_topics;
mod live;
mod reclaim;
mod thinning;
mod trim_points;

pub use self::deleted_topics::TimerCanceller;
pub use self::reclaim::{DiskSpace, Reclaimer};
pub use self::thinning::{ThinnedCopy, Thinner};
pub use self::trim_points::{Cutoff, QueueExtent, SizeTrim, TrimPoints};
