//! Writing a stopped shard's folder directly, with offsets and times that were decided elsewhere.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use ogive_model::message::{Message, property};
use ogive_model::{ErrorKind, GroupSettings, Offset, QueueId, Result, TopicId, TopicSettings, ensure, name};
use ogive_node::Settings;
use ogive_store::{
    Batch, Disk, Options, OsDisk, Placement, Record, State as _, Store, UNFINISHED, Wait, Writer, key_hash,
};

use crate::definitions::groups::check_retry_queues;
use crate::definitions::topic_changes::check_queue_count;
use crate::produce::draft::{OwnedDraft, stamp};
use crate::state::topic_rules::check_attribute;
use crate::state::transactions::{HalfMessage, MAX_UNDECIDED};
use crate::state::{Change, State};

const FRAME_BYTES: usize = 512 << 10;
/// About what a record takes beside its payload.
const RECORD_BYTES: usize = 64;
/// The time of a record that has none of its own, and so goes into whichever frame is being filled.
const ANY_TIME_MS: i64 = 0;

/// Refuses a folder that an import or a restore has not finished.
pub(crate) fn check_finished(disk: &dyn Disk, options: &Options) -> Result<()> {
    let is_finished = disk.open(&options.folder.join(UNFINISHED)).is_err();
    let folder = options.folder.display();
    ensure!(is_finished, Failed, "{folder}: an import or a restore into this folder was interrupted: run it again");
    Ok(())
}

/// The frame that is being filled.
struct OpenFrame {
    bytes: usize,
    time_ms: i64,
}

/// A shard's folder, open for writing with no task at work: nothing fires and nothing expires.
pub struct Seed {
    store: Arc<Store>,
    writer: Writer,
    state: State,
    settings: Settings,
    frame: Option<OpenFrame>,
}

impl Seed {
    /// Opens or creates a folder.
    pub fn open(options: &Options) -> Result<Self> {
        Self::open_on(Arc::new(OsDisk), options)
    }

    /// The same, on any disk.
    pub fn open_on(disk: Arc<dyn Disk>, options: &Options) -> Result<Self> {
        let mut state = State::default();
        let (store, writer) = Store::open(disk, options, &mut state)?;
        store.commit(store.flushed());
        Ok(Self { store, writer, state, settings: Settings::default(), frame: None })
    }

    /// Its store, which shows readers what was there at the last [`Seed::seal`].
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Its log, for what has to come before all else.
    pub fn log(&mut self) -> (&Store, &mut Writer) {
        (&self.store, &mut self.writer)
    }

    /// Creates a topic without the attributes that a topic cannot have, and says why of each.
    pub fn put_topic(&mut self, mut settings: TopicSettings) -> Result<Vec<String>> {
        name::check_topic(&settings.name)?;
        check_queue_count(&settings)?;
        let mut refused = Vec::new();
        for (name, value) in std::mem::take(&mut settings.attributes) {
            if let Err(cause) = check_attribute(&name, &value) {
                refused.push(format!("{name}={value}: {cause}"));
            } else {
                settings.attributes.insert(name, value);
            }
        }
        if self.state.topics.get(&settings.name).is_none() {
            self.change(Change::topic(self.state.topics.next_id()?, &settings))?;
        }
        Ok(refused)
    }

    /// Creates a group, unless it exists.
    pub fn put_group(&mut self, settings: &GroupSettings) -> Result<()> {
        name::check_group(&settings.name)?;
        check_retry_queues(settings)?;
        if self.state.groups.get(&settings.name).is_some() {
            return Ok(());
        }
        self.state.groups.check_room_for(&settings.name)?;
        self.change(Change::group(settings))
    }

    /// A queue of a topic that exists.
    pub fn queue(&self, topic: &str, queue: u32) -> Option<QueueId> {
        Some(self.state.topics.get(topic)?.queue(queue))
    }

    /// Has a queue that was never used go on from `start`, and returns the queue's next offset.
    pub fn begin(&mut self, queue: QueueId, start: Offset) -> Result<Offset> {
        let mut batch = self.batch(0, ANY_TIME_MS)?;
        batch.begin_queue_at(queue, start);
        Ok(batch.bounds(queue).end)
    }

    /// Appends a message, which keeps its store time. It expires as if it had been stored at `time_ms`.
    pub fn enqueue(&mut self, queue: QueueId, message: &Message<'_>, time_ms: i64) -> Result<()> {
        let owned = OwnedDraft::new(message, &self.settings)?;
        let draft = owned.get();
        self.batch(owned.size(), time_ms)?.enqueue(draft.label(queue), draft.bytes, |placement, bytes| {
            stamp(queue.queue)(Placement { time_ms: message.stamp.stored_ms, ..placement }, bytes);
        });
        Ok(())
    }

    /// Leaves a queue's next offset without a message.
    pub fn lose(&mut self, queue: QueueId) -> Result<()> {
        self.batch(0, ANY_TIME_MS)?.enqueue_lost(queue);
        Ok(())
    }

