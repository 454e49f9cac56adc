//! A group's dead letters: listing them, giving them back to that group alone, and dropping them.
//!
//! A redrive is part of the state, so it goes on after a restart or a failover. Each frame of it copies some letters
//! and trims them from their queue, so each is given back exactly once.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use ogive_protocol::body::DeadLetterQueue;
use ogive_protocol::message::Message;
use ogive_protocol::{name, property};
use ogive_store::{Error, QueueId, Record, Wait};
use serde::{Deserialize, Serialize};

use crate::draft::{Drafts, Slot};
use crate::lease::{Event, Item};
use crate::pace::Pace;
use crate::refusal::ensure;
use crate::sequencer::Step;
use crate::state::{Change, State};
use crate::topic::{MAX_QUEUES, Topic};
use crate::{Broker, Cause, Client, Pending, Result, admit};

/// A group that pops reads no retry topic. Its letters return to this queue of their own topic, which no route shows
/// and no scan reads, and are admitted for it alone.
pub(crate) const REDRIVEN: u32 = MAX_QUEUES;
/// That is state in memory, so the redrive waits while so many are undelivered.
const MAX_WAITING: usize = 4096;
const LETTERS_A_FRAME: u32 = 256;
const BYTES_A_FRAME: usize = 2 << 20;
const MAX_LISTED: u32 = 1000;
const MAX_LISTED_BYTES: usize = 8 << 20;
/// How soon a redrive that waits for its pace is looked at again. One that waits for room has the scheduler's round.
const PAUSE_MS: i64 = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Redrive {
    /// Letters that die later, or again, are not part of it.
    ends: Vec<(QueueId, u64)>,
    per_second: Option<u32>,
}

/// By group.
#[derive(Default)]
pub(crate) struct Redrives(BTreeMap<String, (Redrive, Option<Arc<Pace>>)>);

impl Redrives {
    pub fn set(&mut self, group: String, redrive: Option<Redrive>) {
        match redrive {
            Some(redrive) => {
                self.0.insert(group, (redrive.clone(), redrive.per_second.map(|rate| Pace::new(rate).into())))
            }
            None => self.0.remove(&group),
        };
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.0
            .iter()
            .map(|(group, (redrive, _))| Change::Redrive { group: group.clone(), redrive: Some(redrive.clone()) })
    }
}

impl Redrive {
    /// The offsets that are left in each queue that has some.
    fn left(
        &self,
        bounds: impl Fn(QueueId) -> std::ops::Range<u64>,
    ) -> impl Iterator<Item = (QueueId, std::ops::Range<u64>)> {
        let left =
            self.ends.iter().map(move |(queue, end)| (*queue, bounds(*queue).start..bounds(*queue).end.min(*end)));
        left.filter(|(_, offsets)| !offsets.is_empty())
    }

    fn count(&self, bounds: impl Fn(QueueId) -> std::ops::Range<u64>) -> u64 {
        self.left(bounds).map(|(_, offsets)| offsets.end - offsets.start).sum()
    }
}

/// A letter on its way back.
struct Letter {
    offset: u64,
    /// Nothing if an import or a repair has lost it.
    slot: Option<Slot>,
    /// The topic in which the group pops it, and its lane there. Otherwise it goes to the group's retry topic.
    popped: Option<(u32, Option<u64>)>,
}

impl State {
    fn dead_letters(&self, group: &str) -> Result<Option<&Arc<Topic>>> {
        let topic = self.topics.get(&name::dead_letter_topic(group));
        topic.map_or_else(|| self.groups.existing(group).map(|_| None), |topic| Ok(Some(topic)))
    }
}

impl Step<'_> {
    /// Returns how many were given back.
    fn give_back(&mut self, group: &str, queue: QueueId, letters: Vec<Letter>, drafts: &Drafts) -> Result<usize> {
        let Some((redrive, _)) = self.state.redrives.0.get(group) else { return Ok(0) };
        let left = redrive.left(|queue| self.batch.bounds(queue)).find(|(own, _)| *own == queue).unwrap_or_default().1;
        let (mut given, mut start) = (0, left.start);
        let queues = self.state.groups.existing(group)?.config.retry_queue_nums.max(1);
        let retries = letters
            .iter()
            .any(|letter| letter.popped.is_none())
            .then(|| self.ensure_topic(&name::retry_topic(group), queues))
            .transpose()?;
        for Letter { offset, slot, popped } in letters.into_iter().filter(|letter| left.contains(&letter.offset)) {
            let draft = slot.map(|slot| drafts.get(&slot));
            if let Some(((id, lane), draft)) = popped.zip(draft) {
                let (Some(topic), Some(share)) =
                    (self.state.topics.by_id(id).cloned(), self.state.shares.get(group, id))
                else {
                    break;
                };
                if share.is_full() || share.lines.get(&REDRIVEN).is_some_and(|line| line.fresh.len() >= MAX_WAITING) {
                    break;
                }
                let placed = self.deliver(&topic, REDRIVEN, None, draft).offset;
                let item = Item { size: draft.size() as u32, lane, deliveries: 0, lease: None, expires_ms: None };
                self.pop_event(
                    group,
                    id,
                    Event::Admitted { queue: REDRIVEN, cursor: placed + 1, items: vec![(placed, item)] },
                );
            } else if let Some((topic, draft)) = retries.as_ref().zip(draft) {
                self.deliver(topic, topic.readable_queue(offset as u32 % queues), None, draft);
            }
            (given, start) = (given + 1, offset + 1);
        }
        if given > 0 {
            self.batch.trim(queue, start);
        }
        Ok(given)
    }
}

