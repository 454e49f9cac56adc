//! The state that a check of a stopped store arrives at, and making it agree with what is left of a damaged log.

use std::collections::{BTreeMap, BTreeSet};

use ogive_model::message::Message;
use ogive_model::{Malformed, Offset, QueueId, TopicId, TopicSettings};
use ogive_store::{Findings, Record};

use crate::state::leases::{PopEvent, QueueOffset, Run};
use crate::state::offsets::OffsetTable;
use crate::state::{Change, State};

/// A topic that has messages and no settings.
struct Stray {
    name: String,
    queues: u32,
}

/// The changes that one kind of damage calls for, and what they give up, for people to read.
#[derive(Default)]
struct Repairs {
    changes: Vec<Change>,
    given_up: Vec<String>,
}

/// A shard's state outside a shard.
#[derive(Default)]
pub struct Salvage {
    state: State,
    strays: BTreeMap<TopicId, Stray>,
    offsets_at_checkpoint: OffsetTable,
}

impl ogive_store::State for Salvage {
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Malformed> {
        let mut at_checkpoint = State::default();
        at_checkpoint.restore(snapshot)?;
        self.offsets_at_checkpoint = at_checkpoint.offsets;
        self.state.restore(snapshot)
    }

    fn replay(&mut self, payload: &[u8]) -> Result<(), Malformed> {
        self.state.replay(payload)
    }

    fn snapshot(&self) -> Vec<u8> {
        self.state.snapshot()
    }
}

impl Salvage {
    /// Takes note of a sound message.
    pub fn see(&mut self, record: &Record<'_>) {
        let queue = record.queue();
        if self.state.topics.by_id(queue.topic).is_none()
            && let Ok(message) = Message::decode(&mut record.payload())
        {
            let stray =
                self.strays.entry(queue.topic).or_insert_with(|| Stray { name: message.topic.into(), queues: 0 });
            stray.queues = stray.queues.max(queue.queue.saturating_add(1));
        }
    }

    /// A topic's name.
    pub fn topic(&self, id: TopicId) -> Option<&str> {
        self.state.topics.by_id(id).map(|topic| topic.name())
    }

    /// Makes the changes that the damage calls for, and says what they give up.
    pub fn reconcile(&mut self, findings: &Findings) -> Result<Vec<String>, Malformed> {
        let mut given_up = self.adopt_strays(findings)?;
        for plan in [Self::lost_transactions, Self::lost_timers, Self::lost_leases, Self::offsets_beyond_ends] {
            let repairs = plan(self, findings);
            given_up.extend(repairs.given_up);
            for change in repairs.changes {
                self.state.apply(change)?;
            }
        }
        Ok(given_up)
    }

    /// A record of changes, for people to read. It ends at the first that is not understood.
    pub fn describe(mut payload: &[u8]) -> String {
        let mut texts = Vec::new();
        while let Ok(change) = Change::decode(&mut payload) {
            texts.push(match change {
                Change::Topic { id, settings } => format!("Topic {id} {}", String::from_utf8_lossy(&settings)),
                Change::Group { settings } => format!("Group {}", String::from_utf8_lossy(&settings)),
                change => format!("{change:?}"),
            });
        }
        texts.join("; ")
    }

    fn adopt_strays(&mut self, findings: &Findings) -> Result<Vec<String>, Malformed> {
        let queued: BTreeSet<TopicId> = findings.queues.keys().map(|queue| queue.topic).collect();
        let mut given_up = Vec::new();
        // Of two with one name, the later one counts.
        for (id, Stray { name, queues }) in std::mem::take(&mut self.strays).into_iter().rev() {
            if self.state.topics.by_id(id).is_some() {
                continue;
            }
            if queued.contains(&id) && self.state.topics.get(&name).is_none() {
                self.state.apply(Change::topic(id, &TopicSettings::new(&name, queues)))?;
                given_up.push(format!("the settings of topic {name}, which is made again with {queues} queues"));
            } else {
                // Its number must not be used again.
                self.state.apply(Change::TopicDeleted { id })?;
            }
        }
        Ok(given_up)
    }

    fn lost_transactions(&self, findings: &Findings) -> Repairs {
        let mut repairs = Repairs::default();
        for (position, half) in self.state.transactions.iter().filter(|(position, _)| findings.is_lost(*position)) {
            let group = &half.producer_group;
            repairs.given_up.push(format!("the undecided transaction of group {group} at position {position}"));
            repairs.changes.push(Change::Decided { position });
        }
        repairs
    }

    fn lost_timers(&self, findings: &Findings) -> Repairs {
        let mut repairs = Repairs::default();
        for (position, _) in self.state.damaged_timers.iter().filter(|(position, _)| findings.is_lost(*position)) {
            repairs.given_up.push(format!("the delayed message at position {position}, which is overdue"));
            repairs.changes.push(Change::DamagedTimer { position, timer: None });
        }
        repairs
    }

    fn lost_leases(&self, findings: &Findings) -> Repairs {
        let mut repairs = Repairs::default();
        for (group, queue, leases) in self.state.leases.all_queues() {
            if findings.lacks_changes {
                // If the record that admitted some messages is lost, later ones would take the group past them.
                let start = findings.queues.get(&queue).map_or(Offset::ZERO, |bounds| bounds.start);
                let offset = self.offsets_at_checkpoint.get(group, queue).map_or(start, |offset| offset.max(start));
                let place = self.describe_queue(group, queue);
                repairs.given_up.push(format!("the leases of {place}, which goes back to offset {offset}"));
                repairs.changes.push(Change::Reset { group: group.clone(), offsets: vec![(queue, offset)] });
            } else {
                let is_lost =
                    |offset: &Offset| findings.lost.iter().any(|(of, lost)| *of == queue && lost.contains(offset));
                let lost = leases.offsets_from(Offset::ZERO).filter(is_lost);
                let event = PopEvent::Settled {
                    runs: Run::join(lost.map(|offset| QueueOffset { queue: queue.queue, offset })),
                };
                repairs.changes.push(Change::Popped { group: group.clone(), topic: queue.topic, event });
            }
        }
        repairs
    }

    /// New messages will get the offsets of those that were lost at a queue's end.
    fn offsets_beyond_ends(&self, findings: &Findings) -> Repairs {
        let mut repairs = Repairs::default();
        if !findings.lacks_changes {
            return repairs;
        }
        for (group, offsets) in self.state.offsets.iter() {
            for (&queue, &offset) in offsets {
                let end = findings.queues.get(&queue).map_or(Offset::ZERO, |bounds| bounds.end);
                if offset > end {
                    let place = self.describe_queue(group, queue);
                    repairs.given_up.push(format!("offset {offset} of {place}, which now ends at {end}"));
                    repairs.changes.push(Change::Offsets { group: group.clone(), offsets: vec![(queue, end)] });
                }
            }
        }
        repairs
    }

    fn describe_queue(&self, group: &str, queue: QueueId) -> String {
        format!("group {group} in queue {} of {}", queue.queue, self.topic(queue.topic).unwrap_or("a lost topic"))
    }
}
