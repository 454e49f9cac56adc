//! A replica whose log is damaged takes those bytes from another.

use std::io;

use bytes::Bytes;
use ogive_model::Position;
use ogive_store::Damage;

use super::{DISK_CALL_TIMEOUT, NodeClient, Replicator, Request, warn_rarely};

impl Replicator {
    /// The first damage in each segment that is known to have any.
    pub(crate) async fn damage(&self) -> io::Result<Vec<Damage>> {
        self.with_store(|store| store.scrubber().damage()).await
    }

    pub(super) async fn read_patch(&self, position: Position) -> io::Result<Bytes> {
        self.with_store(move |store| store.patcher().read_patch(position)).await
    }

    pub(crate) async fn apply_patch(&self, position: Position, patch: Bytes) -> io::Result<()> {
        self.with_store(move |store| store.patcher().apply_patch(position, &patch)).await
    }

    /// Patches what the nodes at `addresses` have the bytes for. The rest stays for the next call.
    pub(crate) async fn patch_own_log(&self, addresses: &[String]) {
        loop {
            let known = match self.damage().await {
                Ok(known) => known,
                Err(error) => return tracing::debug!(%error, "cannot look at the log's damage"),
            };
            let mut has_patched = false;
            for damage in known {
                has_patched |= self.patch_damage(&damage, addresses).await;
            }
            // A patch may uncover the next damage in its segment.
            if !has_patched {
                return;
            }
        }
    }

    /// Returns whether it has patched it.
    async fn patch_damage(&self, damage: &Damage, addresses: &[String]) -> bool {
        let mut failures = Vec::new();
        for position in damage.positions() {
            for address in addresses {
                match self.patch_from(address, position).await {
                    Ok(()) => return true,
                    Err(error) => failures.push(format!("{address}: {error}")),
                }
            }
        }
        if !failures.is_empty() {
            warn_rarely!(self, "no other node can mend the log yet", damage = damage, failures = failures.join("; "));
        }
        false
    }

    async fn patch_from(&self, address: &str, position: Position) -> io::Result<()> {
        let patch = self.client(address).call(&Request::ReadPatch { position }, DISK_CALL_TIMEOUT).await?;
        self.apply_patch(position, patch).await
    }

    /// Patches one place in the log of a slave's master, which cannot call the slave.
    pub(crate) async fn patch_masters_log(&self, master: &mut NodeClient) -> io::Result<()> {
        let positions: Vec<Position> = master.call(&Request::Damage, DISK_CALL_TIMEOUT).await?;
        let mut outcome = Ok(());
        for position in positions {
            // This replica may not have that part of the log, or may be damaged there too.
            let Ok(patch) = self.read_patch(position).await else { continue };
            outcome = master.call(&Request::ApplyPatch { position, patch }, DISK_CALL_TIMEOUT).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}
