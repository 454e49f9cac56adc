//! Writing a stopped broker's folder directly, with offsets and times that were decided elsewhere.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use ogive_protocol::body::{GroupConfig, TopicConfig};
use ogive_protocol::message::Message;
use ogive_protocol::{json, name, property};
use ogive_store::{Batch, Disk, Options, OsDisk, QueueId, State as _, Store, UNFINISHED, Wait, Writer, key_hash};

use crate::draft::{Drafts, stamp};
use crate::group::MAX_GROUPS;
use crate::refusal::ensure;
use crate::state::{Change, State};
use crate::topic::{MAX_QUEUES, MAX_TOPICS, check_attribute, check_queues};
use crate::transaction::{Half, MAX_UNDECIDED};
use crate::{Cause, Result, Settings};

const FRAME_BYTES: usize = 512 << 10;

pub(crate) fn check_finished(disk: &dyn Disk, options: &Options) -> Result<()> {
    let (folder, finished) = (options.folder.display(), disk.open(&options.folder.join(UNFINISHED)).is_err());
    ensure!(finished, Failed, "{folder}: an import or a restore into this folder was interrupted: run it again");
    Ok(())
}

/// A broker's folder, open for writing with no thread at work: nothing fires and nothing expires.
pub struct Seed {
    store: Arc<Store>,
    writer: Writer,
    state: State,
    settings: Settings,
    /// The size and the time of the frame that is being filled.
    frame: Option<(usize, i64)>,
}

impl Seed {
    /// Opens or creates a folder.
    pub fn open(options: &Options) -> Result<Self> {
        let mut state = State::default();
        let (store, writer) = Store::open(Arc::new(OsDisk), options, &mut state)?;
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

    /// A frame has one store time, by which its messages are found and expire, so a later time starts a new one.
    fn batch(&mut self, bytes: usize, time_ms: i64) -> Result<Batch<'_>> {
        self.frame.take_if(|(size, frame_ms)| *size > FRAME_BYTES || time_ms > *frame_ms);
        if self.frame.is_none() && self.writer.prepare(bytes, || self.state.snapshot())? {
            self.settle()?;
        }
        let batch = self.writer.batch(time_ms);
        self.frame.get_or_insert((0, batch.time_ms())).0 += bytes + 64;
        Ok(batch)
    }

    fn settle(&self) -> Result<()> {
        self.store.commit(self.store.flush()?);
        Ok(self.store.maintain()?)
    }

    fn change(&mut self, change: Change) -> Result<()> {
        let encoded = change.encode(Vec::new());
        self.batch(encoded.len(), 0)?.log(&encoded);
        self.state.apply(change).map_err(|cause| Cause::Failed.because(cause))
    }

    /// Creates a topic without the attributes that a topic cannot have, and says why of each.
    pub fn put_topic(&mut self, mut config: TopicConfig) -> Result<Vec<String>> {
        name::check_topic(&config.topic_name)?;
        check_queues(&config)?;
        let mut refused = Vec::new();
        config.attributes.retain(|name, value| {
            check_attribute(name, value).map_err(|cause| refused.push(format!("{name}={value}: {cause}"))).is_ok()
        });
        if self.state.topics.get(&config.topic_name).is_none() {
            ensure!(self.state.topics.len() < MAX_TOPICS, Invalid, "a broker holds at most {MAX_TOPICS} topics");
            self.change(Change::Topic { id: self.state.topics.last_id + 1, config: json::to_vec(&config) })?;
        }
        Ok(refused)
    }

    /// Creates a group, unless it exists.
    pub fn put_group(&mut self, config: &GroupConfig) -> Result<()> {
        name::check_group(&config.group_name)?;
        ensure!(config.retry_queue_nums <= MAX_QUEUES, Invalid, "a retry topic has at most {MAX_QUEUES} queues");
        if self.state.groups.get(&config.group_name).is_some() {
            return Ok(());
        }
        ensure!(self.state.groups.len() < MAX_GROUPS, Invalid, "a broker holds at most {MAX_GROUPS} groups");
        self.change(Change::Group { config: json::to_vec(config) })
    }

    /// A queue of a topic that exists.
    pub fn queue(&self, topic: &str, queue: u32) -> Option<QueueId> {
        Some(self.state.topics.get(topic)?.queue(queue))
    }

    /// Has a queue that was never used go on from `start`, and returns the queue's next offset.
    pub fn begin(&mut self, queue: QueueId, start: u64) -> Result<u64> {
        let mut batch = self.batch(0, 0)?;
        batch.begin(queue, start);
        Ok(batch.bounds(queue).end)
    }

