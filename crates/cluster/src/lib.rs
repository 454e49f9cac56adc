//! What makes a cluster of brokers: name servers, and registration with them in Apache RocketMQ's own protocol.

mod address;
mod name_server;
mod registrar;

pub use self::address::Advertised;
pub use self::name_server::{NameServer, NameServerSettings};
pub use self::registrar::{Identity, Registrar, Topics};
