//! What a process has once, however many shards it holds. A shard is handed a [`Node`] and owns none of these things,
//! but for its [`Members`].

pub mod channel;
pub mod clock;
pub mod collections;
mod connection;
pub mod members;
mod node;
mod observers;
mod settings;
mod subscription;
mod threads;

pub use self::channel::{ClientChannel, NoChannel};
pub use self::clock::{Clock, SystemClock};
pub use self::connection::{Connection, ConnectionId, Protocol, WeakConnection};
pub use self::members::{CohortKey, ConsumeMode, Consumer, Heartbeat, Member, Members, StartFrom};
pub use self::node::{Node, SettingsObserver};
pub use self::settings::{Flush, Settings};
pub use self::subscription::{Dialect, Subscription};
pub use self::threads::{OsThreads, Threads};
