//! A replica's routine work beside consensus.

use std::io;
use std::time::Duration;

use ogive_store::Store;

use super::{Raft, TICK};
use crate::replication::NodeClient;

/// How often other members are asked for the bytes of what is damaged here.
const PATCH_PERIOD: Duration = Duration::from_secs(1);

impl Raft {
    /// Patches damage with the other members' bytes. It never returns.
    pub(super) async fn keep_patching(&self) -> io::Result<()> {
        loop {
            self.rest.pause(PATCH_PERIOD).await;
            if !self.is_restoring() {
                self.replicator.patch_own_log(&self.addresses_with_this_log()).await;
            }
        }
    }

    /// Those of the other members, but for any that have been restored apart.
    fn addresses_with_this_log(&self) -> Vec<String> {
        let membership = self.membership();
        let apart = self.restored_apart.lock();
        let others = membership.nodes().filter(|(id, _)| **id != self.own_id() && !apart.contains(id));
        others.map(|(_, member)| member.address.clone()).collect()
    }

    /// Lets go of copies that are no longer needed and of entries whose segments the store wants to delete, and hands
    /// consumers' offsets to the leader. It returns only with an error.
    pub(super) async fn keep_tidying(&self) -> io::Result<()> {
        let mut last_tip = self.store().tip();
        let mut released = 0;
        let mut leader = None;
        loop {
            self.rest.pause(TICK).await;
            let tip = self.store().tip();
            if tip != last_tip {
                last_tip = tip;
                self.abandon_copy().await;
            }
            released = self.release_entries(released).await?;
            self.report_offsets(&mut leader).await;
        }
    }

    /// For a log that has gone on without its copy, unless a round of copying is under way.
    async fn abandon_copy(&self) {
        if let Ok(mut copying) = self.copying.try_lock() {
            *copying = None;
            self.replicator.remove_copies().await;
        }
    }

    /// Lets the store delete the entries that openraft has given up, and asks openraft to give up those that the store
    /// waits for. The store has been told of the first `released`, and the result is the count for the next call.
    async fn release_entries(&self, released: u64) -> io::Result<u64> {
        let purged = *self.log.purged.borrow();
        let awaited = self.replicator.with_store(move |store| {
            if purged > released {
                store.reclaimer().release_before(store.history().search_frame(purged)?);
            }
            awaited_entries(store)
        });
        // It can fail while the log is being replaced, and is then tried again.
        let Ok(awaited) = awaited.await else { return Ok(released) };

        if awaited > purged {
            self.core.trigger().snapshot().await.map_err(io::Error::other)?;
            self.core.trigger().purge_log(awaited - 1).await.map_err(io::Error::other)?;
        }
        Ok(purged)
    }

    /// `client` keeps the connection for as long as the leader stays.
    async fn report_offsets(&self, client: &mut Option<NodeClient>) {
        let Some(leader) = self.forwarder.leader() else { return };
        let client = match client {
            Some(client) if client.address() == leader => client,
            _ => client.insert(self.replicator.client(&leader)),
        };
        self.replicator.report_offsets(client).await;
    }
}

/// How many of the first entries lie in segments that the store waits to delete or to thin.
fn awaited_entries(store: &Store) -> Result<u64, ogive_store::Error> {
    match store.reclaimer().awaited_release() {
        Some(end) => store.history().frames_before(end),
        None => Ok(0),
    }
}
