//! Keeps the name servers' rosters of shards complete. Apache's name servers write none by themselves, and any name
//! server may come back with an empty disk.

use ogive_protocol::body::{ClusterInfo, Roster, RosterEntry};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_remoting::Peer;

use super::Shared;
use super::call::{NameServerError, call, look_up};

impl Shared {
    /// Learns what one name server knows of this cluster's shards, and tells it what the others have said.
    pub(super) async fn exchange_roster(&self, name_server: &Peer) -> Result<(), NameServerError> {
        let (listed, registered) = read_shards(name_server).await?;
        for (shard, entry) in self.merge_roster(&listed, &registered).0 {
            if entry.cluster == self.identity.cluster && listed.0.get(&shard) < Some(&entry) {
                call(name_server, &entry.put(&shard)).await?;
            }
        }
        Ok(())
    }

    fn merge_roster(&self, listed: &Roster, registered: &ClusterInfo) -> Roster {
        let mut roster = self.roster.lock();
        roster.merge(listed);
        for (shard, nodes) in &registered.broker_addr_table {
            if let Some(entry) = RosterEntry::registered(roster.0.get(shard), &nodes.cluster) {
                roster.0.insert(shard.clone(), entry);
            }
        }
        roster.clone()
    }
}

/// A name server's roster, and the nodes that are registered with it.
pub(super) async fn read_shards(name_server: &Peer) -> Result<(Roster, ClusterInfo), NameServerError> {
    // The roster is read first, so that a shard which is stopped and forgotten meanwhile is not brought back.
    let roster = match look_up(name_server, &Roster::request(), Roster::ABSENT).await? {
        Some(answer) => Roster::decode(&answer.body)?,
        None => Roster::default(),
    };
    let answer = call(name_server, &Command::new(request::CLUSTER_INFO)).await?;
    Ok((roster, json::from_slice(&answer.body)?))
}
