//! Cancelling the timers of deleted topics, so that they neither count nor keep their segments.
//!
//! An index does not say which topic a timer is for, so each node finds that out from the records. The result is kept
//! in memory until the segment is thinned or deleted, which waits for the deletion to be committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use ogive_model::TopicId;

use crate::disk::Wait;
use crate::error::Error;
use crate::format::record::Entry;
use crate::index::{SealedSegment, SharedIndex};
use crate::log::Reader;

/// Cancels the timers of deleted topics.
pub struct TimerCanceller {
    index: Arc<SharedIndex>,
    reader: Arc<Reader>,
}

impl TimerCanceller {
    pub(crate) fn new(index: Arc<SharedIndex>, reader: Arc<Reader>) -> Self {
        Self { index, reader }
    }

    /// Cancels those in the segments that are not sealed. The log must not be cut back meanwhile.
    pub fn cancel_unsealed(&self, is_deleted: impl Fn(TopicId) -> bool) {
        let mut deleted = self.index.read().timers().unsealed_topics().clone();
        deleted.retain(|topic| is_deleted(*topic));
        if !deleted.is_empty() {
            self.index.write().timers_mut().retain_unsealed(|_, topic| !deleted.contains(&topic));
        }
    }

    /// Cancels those in one sealed segment after another, while it `has_time`. `deletions` counts the topics that were
    /// ever deleted, and a segment is looked at once for each count. One thread at a time may call it. Waits for the
    /// disk.
    pub fn cancel_sealed(
        &self,
        deletions: u64,
        is_deleted: impl Fn(TopicId) -> bool,
        has_time: impl Fn() -> bool,
    ) -> Result<(), Error> {
        let mut result = Ok(());
        for segment in self.index.sealed().iter() {
            let timers = segment.timers();
            if timers.left() == 0 || timers.cancellations().deletions_seen == deletions {
                continue;
            }
            match self.cancel_in(segment, &is_deleted) {
                Ok(()) | Err(Error::Expired) => timers.cancellations().deletions_seen = deletions,
                // One that cannot be read must not keep the others' timers.
                Err(error) => result = Err(error),
            }
            if !has_time() {
                break;
            }
        }
        result
    }

    fn cancel_in(&self, segment: &SealedSegment, is_deleted: impl Fn(TopicId) -> bool) -> Result<(), Error> {
        let known_topics = segment.timers().cancellations().other_topics();
        if known_topics.is_some_and(|topics| !topics.into_iter().any(&is_deleted)) {
            return Ok(());
        }

        let mut cancelled = Vec::new();
        let mut other_topics = BTreeSet::new();
        for (topic, slots) in self.slots_by_topic(segment)? {
            if is_deleted(topic) {
                cancelled.extend(slots);
            } else {
                other_topics.insert(topic);
            }
        }
        cancelled.sort_unstable();
        segment.timers().cancellations().replace(cancelled, other_topics);

        // This has the segment measured again.
        self.index.write().timers_mut().count_settlement();
        Ok(())
    }

    /// The slots of a segment's timers, from the first that may be pending. A damaged one is left out, and so stays.
    fn slots_by_topic(&self, segment: &SealedSegment) -> Result<BTreeMap<TopicId, Vec<u32>>, Error> {
        let first_slot = segment.timers().first_pending();
        let timers = self.index.read_file(segment, Wait::Yes, |_, reader| reader.timers(first_slot, u32::MAX))?;
        let mut rows: Vec<(Entry, u32)> = timers.iter().map(|timer| timer.entry()).zip(first_slot..).collect();
        rows.sort_unstable_by_key(|(entry, _)| entry.position);
        let (entries, slots): (Vec<Entry>, Vec<u32>) = rows.into_iter().unzip();

        // The topic of each entry that has been read, or nothing for a damaged one.
        let mut topics = Vec::with_capacity(entries.len());
        while topics.len() < entries.len() {
            let (_, unread) = entries.split_at(topics.len());
            let read = self.reader.read(unread, Wait::Yes, |record| {
                topics.push(Some(record.queue().topic));
                ControlFlow::Continue(())
            });
            match read {
                Err(Error::Damaged { .. }) => topics.push(None),
                read => read?,
            }
        }

        let mut by_topic = BTreeMap::<TopicId, Vec<u32>>::new();
        for (topic, slot) in topics.into_iter().zip(slots) {
            if let Some(topic) = topic {
                by_topic.entry(topic).or_default().push(slot);
            }
        }
        Ok(by_topic)
    }
}
