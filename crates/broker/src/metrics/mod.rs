//! Counters of what a shard has done since it started. None of them is logged.

mod activity;
mod histogram;
mod rate_counter;
mod traffic;

pub use self::activity::{Activity, Consumption, PopCounts};
pub use self::histogram::Histogram;
pub use self::rate_counter::{Amount, RateCounter};
pub use self::traffic::TopicCounts;
pub(crate) use self::traffic::{SendKind, Traffic};
