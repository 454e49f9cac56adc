//! Transactions: a half message that nobody sees, then a verdict. The first verdict wins.
//!
//! A commit copies the message into its queue and forgets the half in one frame, so it is delivered exactly once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ogive_protocol::message::{Message, system_flag};
use ogive_protocol::{name, property};
use ogive_store::{Error, Wait};
use serde::{Deserialize, Serialize};

use crate::draft::{Draft, Drafts};
use crate::lookup::Copy;
use crate::members::MAX_PRODUCER_GROUP_BYTES;
use crate::refusal::ensure;
use crate::sequencer::Step;
use crate::state::Change;
use crate::timer::Delay;
use crate::topic::Topic;
use crate::{Broker, Cause, Client, Refusal, Result, Stored, clock};

/// Each takes about 200 bytes of memory. A producer group may hold as many as are still free, and so at most half:
/// however long it stays dead, it leaves the others as much room as it takes.
pub(crate) const MAX_UNDECIDED: usize = 1_000_000;
/// How many are asked about before timers get their turn.
const CHECKS_A_ROUND: usize = 256;
/// The next check of one that has run out of checks.
const NEVER: i64 = i64::MAX;

/// A producer's decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver the message.
    Commit,
    /// Never deliver it.
    Rollback,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Half {
    pub topic: u32,
    pub group: Arc<str>,
    pub checks: u32,
    pub next_check_ms: i64,
}

impl Half {
    pub fn is_given_up(&self) -> bool {
        self.next_check_ms == NEVER
    }
}

#[derive(Default)]
pub(crate) struct Transactions {
    /// By the half message's position.
    pub undecided: BTreeMap<u64, Half>,
    by_next_check: BTreeSet<(i64, u64)>,
    by_topic: BTreeSet<(u32, u64)>,
    /// How many each producer group has, if any.
    counts: HashMap<Arc<str>, usize>,
}

impl Transactions {
    pub fn len(&self) -> usize {
        self.undecided.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Half)> {
        self.undecided.iter().map(|(position, half)| (*position, half))
    }

    pub fn within(&self, positions: Range<u64>) -> Vec<u64> {
        self.undecided.range(positions).map(|(position, _)| *position).collect()
    }

    pub fn put(&mut self, position: u64, half: Half) {
        self.remove(position);
        self.by_next_check.insert((half.next_check_ms, position));
        self.by_topic.insert((half.topic, position));
        *self.counts.entry(half.group.clone()).or_default() += 1;
        self.undecided.insert(position, half);
    }

    pub fn remove(&mut self, position: u64) {
        let Some(half) = self.undecided.remove(&position) else { return };
        self.by_next_check.remove(&(half.next_check_ms, position));
        self.by_topic.remove(&(half.topic, position));
        match self.counts.get_mut(&half.group) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.counts.remove(&half.group),
        }
    }

    /// Refuses a further half message of a group that has its share.
    fn check_room(&self, group: &str) -> Result<()> {
        let own = self.counts.get(group).copied().unwrap_or(0);
        let free = MAX_UNDECIDED.saturating_sub(self.len());
        ensure!(
            own < free,
            Busy,
            "{own} transactions of producer group {group} are undecided, and it may have only as many as the broker \
             still has room for ({free})"
        );
        Ok(())
    }

    /// Follows a leap of the clock.
    pub fn shift(&mut self, by_ms: i64) {
        for half in self.undecided.values_mut().filter(|half| !half.is_given_up()) {
            half.next_check_ms = half.next_check_ms.saturating_add(by_ms).min(NEVER - 1);
        }
        self.by_next_check = self.iter().map(|(position, half)| (half.next_check_ms, position)).collect();
    }

    pub fn drop_topic(&mut self, id: u32) {
        while let Some(&(_, position)) = self.by_topic.range((id, 0)..=(id, u64::MAX)).next() {
            self.remove(position);
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.iter().map(|(position, half)| Change::Undecided { position, half: half.clone() })
    }
}

