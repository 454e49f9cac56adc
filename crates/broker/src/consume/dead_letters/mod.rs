//! A group's dead letters: listing them, giving them back to that group alone, and dropping them.

mod redrive;

use std::ops::ControlFlow;
use std::sync::Arc;

use ogive_model::{Result, ensure, name};
use ogive_node::Connection;
use ogive_store::{Store, Wait};

use crate::consume::commits::Commits;
use crate::consume::offsets::purge::purge;
use crate::engine::{Engine, Pending};
use crate::state::redrives::Redrive;
use crate::state::{Change, State, Topic};

const MAX_LISTED: u32 = 1000;
const MAX_LISTED_BYTES: usize = 8 << 20;

/// The dead letters of one group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetterQueue {
    /// The group.
    pub group: String,
    /// How many it has.
    pub count: u64,
    /// How many of them a redrive has yet to give back.
    pub redriving: u64,
    /// That redrive's rate, if it has one.
    pub per_second: Option<u32>,
}

/// The dead letters of a shard's groups.
pub struct DeadLetters {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
}

impl DeadLetters {
    pub(crate) fn new(engine: Arc<Engine>, commits: Arc<Commits>) -> Self {
        Self { engine, commits }
    }

    /// The groups that have dead letters, in the order of their names.
    pub fn queues(&self) -> Vec<DeadLetterQueue> {
        let state = self.engine.state();
        let bounds = |queue| self.engine.store().bounds(queue);
        let mut queues = Vec::new();
        for topic in state.topics.iter() {
            let Some(group) = topic.name().strip_prefix(name::DEAD_LETTER_PREFIX) else { continue };
            let count = topic.queues().map(bounds).map(|held| held.end - held.start).sum();
            if count > 0 {
                let redrive = state.redrives.get(group);
                queues.push(DeadLetterQueue {
                    group: group.into(),
                    count,
                    redriving: redrive.map_or(0, |redrive| redrive.count(bounds)),
                    per_second: redrive.and_then(|redrive| redrive.per_second),
                });
            }
        }
        queues.sort_by(|a, b| a.group.cmp(&b.group));
        queues
    }

    /// Up to `count` of a group's dead letters after the oldest `skip`, in their stored layout. `RETRY_TOPIC` names the
    /// topic of each.
    pub async fn read(&self, connection: &Connection, group: &str, skip: u64, count: u32) -> Result<Vec<u8>> {
        let Some(topic) = topic_of(&self.engine.state(), group)? else { return Ok(Vec::new()) };
        self.engine
            .on_disk(connection, move |engine| read_page(engine.store(), &topic, skip, count.min(MAX_LISTED)))
            .await
    }

    /// Starts giving a group its present dead letters back, or the oldest `limit` of them, and returns how many that
    /// is. Each has all its retries again. It takes the place of a redrive that is under way.
    pub fn redrive(&self, group: &str, limit: Option<u64>, per_second: Option<u32>) -> Pending<u64> {
        let group = group.to_owned();
        self.engine.write(0, move |step| {
            ensure!(per_second != Some(0), Invalid, "a redrive's rate is at least 1 message a second");
            step.state.groups.existing(&group)?;
            let mut room = limit.unwrap_or(u64::MAX);
            let mut ends = Vec::new();
            for queue in topic_of(step.state, &group)?.iter().flat_map(|topic| topic.queues()) {
                let bounds = step.batch.bounds(queue);
                let end = bounds.end.min(bounds.start.saturating_add(room));
                room -= end - bounds.start;
                ends.push((queue, end));
            }

            let redrive = Redrive { ends, per_second };
            let count = redrive.count(|queue| step.batch.bounds(queue));
            step.change(Change::Redrive { group, redrive: (count > 0).then_some(redrive) });
            step.effects.schedule_at(step.now_ms);
            Ok(count)
        })
    }

    /// Ends a group's redrive, and returns how many letters it had yet to give back. They stay dead letters.
    pub fn stop_redrive(&self, group: &str) -> Pending<u64> {
        let group = group.to_owned();
        self.engine.write(0, move |step| {
            topic_of(step.state, &group)?;
            let redrive = step.state.redrives.get(&group);
            let left = redrive.map_or(0, |redrive| redrive.count(|queue| step.batch.bounds(queue)));
            step.change(Change::Redrive { group, redrive: None });
            Ok(left)
        })
    }

    /// Drops a group's dead letters, or those that died before a time, and returns how many.
    pub async fn purge(&self, connection: &Connection, group: &str, before_ms: Option<i64>) -> Result<u64> {
        let Some(topic) = topic_of(&self.engine.state(), group)? else { return Ok(0) };
        purge(&self.engine, self.commits.clone(), connection, topic, before_ms).await
    }

    /// Takes each redrive one frame further, and returns when to look again. Blocks on the disk.
    pub(crate) async fn advance_redrives(&self) -> Result<i64> {
        redrive::advance_all(&self.engine).await
    }
}

/// A group's dead-letter topic, if it has one. It is an error if neither the topic nor the group exists.
fn topic_of(state: &State, group: &str) -> Result<Option<Arc<Topic>>> {
    let topic = state.topics.get(&name::dead_letter_topic(group));
    if topic.is_none() {
        state.groups.existing(group)?;
    }
    Ok(topic.cloned())
}

/// Blocks.
fn read_page(store: &Store, topic: &Topic, mut skip: u64, mut left: u32) -> Result<Vec<u8>> {
    let mut page = Vec::new();
    let mut is_full = false;
    for queue in topic.queues() {
        let bounds = store.bounds(queue);
        let mut offset = bounds.start.saturating_add(skip).min(bounds.end);
        skip -= offset - bounds.start;
        while left > 0 && !is_full {
            let entries = store.entries(queue, offset, left, Wait::Yes)?;
            if entries.is_empty() {
                break;
            }
            store.read(&entries, Wait::Yes, |record| {
                let letter = record.payload();
                // A reply must fit a frame, which the largest letter fills by itself.
                is_full = !page.is_empty() && page.len() + letter.len() > MAX_LISTED_BYTES;
                if is_full {
                    return ControlFlow::Break(());
                }
                offset += 1;
                // A letter that an import or a repair has lost is empty.
                if !letter.is_empty() {
                    page.extend_from_slice(letter);
                    left -= 1;
                }
                ControlFlow::Continue(())
            })?;
        }
    }
    Ok(page)
}
