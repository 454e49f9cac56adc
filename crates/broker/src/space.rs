//! The disk: giving back what no message needs, and refusing sends before it is full. Each node does this by itself.

use std::sync::Arc;
use std::time::Duration;

use crate::{Broker, Cause, Client, Result};

/// How long a thinned copy waits for the records that it relies on to be committed.
const COMMIT_PAUSE: Duration = Duration::from_millis(10);
const COMMIT_PAUSES: u32 = 100;

impl Broker {
    /// Applies the broker's own retention, and deletes the segments that nothing needs. Blocks.
    pub(crate) fn retain(&self) -> Result<()> {
        let used_percent = self.watch_disk();
        let is_short = used_percent.as_ref().is_ok_and(|used| *used > self.settings().evict_above_percent.into());
        let in_step = self.replication.forbid_reload();
        let freed = self.store.free(|positions| self.state.read().transactions.within(positions), is_short);
        drop(in_step);
        let is_freeing = self.store.is_freeing() || freed.as_ref().is_ok_and(|freed| *freed > 0);
        if self.leads() {
            self.trim_segments(is_short && self.settings().evict && !is_freeing)?;
        }
        if let freed @ 1.. = freed? {
            tracing::info!("deleted {freed} bytes of messages that had expired, or whose topics were deleted");
        }
        used_percent.map(drop)
    }

    /// Does at once what is otherwise done within a second.
    pub async fn delete_expired(self: &Arc<Self>, client: &Client) -> Result<()> {
        self.on_disk(client, |broker| if broker.leads() { broker.trim_topics() } else { Ok(()) }.and(broker.retain()))
            .await
    }

    /// Thins the segments that were worth it a round ago too: most of those that a busy topic is leaving are dead by
    /// then. Stops after `time`, so that trimming has its turn, and says whether more is to do. Blocks.
    pub(crate) fn thin(&self, time: Duration) -> Result<bool> {
        let (began, mut ripe) = (std::time::Instant::now(), self.ripe.lock());
        let mut result = Ok(());
        while began.elapsed() < time
            && let Some(base) = ripe.pop()
        {
            // After a failure the next one may still fit on the disk.
            result = result.and(self.thin_segment(base));
        }
        let more = !ripe.is_empty();
        if !more {
            *ripe = self.store.sparse().into_iter().rev().collect();
        }
        result.map(|()| more)
    }

    fn thin_segment(&self, base: u64) -> Result<()> {
        let held = |positions| {
            let _in_step = self.replication.forbid_reload();
            self.state.read().transactions.within(positions)
        };
        let Some(copy) = self.store.copy_live(base, held)? else { return Ok(()) };
        (0..COMMIT_PAUSES)
            .take_while(|_| self.store.committed() < copy.as_of)
            .for_each(|_| std::thread::sleep(COMMIT_PAUSE));
        if let saved @ 1.. = self.store.thin(copy)? {
            tracing::info!("thinned the segment at position {base}, which gave back {saved} bytes");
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
