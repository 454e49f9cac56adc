//! How the replicas of a shard reach and recognise each other.

use ogive_model::Source;
use ogive_remoting::{Dialer, Tls, TrustedNetworks};

/// Says whether an address is among the white ones of a 4.x file, as that is at the moment.
pub type WhiteList = Box<dyn Fn(Source) -> bool + Send + Sync>;

/// How the replicas of a shard reach and recognise each other.
pub struct ReplicationSettings {
    /// `CLUSTER/SHARD`, which is the same on all of them.
    pub shard: String,
    /// `clusterSecret`, or empty if none is set.
    pub secret: String,
    /// How this node takes TLS from the others.
    pub tls: Tls,
    /// How it connects to them.
    pub dialer: Dialer,
    /// From where it takes their connections.
    pub trusted_networks: TrustedNetworks,
    /// For want of a secret, it takes connections only from these addresses.
    pub white_list: Option<WhiteList>,
    /// How fast it copies files from another node. It is above zero.
    pub copy_bytes_a_second: u64,
}
