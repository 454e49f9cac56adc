//! Consumers. All kinds share one engine, a `Member`. Its `Rebalancer` decides which queues it reads, a `QueueTask`
//! pulls each of them into the `Buffers`, and those hand messages out and say how far a queue may be committed.

mod allocation;
mod buffers;
mod builder;
mod delivery;
mod fetch;
mod member;
mod offsets;
mod pull;
mod queue_task;
mod rebalance;
mod replica_choice;
mod running;
mod stream;
mod workers;

pub use self::allocation::Allocation;
pub use self::buffers::FlowControl;
pub use self::builder::ConsumerBuilder;
pub use self::delivery::Delivery;
pub(crate) use self::fetch::{Fetch, Fetched};
pub use self::fetch::{Filter, Position};
pub use self::pull::PullConsumer;
pub use self::stream::Consumer;
pub use self::workers::Workers;