fn already_decided(position: u64) -> Refusal {
    Cause::TooLate.because(format!("no transaction at position {position} is waiting for a verdict"))
}

impl Step<'_> {
    pub fn prepare(
        &mut self,
        topic: &Topic,
        queue: u32,
        group: &Arc<str>,
        first_check: Duration,
        draft: Draft<'_>,
    ) -> Result<Stored> {
        self.state.transactions.check_room(group)?;
        Ok(self.once(topic, topic.half_dedup_key(draft), |step| {
            let stored = step.hold(topic, queue, draft);
            let next_check_ms = clock::after(step.now_ms, first_check).min(NEVER - 1);
            let half = Half { topic: topic.id, group: group.clone(), checks: 0, next_check_ms };
            step.effects.wake_at(next_check_ms);
            step.change(Change::Undecided { position: stored.position, half });
            stored
        }))
    }

    /// Notes a check, unless the verdict has come since.
    fn still_undecided(&mut self, position: u64, half: Half) -> bool {
        let undecided = self.state.transactions.undecided.contains_key(&position);
        if undecided {
            self.change(Change::Undecided { position, half });
        }
        undecided
    }
}

impl Broker {
    /// Who decides a half message, and how long before they are first asked.
    pub(crate) fn half_terms(&self, message: &Message<'_>) -> Result<(Arc<str>, Duration)> {
        ensure!(!self.settings().refuse_transactions, Forbidden, "rejectTransactionMessage is set");
        let group = message.property(property::PRODUCER_GROUP).filter(|group| group.len() <= MAX_PRODUCER_GROUP_BYTES);
        let group =
            group.ok_or_else(|| Cause::BadMessage.because("a half message names its producer group in PGROUP"))?;
        let immunity = message.property(property::CHECK_IMMUNITY_SECONDS).and_then(|seconds| seconds.parse().ok());
        Ok((group.into(), immunity.map_or(self.settings().transaction_timeout, Duration::from_secs)))
    }

    pub(crate) fn read_half(&self, position: u64, wait: Wait) -> Result<Copy, Error> {
        self.store.read_one(self.store.entry_at(position, wait)?, wait, Copy::of)
    }

    /// Carries out a verdict on the half message at `position`. Any `ids` that the producer gives must include the
    /// message's own, because a position that was never flushed can be used again after a power cut.
    pub async fn decide(
        self: &Arc<Self>,
        client: &Client,
        position: u64,
        group: &str,
        ids: &[&str],
        verdict: Verdict,
    ) -> Result<()> {
        let owner = self.state.read().transactions.undecided.get(&position).map(|half| half.group.clone());
        let owner = owner.filter(|_| position < self.store.committed()).ok_or_else(|| already_decided(position))?;
        ensure!(*owner == *group, Forbidden, "the transaction at position {position} is not group {group}'s");
        let copy = self.read(client, move |broker, wait| broker.read_half(position, wait)).await?;
        let (half, queue) = (copy.message()?, copy.queue);
        let is_own = |id: &&str| half.property(property::UNIQUE_ID) == Some(id) || half.offset_id() == *id;
        ensure!(
            ids.is_empty() || ids.iter().any(is_own),
            Invalid,
            "the transaction at position {position} has another id"
        );

        let system_flag = half.system_flag & !system_flag::TRANSACTION | system_flag::COMMITTED;
        let mut drafts = Drafts::default();
        // Without its producer group it is no half message to whoever sends it on.
        let properties = &property::with(half.properties, &[(property::PRODUCER_GROUP, "")]);
        let committed = Message { system_flag, half_position: position, properties, ..half };
        let slot = (verdict == Verdict::Commit).then(|| drafts.push(&committed, &self.settings())).transpose()?;
        let due_ms = Delay::of(half.properties).due_ms(&self.settings(), || self.now_ms()).unwrap_or_default();
        self.check_room_for_copies(drafts.size())?;
        self.write(drafts.size(), move |step| {
            let undecided = step.state.transactions.undecided.contains_key(&position);
            let topic = step
                .state
                .topics
                .by_id(queue.topic)
                .filter(|_| undecided)
                .ok_or_else(|| already_decided(position))?
                .clone();
            step.change(Change::Decided { position });
            topic.traffic.lock().count_verdict(verdict);
            if let Some(draft) = slot.map(|slot| drafts.get(&slot)) {
                step.once(&topic, topic.dedup_key(draft), |step| {
                    step.deliver(&topic, topic.readable_queue(queue.queue), due_ms, draft)
                });
            }
            Ok(())
        })
        .await
    }

