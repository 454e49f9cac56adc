//! Making the queues agree with the log after a crash, as Apache's broker does when it starts.

use std::collections::btree_map::Entry as Slot;
use std::path::Path;

use anyhow::{Result, ensure};
use ogive_model::Position;
use ogive_model::message::Message;

use super::ApacheStore;
use super::files::{self, u64_at};
use super::names::DELAY_TOPIC;
use super::queue::{Entry, Queue};

/// Far more than a crash leaves, and 240 MB of memory.
const MAX_UNWRITTEN: usize = 10_000_000;
/// Apache notes how far its queues are flushed only roughly, and itself goes back this far.
const CHECKPOINT_MARGIN_MS: i64 = 3000;

impl ApacheStore {
    pub(super) fn recover(&mut self, folder: &Path) -> Result<()> {
        self.drop_unwritten_messages()?;
        // Without a checkpoint, no queue is known to be flushed at all.
        let flushed_ms = u64_at(&files::read(&folder.join("checkpoint"))?, 8).unwrap_or(0) as i64;
        self.add_unwritten_entries(folder, flushed_ms.saturating_sub(CHECKPOINT_MARGIN_MS))
    }

    /// After a power cut a queue can list messages that never reached the disk. They lie after the last sound one.
    fn drop_unwritten_messages(&mut self) -> Result<()> {
        // Only the last two files can have been open, so what is wrong before them is damage.
        let mut sound_end = self.log.bases().into_iter().rev().nth(1).unwrap_or(Position::ZERO);
        let mut ends = Vec::new();
        for queue in self.queues.values_mut() {
            let mut end = queue.bounds.end;
            for offset in queue.bounds.start.until(queue.bounds.end).rev() {
                if queue.read(&mut self.log, offset)?.is_ok() {
                    sound_end = sound_end.max(queue.entry(offset)?.position + 1);
                    break;
                }
                end = offset;
            }
            ends.push(end);
        }

        for (queue, mut end) in self.queues.values_mut().zip(ends) {
            while end < queue.bounds.end && queue.entry(end)?.position < sound_end {
                end += 1;
            }
            if end < queue.bounds.end {
                let Queue { topic, number, bounds, .. } = queue;
                let last = bounds.end.saturating_sub(1);
                self.omissions.push(format!(
                    "offsets {end} to {last} of queue {number} of {topic}, which the crash kept from the commit log"
                ));
                bounds.end = end;
            }
        }
        Ok(())
    }

    /// After a crash the log can hold messages that their queues do not list yet.
    fn add_unwritten_entries(&mut self, folder: &Path, flushed_ms: i64) -> Result<()> {
        let listed_end = self.listed_end()?;
        let mut position = self.last_flushed_file(listed_end, flushed_ms)?;
        let mut added = 0;
        while let Some(place) = self.log.next(position)? {
            let Ok(Message { topic, stamp, .. }) = self.log.read(place.start)? else {
                if position >= listed_end {
                    break;
                }
                position = listed_end;
                continue;
            };
            position = place.end;
            let exists = topic == DELAY_TOPIC || self.config.topics.topic_config_table.contains_key(topic);
            let is_listed = place.start < listed_end && stamp.stored_ms <= flushed_ms;
            if !exists || is_listed {
                continue;
            }

            let queue = match self.queues.entry((topic.to_owned(), stamp.queue)) {
                Slot::Occupied(known) => known.into_mut(),
                Slot::Vacant(unknown) => {
                    let folder = folder.join("consumequeue").join(topic).join(stamp.queue.to_string());
                    unknown.insert(Queue::open(folder, topic, stamp.queue, Position::ZERO)?)
                }
            };
            // A topic that was deleted and made again has used its offsets twice.
            if queue.bounds.end == stamp.offset && queue.last()?.is_none_or(|last| last.position < place.start) {
                queue.push(Entry { position: place.start, size: place.end - place.start, tag: 0 });
                added += 1;
            }
            ensure!(added < MAX_UNWRITTEN, "over {MAX_UNWRITTEN} messages are in no queue: start and stop Apache once");
        }
        Ok(())
    }

    /// The end of the last message that any queue lists.
    fn listed_end(&mut self) -> Result<Position> {
        let mut end = Position::ZERO;
        for queue in self.queues.values_mut() {
            if let Some(last) = queue.last()? {
                end = end.max(last.position + last.size);
            }
        }
        Ok(end)
    }

    /// The start of the last file before which every message is sure to be listed.
    fn last_flushed_file(&mut self, listed_end: Position, flushed_ms: i64) -> Result<Position> {
        let bases = self.log.bases();
        let mut found = bases.first().copied().unwrap_or(Position::ZERO);
        for base in bases.into_iter().take_while(|base| *base <= listed_end) {
            if let Some(first) = self.log.next(base)?
                && self.log.read(first.start)?.is_ok_and(|message| message.stamp.stored_ms <= flushed_ms)
            {
                found = base;
            }
        }
        Ok(found)
    }
}
