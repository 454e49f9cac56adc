//! All that the log says beside messages, and the changes that say it.

use ogive_store::QueueId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::{User, Users};
use crate::cohort::{self, CohortTable};
use crate::dead_letter::{Redrive, Redrives};
use crate::dedup::{Seen, Windows};
use crate::group::Groups;
use crate::leap::{Leap, Leaps};
use crate::lease::{Event, Shares};
use crate::lock::Locks;
use crate::offset::Offsets;
use crate::subscription::LoggedSelector;
use crate::timer::damaged::{DamagedTimer, DamagedTimers};
use crate::topic::Topics;
use crate::transaction::{Half, Transactions};

/// One record of the log. A checkpoint is a run of these too.
///
/// The encoding goes by position: add variants at the end, and never change one that has been released.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// The settings are JSON, so that they can gain fields.
    Topic {
        id: u32,
        config: Vec<u8>,
    },
    TopicDeleted {
        id: u32,
    },
    Group {
        config: Vec<u8>,
    },
    GroupDeleted {
        group: String,
        with_offsets: bool,
    },
    Offsets {
        group: String,
        offsets: Vec<(QueueId, u64)>,
    },
    /// Sets offsets that the group's consumers must be told of.
    Reset {
        group: String,
        offsets: Vec<(QueueId, u64)>,
    },
    ResetFollowed {
        group: String,
        queue: QueueId,
    },
    Lock {
        group: String,
        queue: QueueId,
        holder: Option<String>,
    },
    /// A half message was stored, or asked about.
    Undecided {
        position: u64,
        half: Half,
    },
    Decided {
        position: u64,
    },
    Seen {
        topic: u32,
        seen: Seen,
    },
    Unseen {
        topic: u32,
        key: u128,
    },
    Popped {
        group: String,
        topic: u32,
        event: Event,
    },
    Popping {
        group: String,
        topic: u32,
        on: bool,
    },
    User(Box<User>),
    UserDeleted {
        name: String,
    },
    Leap(Leap),
    /// Starts or ends a group's redrive.
    Redrive {
        group: String,
        redrive: Option<Redrive>,
    },
    /// Sets aside a due timer whose record cannot be read, or ends that. Format 2.
    DamagedTimer {
        position: u64,
        timer: Option<DamagedTimer>,
    },
    /// Starts or ends a drain of the broker group. Format 2.
    Drain {
        since_ms: Option<i64>,
    },
    /// Format 2.
    Cohort {
        group: String,
        event: cohort::Event,
    },
    /// A lock that holds within one cohort. Format 2.
    CohortLock {
        group: String,
        queue: QueueId,
        cohort: cohort::CohortId,
        holder: Option<String>,
    },
    /// All filters with which a group pops a topic. Format 2.
    PopFilters {
        group: String,
        topic: u32,
        selectors: Vec<LoggedSelector>,
        is_mixed: bool,
    },
}

#[derive(Default)]
pub(crate) struct State {
    pub users: Users,
    pub topics: Topics,
    pub groups: Groups,
    pub offsets: Offsets,
    pub cohorts: CohortTable,
    pub shares: Shares,
    pub locks: Locks,
    pub transactions: Transactions,
    pub windows: Windows,
    pub leaps: Leaps,
    pub redrives: Redrives,
    pub damaged_timers: DamagedTimers,
    /// Since when the broker group has been drained.
    pub drained_since_ms: Option<i64>,
}

