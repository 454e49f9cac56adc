//! Carrying the messages of queues.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::Result;
use ogive_model::message::Message;
use ogive_model::{Offset, Position, QueueId, name};
use ogive_node::{Clock, SystemClock};

use super::Carrier;
use crate::apache::names::is_apaches_topic;
use crate::apache::{ApacheStore, Queue};
use crate::report::Progress;

impl Carrier {
    /// Takes the messages of all queues in the order of the log, so that it is read once from front to back.
    pub fn carry_messages(&mut self, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        let ApacheStore { log, queues, omissions, damage, .. } = &mut self.apache;
        let mut cursors = BinaryHeap::new();
        let mut left_out = BTreeMap::<String, u64>::new();
        let mut done = 0;
        for queue in queues.values_mut().filter(|queue| !is_apaches_topic(&queue.topic)) {
            let count = queue.bounds.end - queue.bounds.start;
            let Some(id) = self.shard.queue(&queue.topic, queue.number) else {
                *left_out.entry(queue.topic.clone()).or_default() += count;
                continue;
            };
            self.report.messages += count;
            if queue.topic.starts_with(name::DEAD_LETTER_PREFIX) {
                self.report.dead_letters += count;
            }
            let next = self.shard.begin(id, queue.bounds.start)?;
            done += next.beyond(queue.bounds.start);
            cursors.extend(Cursor::at(queue, id, next)?);
        }
        for (topic, count) in left_out.iter().filter(|(_, count)| **count > 0) {
            omissions.push(format!("{count} messages of {topic}, which is no topic"));
        }

        let now_ms = SystemClock::default().wall_ms();
        while let Some(Cursor { queue, id, offset, .. }) = cursors.pop() {
            match queue.read(log, offset)? {
                Ok(message) => {
                    let store_host = self.store_host.unwrap_or(message.store_host);
                    // A clock that once ran ahead must not set the store time, which never falls again.
                    let time_ms = message.stamp.stored_ms.min(now_ms);
                    self.shard.enqueue(id, &Message { store_host, ..message }, time_ms)?;
                }
                Err(cause) => {
                    damage.note(cause)?;
                    self.shard.lose(id)?;
                }
            }
            cursors.extend(Cursor::at(queue, id, offset + 1)?);
            done += 1;
            progress(Progress { done, total: self.report.messages });
        }
        self.shard.seal()?;
        Ok(())
    }
}

/// The next message to carry of one queue. The greatest is the one that comes first in Apache's log.
struct Cursor<'a> {
    queue: &'a mut Queue,
    id: QueueId,
    offset: Offset,
    position: Position,
}

impl<'a> Cursor<'a> {
    /// Gives nothing at the queue's end.
    fn at(queue: &'a mut Queue, id: QueueId, offset: Offset) -> Result<Option<Self>> {
        if offset >= queue.bounds.end {
            return Ok(None);
        }
        let position = queue.entry(offset)?.position;
        Ok(Some(Self { queue, id, offset, position }))
    }
}

impl Ord for Cursor<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.position, other.id).cmp(&(self.position, self.id))
    }
}

impl PartialOrd for Cursor<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor<'_> {}
