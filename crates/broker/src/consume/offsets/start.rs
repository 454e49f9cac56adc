//! Where a group starts in a queue in which it has no offset.

use std::sync::Arc;

use ogive_model::{Offset, QueueId, Result, name};
use ogive_node::collections::{HashMap, HashSet};
use ogive_node::members::{Roster, RosterId};
use ogive_node::{Connection, ConsumeMode, Consumer, StartFrom};
use ogive_store::Wait;
use parking_lot::Mutex;

use super::Offsets;
use crate::consume::commits::Commits;
use crate::consume::commits::role::{ConsumerRole, GroupQueue};
use crate::consume::scan::delivery::is_young;
use crate::engine::Engine;
use crate::state::Topic;

/// For each group, the queues in which its members were left to choose their own start. That lasts while it has
/// members.
#[derive(Default)]
pub(super) struct FreeStarts(Mutex<HashMap<String, (RosterId, HashSet<QueueId>)>>);

impl FreeStarts {
    fn contains(&self, group: &str, roster: &Roster, queue: QueueId) -> bool {
        self.0.lock().get(group).is_some_and(|(id, queues)| *id == roster.id() && queues.contains(&queue))
    }

    fn add(&self, group: &str, roster: &Roster, topic: &Topic) {
        self.forget_unless_of(group, Some(roster));
        let mut groups = self.0.lock();
        let (_, queues) = groups.entry(group.into()).or_insert_with(|| (roster.id(), HashSet::default()));
        queues.extend(topic.queues());
    }

    /// Forgets what was noted for earlier members of a group than those of its present `roster`.
    pub fn forget_unless_of(&self, group: &str, roster: Option<&Roster>) {
        let mut groups = self.0.lock();
        if groups.get(group).is_some_and(|(id, _)| Some(*id) != roster.map(Roster::id)) {
            groups.remove(group);
        }
    }
}

/// What is known of a group's start without reading the disk.
enum Start {
    Known(Option<Offset>),
    /// The group is new to the topic, and its consumer starts as `wants`.
    New {
        topic: Arc<Topic>,
        wants: Wants,
    },
}

#[derive(Clone, Copy)]
struct Wants {
    /// The shard settles that start for all queues at once. Any other is left to the consumer.
    starts_at_end: bool,
    /// A young queue is read from its beginning, whatever the consumer has said.
    replays_young: bool,
}

impl Offsets {
    /// The group's offset, or else where it should start. Nothing leaves the choice to the consumer, which then asks
    /// for the queue's end, its beginning or a time.
    ///
    /// A group that already reads the topic starts at the beginning: the queue was added, and all of it is new. For
    /// that not to replay an old queue to a second member, the group's start is settled for all queues at once.
    pub async fn start(&self, connection: &Connection, group: &str, topic: &str, queue: u32) -> Result<Option<Offset>> {
        let (topic, wants) = match self.known_start(connection, group, topic, queue) {
            Start::Known(offset) => return Ok(offset),
            Start::New { topic, wants } => (topic, wants),
        };
        let commits = self.commits.clone();
        let group = group.to_owned();
        let settle = move |engine: &Arc<Engine>| {
            let queue = topic.queue(queue);
            let is_replayed = if wants.starts_at_end && !topic.name().starts_with(name::RETRY_PREFIX) {
                start_at_end(engine, &commits, &group, &topic, wants)?;
                // An empty queue is young too: told to find the end by itself, the consumer could miss its first
                // message.
                wants.replays_young && commits.group_offset(&engine.state(), &group, queue) == Some(Offset::ZERO)
            } else {
                wants.replays_young && is_young(engine, queue, Wait::Yes)?
            };
            Ok(is_replayed.then_some(Offset::ZERO))
        };
        self.engine.on_disk(connection, settle).await
    }

    fn known_start(&self, connection: &Connection, group: &str, topic: &str, queue: u32) -> Start {
        let state = self.engine.state();
        let Some(topic) = state.topics.get(topic) else { return Start::Known(None) };
        let queue = topic.queue(queue);
        let role = ConsumerRole::of_connection(&self.engine, &state, GroupQueue { group, topic, queue }, connection);
        if let Some(offset) = self.commits.offset_for(&state, group, role, queue) {
            return Start::Known(Some(offset));
        }

        let rosters = self.engine.members().read();
        let roster = rosters.group(group);
        let is_free = roster.is_some_and(|roster| self.free_starts.contains(group, roster, queue));
        if !is_free && self.commits.reads_topic(&state, group, topic.id) {
            return Start::Known(Some(self.engine.store().bounds(queue).start));
        }

        let speaker = roster.and_then(|roster| roster.member(connection.id()).or(roster.senior()));
        let wants = self.wants(speaker.and_then(|speaker| speaker.consumer.as_deref()));
        if let Some(roster) = roster
            && !wants.starts_at_end
            && !is_free
        {
            self.free_starts.add(group, roster, topic);
        }
        Start::New { topic: topic.clone(), wants }
    }

    fn wants(&self, consumer: Option<&Consumer>) -> Wants {
        let start = consumer.map_or(StartFrom::Unspecified, |consumer| consumer.start);
        Wants {
            starts_at_end: start == StartFrom::Last && consumer.is_some_and(|own| own.mode == ConsumeMode::Push),
            replays_young: self.engine.settings().replay_young_topics && start != StartFrom::Timestamp,
        }
    }
}

/// Gives a group an offset in each queue of a topic in which it has none. Blocks.
fn start_at_end(engine: &Engine, commits: &Commits, group: &str, topic: &Topic, wants: Wants) -> Result<()> {
    let mut starts = Vec::new();
    for queue in topic.queues() {
        let is_replayed = wants.replays_young && is_young(engine, queue, Wait::Yes)?;
        starts.push((queue, if is_replayed { Offset::ZERO } else { engine.store().bounds(queue).end }));
    }
    let state = engine.state();
    for (queue, offset) in starts {
        commits.note_start(&state, group, queue, offset);
    }
    Ok(())
}
