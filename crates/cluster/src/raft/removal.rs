//! How a node finds out that it is no member any more. The leader stops feeding a node when it removes it, so that node
//! may never get the entry which says so, and learns it from the others' statuses.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::Raft;
use super::types::{EntryId, Membership, encode, node_id};
use crate::replication::warn_rarely;

/// The side file that holds the id of the latest entry whose members are known to lack this node.
pub(super) const REMOVED_FILE: &str = "removed";

impl Raft {
    /// Whether the shard has members, and this node is not one of them.
    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }

    /// The names of the members that have been restored without this node.
    pub fn restored_apart(&self) -> Vec<String> {
        let names = self.members().members.into_iter().map(|member| member.name);
        let apart = self.restored_apart.lock();
        names.filter(|name| apart.contains(&node_id(name))).collect()
    }

    /// Takes up what an earlier run has found out.
    pub(super) async fn load_removal(&self) -> io::Result<()> {
        if let Some(bytes) = self.replicator.with_store(|store| store.side_files().load(REMOVED_FILE)).await? {
            *self.removed_at.lock() = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        }
        self.update_removal()
    }

    /// Decides anew whether this node is a member, from its log and the others' statuses.
    pub(super) fn update_removal(&self) -> io::Result<()> {
        let tip = self.store().tip();
        let logged = self.log.membership_after(tip.frames)?;
        let Some(logged_at) = logged.log_id().map(EntryId::from) else { return Ok(()) };
        if let Some(missing_at) = self.reported_missing_at(tip.log_id)
            && missing_at > logged_at
        {
            self.remember_removal(missing_at);
        }

        let is_left_out = self.is_left_out_of_restore(logged.membership());
        if is_left_out {
            warn_rarely!(
                self.replicator,
                "this node's group has been restored without it. Its folder may hold messages that the new group \
                 lacks. If the restored nodes wait for this one, stop it and run `ogive restore --peers` here too. \
                 Otherwise it joins only with an empty folder, which gives those messages up",
            );
        }

        let is_missing = logged.get_node(&self.own_id()).is_none() || *self.removed_at.lock() > Some(logged_at);
        let is_removed = !self.is_restoring() && (is_missing || is_left_out);
        let was_removed = self.is_removed.swap(is_removed, Relaxed);
        if self.link.is_some() {
            // In a joined cluster replicas come and go by themselves, and the catalog's leader logs why.
        } else if is_removed && !was_removed {
            tracing::warn!("this node is no member of its group, and serves no client until it is added");
        } else if was_removed && !is_removed {
            tracing::info!("this node is a member of its group");
        }
        Ok(())
    }

    /// The entry with the latest members that another replica of this log has committed, if they lack this node.
    fn reported_missing_at(&self, log_id: u32) -> Option<EntryId> {
        let statuses = self.statuses.lock();
        let of_this_log = statuses.values().filter(|status| status.log_id == log_id);
        let latest = of_this_log.filter_map(|status| status.members.as_ref()).max_by_key(|members| members.at)?;
        if latest.ids.contains(&self.own_id()) { None } else { Some(latest.at) }
    }

    fn remember_removal(&self, missing_at: EntryId) {
        let mut removed_at = self.removed_at.lock();
        if *removed_at >= Some(missing_at) {
            return;
        }
        *removed_at = Some(missing_at);

        let bytes = encode(&*removed_at);
        let replicator = self.replicator.clone();
        self.replicator.spawn(async move {
            if let Err(error) = replicator.save_side_file(REMOVED_FILE, bytes).await {
                tracing::warn!(%error, "after a restart this node must hear of its removal again");
            }
        });
    }

    /// Whether so many voters have been restored without this node that the rest are no majority.
    fn is_left_out_of_restore(&self, members: &Membership) -> bool {
        let apart = self.restored_apart.lock();
        let gone = members.voter_ids().filter(|id| apart.contains(id)).count();
        gone > 0 && 2 * gone >= members.voter_ids().count()
    }
}
