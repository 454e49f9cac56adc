//! The operations, by what they are about. Each is a struct of its parameters, with its rule beside it.
//!
//! Most rules are one call into the shard. What concerns the node, its clients or other nodes is decided here.

mod cluster;
mod console;
mod dead_letters;
mod groups;
mod lookup;
mod members;
mod name_server;
mod node;
mod pending;
mod pop;
mod produce;
mod progress;
mod pull;
mod replicas;
mod topics;
mod users;

pub use self::cluster::*;
pub use self::console::*;
pub use self::dead_letters::*;
pub use self::groups::*;
pub use self::lookup::*;
pub use self::members::*;
pub use self::name_server::*;
pub use self::node::*;
pub use self::pending::*;
pub use self::pop::*;
pub use self::produce::*;
pub use self::progress::*;
pub use self::pull::*;
pub use self::replicas::*;
pub use self::topics::*;
pub use self::users::*;

// The types of the shard that operations take and give, so that no front depends on the shard's crate.
pub use ogive_broker::{
    Allocation, Amount, Assignment, Boundary, Browse, DeliveryStatus, Destination, Filter, GroupHistory, Histogram,
    History, Key, Outcome, PendingTimer, Phase, Pop, PopCounts, Popped, Pulled, RateCounter, Receipt, ReceiptHandle,
    Stats, Target, TopicCounts, Undecided, Verdict,
};
pub use ogive_cluster::ShardQueues;
