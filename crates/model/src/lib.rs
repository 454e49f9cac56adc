//! What every layer of Ogive speaks of: messages, the settings of topics and groups, users, places in a log, and errors.
//!
//! Nothing here does I/O or reads a clock, and nothing depends on the protocol by which a request came.

pub mod access;
pub mod attribute;
pub mod cluster;
mod error;
pub mod finding;
mod group;
mod ids;
pub mod message;
pub mod name;
pub mod reader;
mod source;
mod topic;

pub use self::error::{Error, ErrorKind, Malformed, Result};
pub use self::group::{Backoff, BackoffKind, ExponentialBackoff, GroupSettings, ListedBackoff};
pub use self::ids::{Offset, Position, QueueId, Term, TopicId};
pub use self::source::Source;
pub use self::topic::{Permission, ROUTE_LIFETIME, StaticQueues, TopicSettings};
