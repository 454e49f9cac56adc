//! Consumers. All kinds share one engine: a `member` divides the queues, a `lane` pulls each of its own into the
//! `ledger`, and the ledger hands messages out and says how far a queue may be committed.

mod allocation;
mod builder;
mod delivery;
mod fetch;
mod lane;
mod ledger;
mod member;
mod offsets;
mod pull;
mod rebalance;
mod stream;
mod workers;

pub use self::allocation::Allocation;
pub use self::builder::ConsumerBuilder;
pub use self::delivery::Delivery;
pub(crate) use self::fetch::{Fetch, Fetched};
pub use self::fetch::{Filter, Position};
pub use self::ledger::FlowControl;
pub use self::pull::PullConsumer;
pub use self::stream::Consumer;
pub use self::workers::Workers;
