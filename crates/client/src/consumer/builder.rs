//! A consumer's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ogive_model::name::TOOLS_GROUP;

use super::running::Running;
use super::{Allocation, Consumer, Filter, FlowControl, Position, PullConsumer};
use crate::{Client, Error, Queue, Result, time};

type QueueListener = dyn Fn(&str, &[Queue], &[Queue]) + Send + Sync;

/// Which queues a consumer reads, and where it keeps its offsets.
#[derive(PartialEq)]
pub(super) enum Mode {
    /// It reads its part of the queues, and the brokers keep its offsets.
    Clustering,
    /// It reads all queues, and keeps its offsets in this file.
    Broadcasting(PathBuf),
    /// It reads the queues that it is given, and the brokers keep its offsets.
    Assigned,
    /// It reads all queues, and keeps no offsets.
    Reader,
}

/// The settings of a [`Consumer`] or a [`PullConsumer`].
#[must_use]
pub struct ConsumerBuilder {
    pub(super) client: Client,
    pub(super) group: String,
    pub(super) id: Option<String>,
    pub(super) subscriptions: BTreeMap<String, Filter>,
    pub(super) mode: Mode,
    pub(super) start: Option<Position>,
    pub(super) is_orderly: bool,
    /// Offsets are committed only on request, and nothing is retried.
    pub(super) commits_manually: bool,
    pub(super) allocation: Allocation,
    pub(super) flow_control: FlowControl,
    pub(super) pull_size: u32,
    pub(super) max_retries: Option<u32>,
    pub(super) retry_pause: Duration,
    pub(super) max_backlog: Option<u64>,
    pub(super) prefers_slave: bool,
    pub(super) commit_every: Duration,
    pub(super) drain_timeout: Duration,
    pub(super) concurrency: usize,
    pub(super) handler_timeout: Duration,
    pub(super) on_queues: Option<Arc<QueueListener>>,
}

impl Client {
    /// Starts to set up a member of a consumer group. Each has connections and an id of its own.
    pub fn consumer(&self, group: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder {
            client: self.clone(),
            group: group.into(),
            id: None,
            subscriptions: BTreeMap::new(),
            mode: Mode::Clustering,
            start: None,
            is_orderly: false,
            commits_manually: false,
            allocation: Allocation::average(),
            flow_control: FlowControl::default(),
            pull_size: 32,
            max_retries: None,
            retry_pause: Duration::from_secs(1),
            max_backlog: None,
            prefers_slave: false,
            commit_every: Duration::from_secs(1),
            drain_timeout: Duration::from_secs(30),
            concurrency: 20,
            handler_timeout: Duration::from_mins(15),
            on_queues: None,
        }
    }

    /// Starts to set up a consumer that is in no group: it reads every queue, from the end unless told otherwise, and
    /// leaves no offset behind.
    pub fn reader(&self) -> ConsumerBuilder {
        ConsumerBuilder { mode: Mode::Reader, ..self.consumer(TOOLS_GROUP) }
    }
}

impl ConsumerBuilder {
    /// Adds a topic, which need not exist yet. All members of a group must subscribe alike.
    pub fn subscribe(mut self, topic: impl Into<String>, filter: impl Into<Filter>) -> Self {
        self.subscriptions.insert(topic.into(), filter.into());
        self
    }

    /// Where to start in a queue in which the group has no offset. The default is Java's: the end, unless the broker
    /// finds the topic young enough to be read from its start.
    pub fn start_at(self, position: Position) -> Self {
        Self { start: Some(position), ..self }
    }

    /// Hands out a queue's next message, or batch, only when the one before is settled, and holds the broker's lock on
    /// the queue meanwhile. A message that fails is retried in place.
    pub fn orderly(self) -> Self {
        Self { is_orderly: true, ..self }
    }

    /// Reads every queue, whatever other members do, and keeps the offsets in this file, which no other consumer may
    /// use. It has the format of the Java client's `offsets.json`. A message that fails is retried in place.
    pub fn broadcasting(self, offsets: impl Into<PathBuf>) -> Self {
        Self { mode: Mode::Broadcasting(offsets.into()), ..self }
    }

    /// How the members divide the queues. The default is [`Allocation::average`].
    pub fn allocation(self, allocation: Allocation) -> Self {
        Self { allocation, ..self }
    }

