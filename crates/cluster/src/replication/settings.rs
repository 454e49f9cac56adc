//! How the replicas of a shard reach and recognise each other.

use std::sync::Arc;

use ogive_model::Source;
use ogive_remoting::{Dialer, Tls, TrustedNetworks};

/// Says whether an address is among the white ones of a 4.x file, as that is at the moment.
pub type WhiteList = Arc<dyn Fn(Source) -> bool + Send + Sync>;

/// Says where the members of a joined cluster's shard are.
pub trait Directory: Send + Sync {
    /// There is nothing for a member whose node has not joined. That is at the address which the log has for it.
    fn locate(&self, address: &str) -> Option<Located>;
}

/// Where a member is.
pub struct Located {
    /// The name of its node.
    pub node: String,
    /// That node's port for other nodes.
    pub address: String,
    /// What a caller names in its greeting there.
    pub label: String,
}

/// How the replicas of a shard reach and recognise each other.
#[derive(Clone)]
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
    /// Set in a joined cluster.
    pub directory: Option<Arc<dyn Directory>>,
}

impl ReplicationSettings {
    pub(crate) fn locate(&self, address: &str) -> Option<Located> {
        self.directory.as_ref()?.locate(address)
    }

    /// What the log calls the member at `address`: its node's name in a joined cluster, and otherwise `known_as`.
    pub(crate) fn name_of(&self, address: &str, known_as: &str) -> String {
        self.locate(address).map_or_else(|| known_as.into(), |located| located.node)
    }
}