    /// Appends a message, which keeps its store time. It expires as if it had been stored at `time_ms`.
    pub fn enqueue(&mut self, queue: QueueId, message: &Message<'_>, time_ms: i64) -> Result<()> {
        let mut drafts = Drafts::default();
        let slot = drafts.push(message, &self.settings)?;
        let (draft, stored_ms) = (drafts.get(&slot), message.stamp.stored_ms);
        self.batch(drafts.size(), time_ms)?.enqueue(draft.label(queue), draft.bytes, |placed, bytes| {
            stamp(queue.queue)(ogive_store::Placed { time_ms: stored_ms, ..placed }, bytes);
        });
        Ok(())
    }

    /// Leaves a queue's next offset without a message.
    pub fn lose(&mut self, queue: QueueId) -> Result<()> {
        self.batch(0, 0).map(|mut batch| batch.lose(queue))
    }

    /// Keeps a message until it is due.
    pub fn schedule(&mut self, queue: QueueId, message: &Message<'_>, due_ms: i64) -> Result<()> {
        let mut drafts = Drafts::default();
        let slot = drafts.push(message, &self.settings)?;
        let draft = drafts.get(&slot);
        self.batch(drafts.size(), 0)?.schedule(draft.label(queue), due_ms, draft.bytes, stamp(queue.queue));
        Ok(())
    }

    /// Keeps a half message, about which the producers of `group` are asked as soon as the broker runs.
    pub fn prepare(&mut self, queue: QueueId, message: &Message<'_>, group: &str) -> Result<()> {
        ensure!(self.transactions() < MAX_UNDECIDED, Busy, "over {MAX_UNDECIDED} transactions are undecided");
        let mut drafts = Drafts::default();
        let slot = drafts.push(message, &self.settings)?;
        let (draft, mut batch) = (drafts.get(&slot), self.batch(drafts.size(), 0)?);
        let position = batch.hold(draft.label(queue), draft.bytes, stamp(queue.queue)).position;
        let half = Half { topic: queue.topic, group: group.into(), checks: 0, next_check_ms: 0 };
        let change = Change::Undecided { position, half };
        batch.log(&change.encode(Vec::new()));
        drop(batch);
        self.state.apply(change).map_err(|cause| Cause::Failed.because(cause))
    }

    /// How many transactions are undecided.
    pub fn transactions(&self) -> usize {
        self.state.transactions.len()
    }

    /// Sets a group's offsets.
    pub fn set_offsets(&mut self, group: &str, offsets: Vec<(QueueId, u64)>) -> Result<()> {
        name::check_group(group)?;
        self.change(Change::Offsets { group: group.into(), offsets })
    }

    /// A group's offset.
    pub fn offset(&self, group: &str, queue: QueueId) -> Option<u64> {
        self.state.offsets.get(group, queue)
    }

    /// Whether a queue of the topic has got a copy of this delayed or half message since `since_ms`.
    pub fn has_delivered(&self, topic: u32, message: &Message<'_>, since_ms: i64) -> Result<bool> {
        let identity = |message: &Message<'_>| {
            (message.property(property::UNIQUE_ID).map(key_hash), message.born_ms, message.reconsume_times)
        };
        let (Some(key), ..) = identity(message) else { return Ok(false) };
        let mut found = false;
        self.store.find(topic, key, &(since_ms..=i64::MAX), |position| {
            found = self.store.read_one(self.store.entry_at(position, Wait::Yes)?, Wait::Yes, |record| {
                let is_copy = |copy: Message<'_>| {
                    identity(&copy) == identity(message)
                        && copy.body == message.body
                        && copy.stamp.stored_ms >= since_ms
                };
                let is_queued = record.offset().is_some() && record.queue().topic == topic;
                is_queued && Message::decode(&mut record.payload()).is_ok_and(is_copy)
            })?;
            Ok(if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(found)
    }

    /// The offsets of a queue that have no message.
    pub fn lost(&self, queue: QueueId) -> Result<Vec<Range<u64>>> {
        let (mut offset, mut lost) = (self.store.bounds(queue).start, Vec::<Range<u64>>::new());
        while let entries = self.store.entries(queue, offset, 1 << 16, Wait::Yes)?
            && !entries.is_empty()
        {
            for entry in entries {
                match lost.last_mut() {
                    _ if !entry.is_lost() => {}
                    Some(run) if run.end == offset => run.end += 1,
                    _ => lost.push(offset..offset + 1),
                }
                offset += 1;
            }
        }
        Ok(lost)
    }

    /// Puts all that was written on the disk and in index files.
    pub fn seal(&mut self) -> Result<()> {
        self.frame = None;
        self.writer.close_segment(|| self.state.snapshot())?;
        self.settle()
    }

    /// Puts all that was written on the disk.
    pub fn close(mut self) -> Result<()> {
        self.seal()?;
        Ok(self.store.close()?)
    }
}