impl Broker {
    /// The groups that have dead letters, by name.
    pub fn dead_letter_queues(&self) -> Vec<DeadLetterQueue> {
        let (state, bounds) = (self.state.read(), |queue| self.store.bounds(queue));
        let queues = state.topics.iter().filter_map(|topic| {
            let group = topic.name().strip_prefix(name::DEAD_LETTER_PREFIX)?;
            let count = topic.queues().map(bounds).map(|offsets| offsets.end - offsets.start).sum();
            let redrive = state.redrives.0.get(group).map(|(redrive, _)| redrive);
            let (redriving, per_second) =
                redrive.map_or((0, None), |redrive| (redrive.count(bounds), redrive.per_second));
            Some(DeadLetterQueue { group: group.into(), count, redriving, per_second })
        });
        let mut queues: Vec<_> = queues.filter(|queue| queue.count > 0).collect();
        queues.sort_by(|a, b| a.group.cmp(&b.group));
        queues
    }

    /// Up to `count` of a group's dead letters after the oldest `skip`, in the wire layout. `RETRY_TOPIC` names the
    /// topic of each.
    pub async fn dead_letters(
        self: &Arc<Self>,
        client: &Client,
        group: &str,
        mut skip: u64,
        count: u32,
    ) -> Result<Vec<u8>> {
        let Some(topic) = self.state.read().dead_letters(group)?.cloned() else { return Ok(Vec::new()) };
        self.on_disk(client, move |broker| {
            let (mut found, mut left) = (Vec::new(), count.min(MAX_LISTED));
            let mut is_full = false;
            for (queue, bounds) in topic.queues().map(|queue| (queue, broker.store.bounds(queue))) {
                let mut offset = bounds.start.saturating_add(skip).min(bounds.end);
                skip -= offset - bounds.start;
                while left > 0 && !is_full {
                    let entries = broker.store.entries(queue, offset, left, Wait::Yes)?;
                    if entries.is_empty() {
                        break;
                    }
                    broker.store.read(&entries, Wait::Yes, |record| {
                        // A reply must fit a frame, which the largest letter fills by itself.
                        is_full = !found.is_empty() && found.len() + record.payload().len() > MAX_LISTED_BYTES;
                        if is_full {
                            return ControlFlow::Break(());
                        }
                        found.extend_from_slice(record.payload());
                        (offset, left) = (offset + 1, left - u32::from(!record.payload().is_empty()));
                        ControlFlow::Continue(())
                    })?;
                }
            }
            Ok(found)
        })
        .await
    }

    /// Starts giving a group its present dead letters back, or the oldest `limit` of them, and returns how many that
    /// is. Each has all its retries again. It takes the place of a redrive that is under way.
    pub fn redrive(&self, group: &str, limit: Option<u64>, per_second: Option<u32>) -> Pending<u64> {
        let group = group.to_owned();
        self.write(0, move |step| {
            ensure!(per_second != Some(0), Invalid, "a redrive's rate is at least 1 message a second");
            step.state.groups.existing(&group)?;
            let mut room = limit.unwrap_or(u64::MAX);
            let ends = step.state.dead_letters(&group)?.into_iter().flat_map(|topic| topic.queues()).map(|queue| {
                let bounds = step.batch.bounds(queue);
                let end = bounds.end.min(bounds.start.saturating_add(room));
                room -= end - bounds.start;
                (queue, end)
            });
            let redrive = Redrive { ends: ends.collect(), per_second };
            let count = redrive.count(|queue| step.batch.bounds(queue));
            step.change(Change::Redrive { group, redrive: (count > 0).then_some(redrive) });
            step.effects.wake_at(step.now_ms);
            Ok(count)
        })
    }

    /// Ends a group's redrive, and returns how many letters it had yet to give back. They stay dead letters.
    pub fn stop_redrive(&self, group: &str) -> Pending<u64> {
        let group = group.to_owned();
        self.write(0, move |step| {
            step.state.dead_letters(&group)?;
            let left =
                step.state.redrives.0.get(&group).map(|(redrive, _)| redrive.count(|queue| step.batch.bounds(queue)));
            step.change(Change::Redrive { group, redrive: None });
            Ok(left.unwrap_or(0))
        })
    }

