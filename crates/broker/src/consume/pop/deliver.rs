//! One try of a pop from end to end: reading ahead, leasing, and reading what was leased.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::message::add_reconsume_times;
use ogive_model::{QueueId, Result, TopicId};
use ogive_node::Connection;
use ogive_store::{Error as StoreError, Store, Wait};
use parking_lot::Mutex;

use super::Pops;
use super::admit::ReadAhead;
use super::plan::{PopPlan, PopWork};
use super::request::{Attempt, Popped, ReceiptHandle};
use super::take::{Leased, STAND_BACK, Taken, take};
use crate::consume::scan::delivery::{Delivered, count_delivery};
use crate::definitions::groups::ensure_group;
use crate::engine::Engine;
use crate::engine::reads::decode_all;
use crate::metrics::PopCounts;
use crate::state::leases::Run;

impl Pops {
    /// Nothing if it has only cleared the way, so that even a pop that does not wait should try again.
    pub(super) async fn try_pop(
        &self,
        connection: &Connection,
        plan: PopPlan,
        work: PopWork,
    ) -> Result<Option<Popped>> {
        let plan = Arc::new(plan);
        let reading = plan.clone();
        let read =
            self.engine.read(connection, move |engine, wait| ReadAhead::read(engine, &reading, &work, wait)).await?;
        let (taken, committed) = self.lease(connection, plan.clone(), read).await;
        let taken = Arc::new(taken);
        if let Err(error) = committed {
            self.give_back(&plan, &taken, None);
            return Err(error);
        }
        self.make_dead_letters(connection, &plan, &taken).await;

        let began = self.engine.uptime();
        let topic = plan.topic.id;
        let leased = taken.clone();
        let popped = self.engine.read(connection, move |engine, wait| read_leased(engine, topic, &leased, wait)).await;
        self.give_back(&plan, &taken, popped.as_ref().ok());
        let popped = popped?;
        if popped.offsets.is_empty() {
            return Ok(if taken.has_cleared_way { None } else { Some(popped) });
        }
        let counts = count_redeliveries(&popped, &taken.leased);
        let count = popped.offsets.len();
        let delivered = Delivered { topic, count, bytes: popped.messages.len(), began, popped: counts };
        count_delivery(&self.engine, &plan.group, &delivered);
        Ok(Some(popped))
    }

    /// Returns what was leased even if the write has failed since, because the leases may yet be committed.
    async fn lease(&self, connection: &Connection, plan: Arc<PopPlan>, read: ReadAhead) -> (Taken, Result<()>) {
        let taken = Arc::new(Mutex::new(Taken::default()));
        let decided = taken.clone();
        let reviews = self.reviews.clone();
        let guests = self.guests.clone();
        let connection = connection.id();
        let write = self.engine.write(read.size(), move |step| {
            step.state.topics.check_not_deleted(&plan.topic)?;
            ensure_group(step, &plan.pop.group)?;
            let has_cleared_way = read.log(step, &plan, &reviews)?;
            let mut taken = take(step, &plan, connection, &guests);
            taken.has_cleared_way |= has_cleared_way;
            *decided.lock() = taken;
            Ok(())
        });
        let committed = write.await;
        let taken = std::mem::take(&mut *taken.lock());
        (taken, committed)
    }

    async fn make_dead_letters(&self, connection: &Connection, plan: &PopPlan, taken: &Taken) {
        let group = plan.group.name();
        let topic = plan.topic.name();
        for &at in &taken.out_of_attempts {
            if let Err(error) = self.dead_letter(connection, group, topic, ReceiptHandle::new(at, taken.stamp_ms)).await
            {
                tracing::error!(
                    group,
                    topic,
                    queue = at.queue,
                    offset = %at.offset,
                    %error,
                    "a message that is out of attempts is no dead letter yet"
                );
            }
        }
    }

    /// Lets the leased messages that the consumer does not get return at once, as the same attempt. If the read stopped
    /// at one that cannot be read, that one stands back.
    fn give_back(&self, plan: &PopPlan, taken: &Taken, popped: Option<&Popped>) {
        let given = popped.map_or(0, |popped| popped.offsets.len());
        for (nth, leased) in taken.leased.iter().skip(given).enumerate() {
            let is_stored = || leased.at.offset >= self.engine.store().bounds(plan.topic.queue(leased.at.queue)).start;
            let is_unreadable = nth == 0 && popped.is_some() && is_stored();
            let (invisible, attempt) =
                if is_unreadable { (STAND_BACK, Attempt::Counted) } else { (Duration::ZERO, Attempt::NotCounted) };
            let handle = ReceiptHandle::new(leased.at, taken.stamp_ms);
            drop(self.change_invisible_time(
                plan.pop.group.clone(),
                plan.pop.topic.clone(),
                handle,
                invisible,
                attempt,
            ));
        }
    }
}

/// A message that cannot be read is left out, with those after it, which may have its order key.
fn read_leased(engine: &Engine, topic: TopicId, taken: &Taken, wait: Wait) -> Result<Popped, StoreError> {
    let mut popped = Popped { stamp_ms: taken.stamp_ms, ..Popped::default() };
    for run in Run::join(taken.leased.iter().map(|leased| leased.at)) {
        match read_run(engine.store(), topic, run, &taken.leased, wait, &mut popped) {
            Ok(()) => {}
            Err(StoreError::WouldBlock) => return Err(StoreError::WouldBlock),
            Err(StoreError::Expired) => break,
            Err(error) => {
                engine.report_damage(&error);
                break;
            }
        }
    }
    Ok(popped)
}

/// Appends the messages of a run, which are the next of `leased`.
#[expect(clippy::indexing_slicing, reason = "the store hands out one record for each entry, and each is leased")]
fn read_run(
    store: &Store,
    topic: TopicId,
    run: Run,
    leased: &[Leased],
    wait: Wait,
    popped: &mut Popped,
) -> Result<(), StoreError> {
    let queue = QueueId { topic, queue: run.first.queue };
    let mut offset = run.first.offset;
    while offset < run.end() {
        let entries = store.entries(queue, offset, (run.end() - offset) as u32, wait)?;
        if entries.is_empty() {
            return Err(StoreError::Expired);
        }
        offset += entries.len() as u64;
        store.read(&entries, wait, |record| {
            let Leased { at, earlier_deliveries } = leased[popped.offsets.len()];
            let start = popped.messages.len();
            popped.messages.extend_from_slice(record.payload());
            // A message that a repair has lost since it was admitted has no bytes.
            if earlier_deliveries > 0 && !record.payload().is_empty() {
                add_reconsume_times(&mut popped.messages[start..], earlier_deliveries as i32);
            }
            popped.offsets.push(at);
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}

/// Counts the pop, and those of its messages that had been delivered before.
fn count_redeliveries(popped: &Popped, leased: &[Leased]) -> PopCounts {
    let mut counts = PopCounts { leases: 1, ..PopCounts::default() };
    if leased.iter().all(|leased| leased.earlier_deliveries == 0) {
        return counts;
    }
    for (message, leased) in decode_all(&popped.messages).zip(leased) {
        if leased.earlier_deliveries > 0 {
            counts.redelivered += 1;
            counts.redelivered_bytes += message.size() as u64;
        }
    }
    counts
}
