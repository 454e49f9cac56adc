//! The state that a check of a stopped store arrives at, and making it agree with what is left of a damaged log.

use std::collections::BTreeMap;

use ogive_protocol::body::TopicConfig;
use ogive_protocol::json;
use ogive_protocol::message::Message;
use ogive_store::{Findings, Record};

use crate::state::{Change, State};

/// A broker's state outside a broker.
#[derive(Default)]
pub struct Salvage {
    state: State,
    /// The name and the number of queues of each topic that has messages and no settings.
    strays: BTreeMap<u32, (String, u32)>,
}

impl ogive_store::State for Salvage {
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        self.state.restore(snapshot)
    }

    fn replay(&mut self, payload: &[u8]) -> Result<(), String> {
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
            let (_, queues) = self.strays.entry(queue.topic).or_insert_with(|| (message.topic.into(), 0));
            *queues = queue.queue.saturating_add(1).max(*queues);
        }
    }

    /// A topic's name.
    pub fn topic(&self, id: u32) -> Option<&str> {
        self.state.topics.by_id(id).map(|topic| topic.name())
    }

    /// Makes the changes that the damage calls for, and says what they are.
    pub fn reconcile(&mut self, findings: &Findings) -> Result<Vec<String>, String> {
        let (state, mut said) = (&mut self.state, Vec::new());
        let queued: std::collections::BTreeSet<u32> = findings.queues.keys().map(|queue| queue.topic).collect();
        // Of two with one name, the later one counts.
        for (id, (name, queues)) in std::mem::take(&mut self.strays).into_iter().rev() {
            if state.topics.by_id(id).is_some() {
                continue;
            } else if queued.contains(&id) && state.topics.get(&name).is_none() {
                state.apply(Change::Topic { id, config: json::to_vec(&TopicConfig::new(&name, queues)) })?;
                said.push(format!("the settings of topic {name}, which is made again with {queues} queues"));
            } else {
                // Its number must not be used again.
                state.apply(Change::TopicDeleted { id })?;
            }
        }
        let mut changes = Vec::new();
        for (position, half) in state.transactions.iter().filter(|(position, _)| findings.is_lost(*position)) {
            said.push(format!("the undecided transaction of group {} at position {position}", half.group));
            changes.push(Change::Decided { position });
        }
        // New messages will get the offsets of those that were lost at a queue's end.
        for change in state.offsets.changes() {
            let (Change::Offsets { group, offsets } | Change::Reset { group, offsets }) = change else { continue };
            for (queue, offset) in offsets {
                let end = findings.queues.get(&queue).map_or(0, |bounds| bounds.end);
                if let Some(topic) = state.topics.by_id(queue.topic).filter(|_| offset > end) {
                    let (number, topic) = (queue.queue, topic.name());
                    said.push(format!(
                        "offset {offset} of group {group} in queue {number} of {topic}, which ends at {end}"
                    ));
                    changes.push(Change::Offsets { group: group.clone(), offsets: vec![(queue, end)] });
                }
            }
        }
        changes.into_iter().try_for_each(|change| state.apply(change)).map(|()| said)
    }

    /// A record of changes, for people to read.
    pub fn describe(mut payload: &[u8]) -> String {
        let changes = std::iter::from_fn(|| {
            let change;
            (change, payload) = postcard::take_from_bytes(payload).ok()?;
            Some(match change {
                Change::Topic { id, config } => format!("Topic {id} {}", String::from_utf8_lossy(&config)),
                Change::Group { config } => format!("Group {}", String::from_utf8_lossy(&config)),
                change => format!("{change:?}"),
            })
        });
        changes.collect::<Vec<_>>().join("; ")
    }
}