    /// This member's id, which must be the only one in its group. One that stays the same lets a restarted member take
    /// its locks back at once. The default is `ADDRESS@PROCESS#RANDOM`.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// How far pulling may run ahead of consuming.
    pub fn flow_control(self, flow_control: FlowControl) -> Self {
        Self { flow_control, ..self }
    }

    /// How many messages one pull asks for. The default is 32, which is also the most that a broker gives by default.
    pub fn pull_size(self, messages: u32) -> Self {
        Self { pull_size: messages.clamp(1, 1 << 16), ..self }
    }

    /// How often a message is retried before it becomes a dead letter, or, for a broadcasting consumer or a reader, is
    /// skipped. The default is the group's setting, usually 16, and no limit for an orderly consumer.
    pub fn max_retries(self, retries: u32) -> Self {
        Self { max_retries: Some(retries.min(i32::MAX as u32)), ..self }
    }

    /// How long a queue rests before a message is retried in place. The default is 1 s.
    pub fn retry_pause(self, pause: Duration) -> Self {
        Self { retry_pause: pause, ..self }
    }

    /// When more than this many messages wait in a queue at the broker, **skips** all but the newest that many.
    pub fn skip_backlog_over(self, messages: u64) -> Self {
        Self { max_backlog: Some(messages), ..self }
    }

    /// Pulls from a slave where there is one. Otherwise a slave is read when the master says so, or cannot be reached.
    pub fn prefer_slave(self) -> Self {
        Self { prefers_slave: true, ..self }
    }

    /// How often offsets that have moved are stored. The default is 1 s.
    pub fn commit_every(self, period: Duration) -> Self {
        Self { commit_every: period.max(Duration::from_millis(10)), ..self }
    }

    /// How long a shutdown, or an orderly member that gives up a queue, waits for messages in hand. The default is 30 s.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        Self { drain_timeout: time::bounded(timeout), ..self }
    }

    /// How many calls of a [handler](Consumer::handle) run at once. The default is 20.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls.clamp(1, 1 << 16), ..self }
    }

    /// How long a call of a [handler](Consumer::handle) may take before it is cancelled and counts as failed. The
    /// default is 15 minutes.
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        Self { handler_timeout: timeout, ..self }
    }

    /// Calls `listener` with a topic, all its queues and this consumer's, at the start and whenever either changes. It
    /// must not block.
    pub fn on_queues(self, listener: impl Fn(&str, &[Queue], &[Queue]) + Send + Sync + 'static) -> Self {
        Self { on_queues: Some(Arc::new(listener)), ..self }
    }

    /// Joins the group. When this returns, the consumer knows where it starts in each queue that it could take.
    pub async fn start(self) -> Result<Consumer> {
        Running::start(self, Vec::new()).await.map(Consumer::new)
    }

    /// Joins the group as a consumer that is polled, and commits only when told to.
    pub async fn pull(self) -> Result<PullConsumer> {
        let settings = Self { commits_manually: true, ..self };
        Running::start(settings, Vec::new()).await.map(PullConsumer)
    }

    /// Like [`ConsumerBuilder::pull`], but it reads just these queues, whose topics must be subscribed to. It uses the
    /// group's offsets without joining the group.
    pub async fn assign(self, queues: Vec<Queue>) -> Result<PullConsumer> {
        if self.mode != Mode::Clustering {
            return Err(Error::invalid(
                "a reader or a broadcasting consumer reads every queue, and cannot be assigned some",
            ));
        }
        let settings = Self { commits_manually: true, mode: Mode::Assigned, ..self };
        Running::start(settings, queues).await.map(PullConsumer)
    }

    /// Whether failed messages return through the group's retry topic.
    pub(super) fn has_retry_topic(&self) -> bool {
        self.mode == Mode::Clustering && !self.commits_manually
    }

    /// Whether the brokers count it among the group's members.
    pub(super) fn joins(&self) -> bool {
        matches!(self.mode, Mode::Clustering | Mode::Broadcasting(_))
    }

    /// Whether it reads a queue only while it holds the broker's lock on it.
    pub(super) fn locks(&self) -> bool {
        self.is_orderly && matches!(self.mode, Mode::Clustering | Mode::Assigned)
    }
}
