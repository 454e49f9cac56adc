//! Reading back what was written.

use anyhow::{Result, ensure};
use ogive_broker::Seed;
use ogive_store::Options;

use super::Carrier;
use super::offsets::GroupOffset;
use crate::apache::Queue;
use crate::report::Report;

impl Carrier {
    /// Opens the folder anew, as a broker will, and compares it with the store.
    pub fn verify(self, folder: &Options, offsets: &[GroupOffset]) -> Result<Report> {
        let Self { apache, shard, mut report, .. } = self;
        shard.close()?;
        let shard = Seed::open(folder)?;

        report.omissions = apache.omissions;
        for queue in apache.queues.values() {
            verify_queue(&shard, queue, &mut report)?;
        }
        report.omissions.extend(apache.damage.into_omissions());
        for GroupOffset { group, queue, offset } in offsets {
            ensure!(shard.offset(group, *queue) == Some(*offset), "an offset of group {group} has not arrived");
        }
        let totals = shard.store().totals();
        let found = (totals.timers, shard.transactions());
        let wanted = (report.timers, report.transactions);
        ensure!(found == wanted, "the timers and transactions are {found:?}, and in the store {wanted:?}");

        shard.close()?;
        Ok(Report { bytes: totals.bytes, oldest_ms: totals.earliest_ms, ..report })
    }
}

/// Also takes the queue's damaged messages off the count, and names them.
fn verify_queue(shard: &Seed, Queue { topic, number, bounds, .. }: &Queue, report: &mut Report) -> Result<()> {
    let Some(id) = shard.queue(topic, *number) else { return Ok(()) };
    let found = shard.store().bounds(id);
    ensure!(found == *bounds, "queue {number} of {topic} has offsets {found:?}, and in the store {bounds:?}");
    for lost in shard.lost(id)? {
        report.messages -= lost.end - lost.start;
        let first = lost.start;
        let last = lost.end.saturating_sub(1);
        report.omissions.push(format!("offsets {first} to {last} of queue {number} of {topic}, which are damaged"));
    }
    Ok(())
}