impl State {
    /// Decides nothing and reads no clock, so that a replay comes to the same state.
    pub fn apply(&mut self, change: Change) -> Result<(), String> {
        match change {
            Change::Topic { id, config } => {
                let topic = self.topics.put(id, parse(&config)?);
                if topic.dedup.is_none() {
                    self.windows.drop_topic(id);
                }
                for group in self.cohorts.put_topic(topic.name()) {
                    self.offsets.set(&group, topic.queues().map(|queue| (queue, 0)).collect(), true);
                }
            }
            Change::TopicDeleted { id } => {
                if let Some(topic) = self.topics.by_id(id) {
                    self.cohorts.drop_topic(topic);
                }
                self.topics.remove(id);
                self.groups.drop_topic(id);
                self.offsets.drop_topic(id);
                self.shares.drop_topic(id);
                self.locks.drop_topic(id);
                self.transactions.drop_topic(id);
                self.windows.drop_topic(id);
            }
            Change::User(user) => self.users.put(*user),
            Change::UserDeleted { name } => self.users.remove(&name),
            Change::Group { config } => self.groups.put(parse(&config)?),
            Change::GroupDeleted { group, with_offsets } => {
                self.groups.remove(&group);
                self.shares.drop_group(&group);
                self.redrives.set(group.clone(), None);
                if with_offsets {
                    self.offsets.drop_group(&group);
                    self.cohorts.drop_group(&group);
                }
            }
            Change::Offsets { group, offsets } => self.offsets.set(&group, offsets, false),
            Change::Reset { group, offsets } => {
                for (queue, _) in &offsets {
                    self.shares.clear(&group, *queue);
                    self.cohorts.reset(&group, *queue);
                }
                self.offsets.set(&group, offsets, true);
            }
            Change::ResetFollowed { group, queue } => self.offsets.end_reset(&group, queue),
            Change::Lock { group, queue, holder } => self.locks.set(group, queue, None, holder),
            Change::CohortLock { group, queue, cohort, holder } => self.locks.set(group, queue, Some(cohort), holder),
            Change::Cohort { group, event } => self.cohorts.apply(&group, event, true),
            Change::PopFilters { group, topic, selectors, is_mixed } => {
                let selectors = selectors.into_iter().map(|logged| logged.0).collect();
                self.shares.entry(&group, topic).filters.set(selectors, is_mixed, true);
            }
            Change::Undecided { position, half } => self.transactions.put(position, half),
            Change::Decided { position } => self.transactions.remove(position),
            Change::Seen { topic, seen } => {
                let rule = self.topics.by_id(topic).and_then(|topic| topic.dedup.as_ref());
                rule.inspect(|rule| self.windows.add(topic, rule, seen));
            }
            Change::Popped { group, topic, event } => {
                let mut offsets = self.shares.apply(&group, topic, event);
                // Members that pull the topic hold the group's offset back too.
                if let Some(cohorts) = self.cohorts.get(&group) {
                    for (queue, offset) in &mut offsets {
                        *offset = cohorts.lowest_offset(*queue).map_or(*offset, |pulled| pulled.min(*offset));
                    }
                }
                offsets.retain(|(queue, offset)| self.offsets.get(&group, *queue) < Some(*offset));
                self.offsets.set(&group, offsets, false);
            }
            Change::Popping { group, topic, on: true } => self.shares.popping.insert(topic, &group),
            Change::Popping { group, topic, on: false } => self.shares.popping.remove(topic, &group),
            Change::Leap(leap) => self.leap(leap),
            Change::Redrive { group, redrive } => self.redrives.set(group, redrive),
            Change::DamagedTimer { position, timer } => self.damaged_timers.set(position, timer),
            Change::Drain { since_ms } => self.drained_since_ms = since_ms,
            Change::Unseen { topic, key } => self.windows.remove(topic, key),
        }
        Ok(())
    }
}

/// The log holds plain JSON, so it needs none of the leniency that requests get.
fn parse<T: DeserializeOwned>(config: &[u8]) -> Result<T, String> {
    serde_json::from_slice(config).map_err(|error| error.to_string())
}

impl Change {
    pub fn encode(&self, out: Vec<u8>) -> Vec<u8> {
        // Appending to a vector cannot fail.
        postcard::to_extend(self, out).unwrap_or_default()
    }
}

impl ogive_store::State for State {
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        *self = Self::default();
        self.replay(snapshot)
    }

    fn replay(&mut self, mut payload: &[u8]) -> Result<(), String> {
        while !payload.is_empty() {
            let change;
            (change, payload) = postcard::take_from_bytes(payload).map_err(|error| {
                format!("a record is not understood, perhaps because a newer Ogive wrote it: {error}")
            })?;
            self.apply(change)?;
        }
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        let settings =
            self.leaps.changes().chain(self.topics.changes()).chain(self.groups.changes()).chain(self.users.changes());
        // A reset of a group drops the offsets of its cohorts, so those come after it.
        let offsets = self.offsets.changes().chain(self.cohorts.changes());
        let progress = offsets.chain(self.shares.changes()).chain(self.locks.changes());
        let messages = self.transactions.changes().chain(self.windows.changes()).chain(self.redrives.changes());
        let damaged = self.damaged_timers.iter();
        let messages =
            messages.chain(damaged.map(|(position, timer)| Change::DamagedTimer { position, timer: Some(timer) }));
        let drain = self.drained_since_ms.map(|since_ms| Change::Drain { since_ms: Some(since_ms) });
        settings.chain(drain).chain(progress).chain(messages).fold(Vec::new(), |out, change| change.encode(out))
    }
}
