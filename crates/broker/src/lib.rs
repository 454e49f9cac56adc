//! One shard: a log, the state that follows from it, and the rules for topics, groups, delivery, retries, timers and
//! transactions. It does not know which protocol asked, nor who.
//!
//! Every change is a record in the log. The sequencer decides each write against the newest state and appends it, and
//! the caller hears of it once it is committed. A [`Shard`] only puts the parts together and hands them out, as in
//! `shard.topics().put(..)`. Each part owns its volatile state, and is handed the engine and the parts that it needs.
//!
//! Each folder imports only those that stand before it in this table.
//!
//! | folder | job |
//! |---|---|
//! | `metrics` | counters, which are not logged |
//! | `state` | the records beside messages, and one table for each rule |
//! | `engine` | the sequencer, commits, replication, reads and the disk; it has the order of locks |
//! | `definitions` | topics, groups and users |
//! | `catalog` | the shard that holds a cluster's definitions, and how the others follow it |
//! | `produce` | sends, deduplication, timers and transactions |
//! | `consume` | offsets, cohorts, pulls, pops, locks, retries and dead letters |
//! | `retention` | removing old messages, giving their space back, and looking for damage |
//! | `inspect` | look-ups, backlogs, histories and figures |
//! | `offline` | importing into a stopped shard's folder, and repairing it |
//! | `background` | the long-lived tasks |

mod background;
mod catalog;
mod consume;
mod definitions;
mod engine;
mod inspect;
mod metrics;
mod offline;
mod produce;
mod retention;
mod shard;
mod state;

pub use ogive_store::{FaultKind, WriteFault};

pub use self::background::{Background, BackgroundTask};
pub use self::catalog::{Catalog, Follower, Report, ReportedTopic, Revised, Revisions, Width};
pub use self::consume::assignment::{Allocation, Assignment, AssignmentRequest, RoutedQueues};
pub use self::consume::dead_letters::{DeadLetterQueue, DeadLetters};
pub use self::consume::locks::Locks;
pub use self::consume::membership::Membership;
pub use self::consume::offsets::reset::{Reset, Target};
pub use self::consume::offsets::{Offsets, QueueProgress};
pub use self::consume::pop::{Attempt, Pop, Popped, Pops, ReceiptHandle};
pub use self::consume::pull::{Filter, Outcome, Pull, Pulled, Pulls};
pub use self::consume::retries::Retries;
pub use self::definitions::groups::{GroupDeletion, Groups};
pub use self::definitions::topics::Topics;
pub use self::definitions::users::{UserUpdate, Users};
pub use self::engine::search::{Boundary, Key};
pub use self::engine::{Durability, Logged, Pending, ReplicationMode, TopicEvent};
pub use self::inspect::backlog::{Backlog, Backlogs, QueueBacklog};
pub use self::inspect::browse::Browse;
pub use self::inspect::history::{DeliveryStatus, GroupHistory, Histories, History, Phase};
pub use self::inspect::holdings::Holdings;
pub use self::inspect::lookup::Lookup;
pub use self::inspect::pending::{PendingMessages, PendingTimer, PendingTimers, Undecided};
pub use self::inspect::stats::{GroupConsumption, Statistics, Stats, TopicReport};
pub use self::metrics::{Activity, Amount, Consumption, Histogram, PopCounts, RateCounter, TopicCounts};
pub use self::offline::salvage::Salvage;
pub use self::offline::seed::Seed;
pub use self::produce::send::{Destination, Producer, Receipt, Sends, SendsSize};
pub use self::produce::timers::{OverdueTimers, Timers};
pub use self::produce::transactions::{Transactions, Verdict};
pub use self::retention::Retention;
pub use self::shard::{Shard, ShardOptions};
pub use self::state::catalog::OffsetsDeleted;
pub use self::state::dedup::Stored;
pub use self::state::leases::QueueOffset;