    /// Drops a group's dead letters, or those that died before a time, and returns how many.
    pub async fn purge_dead_letters(
        self: &Arc<Self>,
        client: &Client,
        group: &str,
        before_ms: Option<i64>,
    ) -> Result<u64> {
        let Some(topic) = self.state.read().dead_letters(group)?.cloned() else { return Ok(0) };
        self.purge(client, topic.name(), before_ms).await
    }

    /// Takes each redrive one frame further, and returns when to look again. Blocks.
    pub(crate) fn advance_redrives(&self, now_ms: i64) -> Result<i64> {
        let redrives = self.state.read().redrives.0.clone();
        let (mut next_ms, mut writes) = (i64::MAX, Vec::new());
        for (group, (redrive, pace)) in redrives {
            let Some((queue, offsets)) = redrive.left(|queue| self.store.bounds(queue)).next() else {
                writes.push(self.write(0, move |step| {
                    // It may have been replaced, or reach letters that are not committed yet.
                    if step
                        .state
                        .redrives
                        .0
                        .get(&group)
                        .is_some_and(|(own, _)| own.count(|queue| step.batch.bounds(queue)) == 0)
                    {
                        step.change(Change::Redrive { group, redrive: None });
                    }
                    Ok(0)
                }));
                continue;
            };
            let turn = pace.as_ref().map_or(u32::MAX, |pace| pace.a_turn()).min(LETTERS_A_FRAME);
            let count = (offsets.end - offsets.start).min(turn.into()) as u32;
            if pace.is_some_and(|pace| pace.book(count, self.clock.uptime(), Duration::ZERO).is_none()) {
                next_ms = now_ms + PAUSE_MS;
            } else if self.disk_full.read().is_none() {
                writes.push(self.give_back(group, queue, offsets.start, count));
            }
        }
        let given = writes.into_iter().map(Pending::wait).collect::<Vec<_>>().into_iter().sum::<Result<usize>>()?;
        Ok(if given > 0 { now_ms } else { next_ms })
    }

    fn give_back(&self, group: String, queue: QueueId, offset: u64, count: u32) -> Pending<usize> {
        let (reloads, mut drafts, mut letters) = (self.replication.reloads(), Drafts::default(), Vec::new());
        let mut failure = None;
        let read = self.store.entries(queue, offset, count, Wait::Yes).and_then(|entries| {
            self.store.read(&entries, Wait::Yes, |record| {
                failure = self.draft_letter(&group, &record, &mut drafts).map(|letter| letters.push(letter)).err();
                if failure.is_none() && drafts.size() < BYTES_A_FRAME {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })
        });
        match read {
            Ok(()) | Err(Error::Expired) => {}
            // The letters before it are given back, and the next round tries it again: a replica may have mended it.
            Err(error) => self.meters.report_damage(&error),
        }
        self.write(drafts.size(), move |step| {
            ensure!(step.reloads == reloads, Busy, "the log was cut back during a redrive");
            let given = failure
                .filter(|_| letters.is_empty())
                .map_or_else(|| step.give_back(&group, queue, letters, &drafts), Err);
            given.or_else(|cause| {
                tracing::error!(
                    "the redrive of group {group} has stopped at offset {offset} of its dead letters: {cause}"
                );
                step.change(Change::Redrive { group, redrive: None });
                Ok(0)
            })
        })
    }

    fn draft_letter(&self, group: &str, record: &Record<'_>, drafts: &mut Drafts) -> Result<Letter> {
        let offset = record.offset().unwrap_or_default();
        if record.payload().is_empty() {
            return Ok(Letter { offset, slot: None, popped: None });
        }
        let dead = Message::decode(&mut record.payload()).map_err(|error| Cause::Failed.because(error))?;
        let retry_topic = name::retry_topic(group);
        let (state, members) = (self.state.read(), self.members.read());
        let roster = members.consumers.get(group);
        let reads_retries = roster.is_some_and(|roster| roster.topics().any(|topic| *topic == retry_topic));
        let first_topic = dead.property(property::RETRY_TOPIC).unwrap_or(dead.topic);
        let source = state.topics.get(first_topic);
        let source = source.filter(|topic| !reads_retries && state.shares.get(group, topic.id).is_some());
        // The operator wants it delivered, however old it is.
        let expiries = [property::EXPIRES_AT_MS, property::EXPIRES_AFTER_MS, property::RETRY_EXPIRES_AT_MS];
        let mut properties = property::with(dead.properties, &expiries.map(|name| (name, "")));
        if dead.property(property::RETRY_TOPIC).is_none() && name::group_of(first_topic).is_none() {
            property::push(&mut properties, property::RETRY_TOPIC, first_topic);
        }
        let properties = &properties;
        let topic = source.map_or(retry_topic.as_str(), |topic| topic.name());
        let slot = drafts.push(&Message { topic, properties, reconsume_times: 0, ..dead }, &self.settings())?;
        let popped = source.map(|topic| (topic.id, dead.property(property::LITE_TOPIC).map(admit::lane)));
        Ok(Letter { offset, slot: Some(slot), popped })
    }
}