    /// Keeps a message until it is due.
    pub fn schedule(&mut self, queue: QueueId, message: &Message<'_>, due_ms: i64) -> Result<()> {
        let owned = OwnedDraft::new(message, &self.settings)?;
        let draft = owned.get();
        self.batch(owned.size(), ANY_TIME_MS)?.schedule(draft.label(queue), due_ms, draft.bytes, stamp(queue.queue));
        Ok(())
    }

    /// Keeps a half message, about which the producers of `group` are asked as soon as the shard runs.
    pub fn prepare(&mut self, queue: QueueId, message: &Message<'_>, group: &str) -> Result<()> {
        ensure!(self.transactions() < MAX_UNDECIDED, Busy, "over {MAX_UNDECIDED} transactions are undecided");
        let owned = OwnedDraft::new(message, &self.settings)?;
        let draft = owned.get();
        let mut batch = self.batch(owned.size(), ANY_TIME_MS)?;
        let position = batch.hold(draft.label(queue), draft.bytes, stamp(queue.queue)).position;

        let half = HalfMessage { topic: queue.topic, producer_group: group.into(), checks: 0, next_check_ms: 0 };
        let change = Change::Undecided { position, half };
        batch.log_change(&change.encode(Vec::new()));
        drop(batch);
        self.apply(change)
    }

    /// How many transactions are undecided.
    pub fn transactions(&self) -> usize {
        self.state.transactions.len()
    }

    /// Sets a group's offsets.
    pub fn set_offsets(&mut self, group: &str, offsets: Vec<(QueueId, Offset)>) -> Result<()> {
        name::check_group(group)?;
        self.change(Change::Offsets { group: group.into(), offsets })
    }

    /// A group's offset.
    pub fn offset(&self, group: &str, queue: QueueId) -> Option<Offset> {
        self.state.offsets.get(group, queue)
    }

    /// Whether a queue of the topic has got a copy of this delayed or half message since `since_ms`.
    pub fn has_delivered(&self, topic: TopicId, message: &Message<'_>, since_ms: i64) -> Result<bool> {
        let Some(unique_id) = message.property(property::UNIQUE_ID) else { return Ok(false) };
        let is_delivery = |record: Record<'_>| {
            let is_queued = record.offset().is_some() && record.queue().topic == topic;
            let copy = Message::decode(&mut record.payload());
            is_queued && copy.is_ok_and(|copy| is_copy_of(&copy, message) && copy.stamp.stored_ms >= since_ms)
        };
        let mut is_found = false;
        self.store.find(topic, key_hash(unique_id), &(since_ms..=i64::MAX), |position| {
            is_found = self.store.read_one(self.store.entry_at(position, Wait::Yes)?, Wait::Yes, is_delivery)?;
            Ok(if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(is_found)
    }

    /// The offsets of a queue that have no message.
    pub fn lost(&self, queue: QueueId) -> Result<Vec<Range<Offset>>> {
        let mut lost: Vec<Range<Offset>> = Vec::new();
        let mut offset = self.store.bounds(queue).start;
        loop {
            let entries = self.store.entries(queue, offset, 1 << 16, Wait::Yes)?;
            if entries.is_empty() {
                return Ok(lost);
            }
            for entry in entries {
                if entry.is_lost() {
                    match lost.last_mut() {
                        Some(run) if run.end == offset => run.end += 1,
                        _ => lost.push(offset..offset + 1),
                    }
                }
                offset += 1;
            }
        }
    }

    /// Puts all that was written on the disk and in index files.
    pub fn seal(&mut self) -> Result<()> {
        self.frame = None;
        self.writer.close_segment(|| self.state.snapshot())?;
        self.flush_and_seal()
    }

    /// Puts all that was written on the disk.
    pub fn close(mut self) -> Result<()> {
        self.seal()?;
        Ok(self.store.close()?)
    }

    /// A frame has one store time, by which its messages are found and expire, so a later time starts a new one.
    fn batch(&mut self, bytes: usize, time_ms: i64) -> Result<Batch<'_>> {
        self.frame.take_if(|frame| frame.bytes > FRAME_BYTES || time_ms > frame.time_ms);
        if self.frame.is_none() {
            let has_closed_segment = self.writer.prepare(bytes, || self.state.snapshot())?;
            if has_closed_segment {
                self.flush_and_seal()?;
            }
        }
        let batch = self.writer.batch(time_ms);
        let frame = self.frame.get_or_insert(OpenFrame { bytes: 0, time_ms: batch.time_ms() });
        frame.bytes += bytes + RECORD_BYTES;
        Ok(batch)
    }

    fn flush_and_seal(&self) -> Result<()> {
        self.store.commit(self.store.flush()?);
        Ok(self.store.maintain()?)
    }

    fn change(&mut self, change: Change) -> Result<()> {
        let encoded = change.encode(Vec::new());
        self.batch(encoded.len(), ANY_TIME_MS)?.log_change(&encoded);
        self.apply(change)
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        self.state.apply(change).map_err(|cause| ErrorKind::Failed.because(cause))
    }
}

fn is_copy_of(copy: &Message<'_>, message: &Message<'_>) -> bool {
    copy.property(property::UNIQUE_ID) == message.property(property::UNIQUE_ID)
        && copy.born_ms == message.born_ms
        && copy.reconsume_times == message.reconsume_times
        && copy.body == message.body
}