    /// Gives an undecided transaction all its checks anew. If it had run out of them, the first is due at once.
    /// `position` is that of its half message, or of the copy that lists it in [`name::UNDECIDED_TOPIC`].
    pub async fn resume_checks(self: &Arc<Self>, client: &Client, position: u64) -> Result<()> {
        let position = self.half_named_by(client, position).await?;
        self.write(0, move |step| {
            let half = step.state.transactions.undecided.get(&position).ok_or_else(|| already_decided(position))?;
            let next_check_ms = if half.is_given_up() { step.now_ms } else { half.next_check_ms };
            let half = Half { checks: 0, next_check_ms, ..half.clone() };
            step.effects.wake_at(next_check_ms);
            step.change(Change::Undecided { position, half });
            Ok(())
        })
        .await
    }

    /// The position of the half message that the message at `position` lists, or else `position` itself.
    async fn half_named_by(self: &Arc<Self>, client: &Client, position: u64) -> Result<u64> {
        let Some(stored) = self.message_at(client, position).await? else { return Ok(position) };
        let listed = Message::decode(&mut &stored[..])?;
        if listed.topic != name::UNDECIDED_TOPIC {
            return Ok(position);
        }
        let half_position = listed.half_position;
        if !self.state.read().transactions.undecided.contains_key(&half_position) {
            return Err(already_decided(half_position));
        }
        // An imported copy names a position in another log.
        let half = self.read(client, move |broker, wait| broker.read_half(half_position, wait)).await?;
        let is_same = half.message()?.property(property::UNIQUE_ID) == listed.property(property::UNIQUE_ID);
        if is_same { Ok(half_position) } else { Err(already_decided(half_position)) }
    }

    /// Asks producers about the half messages that have waited long enough, and returns when to look again. Blocks.
    pub(crate) fn check_transactions(&self, now_ms: i64) -> Result<i64> {
        let state = self.state.read();
        if state.leaps.steady_ms(now_ms, self.clock.uptime()) != Some(now_ms) {
            // Their times are by the old clock until the ticker has logged the leap.
            return Ok(NEVER);
        }
        let Transactions { undecided, by_next_check, .. } = &state.transactions;
        let next_ms = by_next_check.first().map_or(NEVER, |(next_ms, _)| *next_ms);
        let due = by_next_check.range(..=(now_ms, u64::MAX)).filter(|(_, position)| *position < self.store.committed());
        let due =
            due.take(CHECKS_A_ROUND).filter_map(|(_, position)| Some((*position, undecided.get(position)?.clone())));
        let due: Vec<_> = due.collect();
        drop(state);
        if due.is_empty() {
            return Ok(next_ms.max(now_ms + 1));
        }
        let next_check_ms = clock::after(now_ms, self.settings().transaction_check_interval);
        let mut checked = Vec::new();
        for (position, half) in due {
            let asked = self.check(position, &half).unwrap_or_else(|error| {
                tracing::error!("cannot ask about the transaction at position {position}: {error}");
                Some(false)
            });
            checked.extend(
                asked.map(|asked| (position, Half { checks: half.checks + u32::from(asked), next_check_ms, ..half })),
            );
        }
        let log = self.write(0, |step| {
            for (position, half) in checked {
                let Some(before) = step.state.transactions.undecided.get(&position) else { continue };
                // Giving up has happened even if its write failed, since a frame that found the disk full is kept.
                if before.is_given_up() {
                    continue;
                }
                if before.checks == half.checks {
                    // Nobody was asked. A dead group must not fill the log with that: a replay only looks again sooner.
                    step.state.transactions.put(position, half);
                } else {
                    step.change(Change::Undecided { position, half });
                }
            }
            Ok(())
        });
        log.wait().map(|()| now_ms)
    }

