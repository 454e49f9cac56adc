//! Ogive's server as a library: a [`Config`] says what to run, and [`Server::start`] runs it on a [`Machine`].
//!
//! It prints nothing and handles no signals. Its sockets, threads, clock and data folder all come from the machine, so a
//! simulation can run several nodes on one thread. Only the files that an operator writes are read directly.
//!
//! Each folder imports only those that stand before it in this table.
//!
//! | folder | job |
//! |---|---|
//! | `machine` | what a node runs on, real or simulated |
//! | `files` | the formats that operators write: properties, the proxy's JSON, and the accounts of 4.x |
//! | `keys` | the kinds of value, and matching what was written to the keys that exist |
//! | `config` | every key, with its default for each role |
//! | `server` | starting the parts, joining them, and stopping them in good order |

mod config;
mod files;
mod keys;
mod machine;
mod server;

pub use self::config::{Config, PEERS_FORM, Role, apache_folder, parse_peers};
pub use self::files::{Accounts, Assignment, Origin, ProxyFile};
pub use self::machine::{FileSystem, Host, Machine, SimulatedHost};
pub use self::server::{
    Addresses, JoinedAddresses, Running, Server, ShardAddresses, begin_anew, is_joined_folder, shard_folder,
};
