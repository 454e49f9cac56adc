//! What the configuration says of a shard with automatic failover.

use std::io;
use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

use super::types::{NodeId, node_id};
use crate::identity::NamedNode;

/// A leader takes no more writes once it has waited this many election timeouts for a majority, or for its own disk.
const ELECTION_TIMEOUTS_A_WRITE: u32 = 5;
impl NamedNode {
    pub(super) fn id(&self) -> NodeId {
        node_id(&self.name)
    }
}

/// One node's settings for automatic failover.
#[derive(Debug, Clone)]
pub struct RaftSettings {
    /// This node.
    pub own: NamedNode,
    /// All nodes of the shard, this one included. They count only while the log is empty: then the log says who
    /// belongs.
    pub peers: Vec<NamedNode>,
    /// The shortest time for which a follower waits before it calls an election, once the leader's lease has ended.
    pub election_timeout: Duration,
}

impl RaftSettings {
    pub(super) fn write_timeout(&self) -> Duration {
        ELECTION_TIMEOUTS_A_WRITE * self.election_timeout
    }

    /// A follower calls an election after the upper timeout, which is the leader's lease, and then one between the two.
    /// A vote has the lower one to be saved and answered.
    pub(super) fn openraft_config(&self, may_rest: bool) -> io::Result<Config> {
        let lower_ms = self.election_timeout.as_millis() as u64;
        let upper_ms = (self.election_timeout * 3 / 2).as_millis() as u64;
        let config = Config {
            election_timeout_min: lower_ms,
            election_timeout_max: upper_ms,
            heartbeat_interval: lower_ms / 3,
            max_payload_entries: 4096,
            backoff: "100ms".into(),
            // Keeps a node that was cut off from deposing a good leader, and a leader that only sends from blocking
            // all.
            enable_pre_vote: Some(true),
            // After a rest the leader has heard from no majority either, and must not be kept from sending.
            quorum_loss_probe_interval: (!may_rest).then_some(3 * upper_ms),
            // A follower whose disk was replaced starts again from nothing. It does not vote until it has caught up.
            allow_log_reversion: Some(true),
            enable_elect: false,
            // A leader that restarts may have lost frames that it had sent, so it must not go on in the same term.
            enable_leader_restore: Some(false),
            // The store makes checkpoints and deletes segments by its own rules.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Config::default()
        };
        config.validate().map_err(io::Error::other)
    }
}
