//! Deleting old messages, and refusing sends before the disk is full.

use std::sync::Arc;

use crate::{Broker, Cause, Client, Result, clock};

/// Keeps one frame of new starts small.
const QUEUES_A_FRAME: usize = 10_000;

impl Broker {
    /// Frees the segments that nothing needs. Each node does that by itself, after the leader's trims. Blocks.
    pub(crate) fn retain(&self, now_ms: i64) -> Result<()> {
        let trimmed = if self.leads() { self.trim(now_ms) } else { Ok(()) };
        let _in_step = self.replication.forbid_reload();
        let freed = self.store.free(|positions| self.state.read().transactions.within(positions), false)?;
        if freed > 0 {
            tracing::info!("deleted {freed} bytes of messages that had expired, or whose topics were deleted");
        }
        trimmed
    }

    /// Does at once what is otherwise done several times a second.
    pub async fn delete_expired(self: &Arc<Self>, client: &Client) -> Result<()> {
        self.on_disk(client, |broker| broker.retain(broker.now_ms())).await
    }

    /// Logs where queues start once their old messages are gone.
    fn trim(&self, now_ms: i64) -> Result<()> {
        let mut cutoff = ogive_store::Cutoff::at(clock::before(now_ms, self.settings().retention));
        if self.store.is_open_since(&cutoff) {
            self.jobs.close_segment();
        }
        let used_percent = self.watch_disk()?;
        if self.settings().evict
            && used_percent > self.settings().evict_above_percent.into()
            && let Some(next) = self.store.next_expiry().filter(|_| !self.store.is_freeing())
        {
            tracing::warn!("the disk is {used_percent:.0}% full: cleanFileForciblyEnable deletes messages early");
            cutoff = next;
        }
        for starts in self.store.expired(&cutoff)?.chunks(QUEUES_A_FRAME).map(<[_]>::to_vec) {
            let trim = self.write(starts.len() * 32, |step| {
                starts.into_iter().for_each(|(queue, start)| step.batch.trim(queue, start));
                Ok(())
            });
            // Not awaited: the sequencer may itself be waiting for this thread to seal a segment.
            drop(trim);
        }
        Ok(())
    }

    /// Starts or stops refusing sends, and returns how much of the disk is in use. What remains is for offsets,
    /// retries and verdicts, so that a full broker can still be drained.
    pub(crate) fn watch_disk(&self) -> Result<f64> {
        let used_percent = self.store.space()?.used_share() * 100.0;
        let limit = self.settings().refuse_above_percent;
        let refusal = (used_percent > limit.into()).then(|| {
            Cause::Unavailable.because(format!(
                "the disk of {} is {used_percent:.0}% full, above diskSpaceWarningLevelRatio ({limit}%): \
                 sends are refused until there is space",
                self.store.log_folder().display()
            ))
        });
        match (std::mem::replace(&mut *self.disk_full.write(), refusal.clone()), refusal) {
            (None, Some(refusal)) => tracing::error!("{refusal}"),
            (Some(_), None) => tracing::info!("the disk has space again, and sends are accepted"),
            _ => {}
        }
        Ok(used_percent)
    }
}