    /// Returns whether a producer was asked, or nothing if the half has run out of checks. A check that reaches no
    /// producer is not counted.
    fn check(&self, position: u64, half: &Half) -> Result<Option<bool>> {
        let producers = self.producers(&half.group);
        let exhausted = half.checks >= self.settings().transaction_check_max;
        if producers.is_empty() && !exhausted {
            return Ok(Some(false));
        }
        let copy = self.read_half(position, Wait::Yes)?;
        let message = copy.message()?;
        let counted = property::with(message.properties, &[(property::CHECKS, &(half.checks + 1).to_string())]);
        let properties = if counted.len() <= property::MAX_BYTES { &counted } else { message.properties };
        if exhausted {
            return self.give_up(position, half, &Message { properties, ..message }).map(|()| None);
        }
        // Each check starts at another producer, in case one does not answer.
        let mut in_turn = producers
            .iter()
            .cycle()
            .skip((position as usize + half.checks as usize) % producers.len())
            .take(producers.len());
        Ok(Some(in_turn.any(|producer| producer.client.link.check_transaction(&Message { properties, ..message }))))
    }

    /// Stops asking, and lists the message where operators look. It stays undecided, so a verdict still settles it.
    fn give_up(&self, position: u64, half: &Half, message: &Message<'_>) -> Result<()> {
        let mut drafts = Drafts::default();
        let system_flag = message.system_flag & !system_flag::TRANSACTION;
        let listed = Message { topic: name::UNDECIDED_TOPIC, system_flag, half_position: position, ..*message };
        let slot = drafts.push(&listed, &self.settings())?;
        let (id, half) = (message.offset_id(), Half { next_check_ms: NEVER, ..half.clone() });
        self.check_room_for_copies(drafts.size())?;
        let list = self.write(drafts.size(), move |step| {
            let (topic, checks) = (step.ensure_topic(name::UNDECIDED_TOPIC, 1)?, half.checks);
            if step.still_undecided(position, half) {
                step.deliver(&topic, 0, None, drafts.get(&slot));
                tracing::warn!(
                    "transaction {id} has no verdict after {checks} checks, and is listed in {}",
                    topic.name()
                );
            }
            Ok(())
        });
        list.wait()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds half messages of a group until one is refused, and returns how many.
    fn fill(transactions: &mut Transactions, group: &str, topic: u32) -> usize {
        let half = Half { topic, group: group.into(), checks: 0, next_check_ms: 0 };
        let before = transactions.len();
        while transactions.check_room(group).is_ok() {
            transactions.put(transactions.len() as u64, half.clone());
        }
        transactions.len() - before
    }

    #[test]
    fn each_dead_group_leaves_as_much_room_as_it_takes() {
        let mut transactions = Transactions::default();
        assert_eq!(fill(&mut transactions, "first", 1), 500_000);
        assert_eq!(fill(&mut transactions, "second", 2), 250_000);
        assert_eq!(transactions.check_room("third"), Ok(()));
        transactions.drop_topic(2);
        assert_eq!(transactions.counts.len(), 1);
        assert!(transactions.check_room("first").is_err());
        transactions.remove(0);
        assert_eq!(transactions.check_room("first"), Ok(()));
    }
}
