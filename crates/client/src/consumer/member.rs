//! What a consumer's tasks and handles share, and what brokers ask of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use futures_util::future::join_all;
use ogive_model::name;
use ogive_protocol::body::{self, ConsumerData, ConsumerStatus, Heartbeat, MessageModel, Offsets, consume_type};
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::json;
use ogive_remoting::{Peer, Replies};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, RwLock};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::buffers::{BufferId, Buffers, Concurrency, DeliveryId, PendingCommit, QueueBuffer};
use super::builder::Mode;
use super::offsets::OffsetStore;
use super::{ConsumerBuilder, Position};
use crate::routing::{Connections, Listener, Routes, reply_for, request};
use crate::{Error, Queue, Received, Result, id, offset_or_zero, time};

pub(super) struct Member {
    pub settings: ConsumerBuilder,
    pub id: String,
    pub started_at: SystemTime,
    pub connections: Connections,
    pub offsets: OffsetStore,
    /// Two commits for one queue must not be on their way at once, since they could overtake each other. A commit of
    /// all queues holds this alone, and the tasks that each commit their own queue share it.
    commit_lock: RwLock<()>,
    pub buffers: Mutex<Buffers>,
    /// It is notified when there is a message or an error for the user.
    pub arrival: Arc<Notify>,
    /// The latest refusal that waiting will not cure, until the user has been told.
    error_for_user: Mutex<Option<Error>>,
    /// It is notified when the queues may have to be divided anew.
    pub rebalance: Notify,
    /// The queues that the user has chosen, in [`Mode::Assigned`].
    pub assigned: Mutex<Vec<Queue>>,
    pub stopping: CancellationToken,
    pub runtime: Handle,
}

impl Member {
    pub async fn new(settings: ConsumerBuilder) -> Result<Arc<Self>> {
        let offsets = OffsetStore::open(&settings.mode).await?;
        let client = settings.client.0.clone();
        let id = settings.id.clone().unwrap_or_else(|| id::client_id(client.host));
        let heartbeat = if settings.joins() { Some(heartbeat(&settings, &id)) } else { None };

        let arrival = Arc::new(Notify::new());
        let concurrency = if settings.is_orderly { Concurrency::Orderly } else { Concurrency::Concurrent };
        let buffers = Buffers::new(settings.flow_control, concurrency, arrival.clone());
        Ok(Arc::new_cyclic(|member: &Weak<Self>| Self {
            connections: Connections::new(
                client.settings.timeout,
                client.dialer.clone(),
                heartbeat,
                Arc::new(member.clone()),
            ),
            settings,
            id,
            started_at: SystemTime::now(),
            offsets,
            commit_lock: RwLock::new(()),
            buffers: Mutex::new(buffers),
            arrival,
            error_for_user: Mutex::default(),
            rebalance: Notify::new(),
            assigned: Mutex::default(),
            stopping: CancellationToken::new(),
            runtime: Handle::current(),
        }))
    }

    pub fn routes(&self) -> &Routes {
        &self.settings.client.0.routes
    }

    pub async fn call_master(&self, queue: &Queue, request: &Command) -> Result<Command> {
        let route = self.routes().get(&queue.topic).await?;
        self.connections.call(route.master(&queue.broker_name)?, request).await
    }

    pub fn assign(&self, queues: Vec<Queue>) -> Result<()> {
        for Queue { topic, .. } in &queues {
            if !self.settings.subscriptions.contains_key(topic) {
                return Err(Error::Invalid(format!("the consumer does not subscribe to {topic}")));
            }
        }
        *self.assigned.lock() = queues;
        Ok(())
    }

    /// The queues that it reads, without those of its retry topic.
    pub fn queues(&self) -> Vec<Queue> {
        let mut queues: Vec<_> = self.buffers.lock().iter().map(|buffer| buffer.queue().clone()).collect();
        queues.retain(|queue| !self.is_own_retry_topic(&queue.topic));
        queues.sort();
        queues
    }

    pub fn is_own_retry_topic(&self, topic: &str) -> bool {
        self.settings.has_retry_topic() && topic.strip_prefix(name::RETRY_PREFIX) == Some(&self.settings.group)
    }

    /// Hands up to `count` messages of one queue to `each`, and says whether there were any.
    pub fn take(&self, count: usize, each: impl FnMut(DeliveryId, Received)) -> bool {
        if self.stopping.is_cancelled() {
            return false;
        }
        self.buffers.lock().take(count, Instant::now, each)
    }

    pub fn take_error(&self) -> Option<Error> {
        self.error_for_user.lock().take()
    }

    /// Waits until `try_take` gives something, or there is an error for the user.
    pub async fn wait_for<T>(&self, mut try_take: impl FnMut() -> Option<T>) -> Result<T> {
        loop {
            if let Some(taken) = try_take() {
                return Ok(taken);
            }
            if let Some(error) = self.take_error() {
                return Err(error);
            }
            self.arrival.notified().await;
        }
    }

    /// Notes a failure in the background, after which the work is tried again.
    pub fn report(&self, error: Error) {
        tracing::warn!(group = %self.settings.group, error = ?error.to_string(), "a consumer's request failed");
        let needs_a_person = match error.code() {
            Some(reply::BAD_FILTER | reply::NO_GROUP) => true,
            // A group that may not read is paused by an operator, and waits.
            Some(reply::NO_PERMISSION) => self.settings.mode == Mode::Reader,
            _ => false,
        };
        if needs_a_person {
            *self.error_for_user.lock() = Some(error);
            self.arrival.notify_one();
        }
    }

    /// Stores the offsets that have moved.
    pub async fn commit_all(&self) -> Result<()> {
        let _exclusive = self.commit_lock.write().await;
        let commits = self.buffers.lock().pending_commits(..);
        self.store_all(commits).await
    }

    /// Stores the offset of one queue, if it has moved.
    pub async fn commit_queue(&self, id: BufferId) -> Result<()> {
        let _shared = self.commit_lock.read().await;
        let commits = self.buffers.lock().pending_commits(id..=id);
        self.store_all(commits).await
    }

    /// Stores as many as it can, and gives the first error.
    async fn store_all(&self, commits: Vec<PendingCommit>) -> Result<()> {
        let results = join_all(commits.into_iter().map(|commit| self.store(commit))).await;
        let flushed = self.offsets.flush().await;
        for result in results {
            result?;
        }
        flushed
    }

    async fn store(&self, commit: PendingCommit) -> Result<()> {
        self.offsets.store(self, &commit.queue, commit.offset).await?;
        self.buffers.lock().note_committed(&commit);
        Ok(())
    }

    /// What it tells an operator about itself.
    fn status(&self) -> ConsumerStatus {
        let started_ms = time::to_ms(self.started_at);
        let description = describe(&self.settings, started_ms);
        let properties = [
            ("PROP_CONSUME_TYPE", description.consume_type),
            ("PROP_CONSUMEORDERLY", self.settings.is_orderly.to_string()),
            ("PROP_CONSUMER_START_TIMESTAMP", started_ms.to_string()),
            ("PROP_CLIENT_VERSION", concat!("ogive-client ", env!("CARGO_PKG_VERSION")).into()),
        ];
        let buffers = self.buffers.lock();
        ConsumerStatus {
            properties: BTreeMap::from(properties.map(|(name, value)| (name.into(), value))),
            subscription_set: description.subscription_data_set,
            mq_table: buffers.iter().map(|buffer| (buffer.queue().clone(), describe_buffer(buffer))).collect(),
        }
    }

    fn follow_reset(&self, body: &[u8]) -> Result<()> {
        for (queue, offset) in json::from_slice::<Offsets>(body)?.offset_table.0 {
            // A reset also names the queues of the other members.
            if let Some(buffer) = self.buffers.lock().find(&queue) {
                buffer.seek(offset_or_zero(offset));
            }
        }
        Ok(())
    }
}

fn heartbeat(settings: &ConsumerBuilder, client_id: &str) -> Command {
    let consumer_data_set = vec![describe(settings, time::now_ms())];
    let heartbeat = Heartbeat { client_id: client_id.into(), consumer_data_set, ..Heartbeat::default() };
    request(code::HEARTBEAT).json(&heartbeat)
}

/// Brokers take the subscriptions with the highest `version` for a group's newest.
fn describe(settings: &ConsumerBuilder, version: i64) -> ConsumerData {
    let consume_type = if settings.commits_manually { consume_type::PULL } else { consume_type::PUSH };
    let message_model = match settings.mode {
        Mode::Broadcasting(_) => MessageModel::Broadcasting,
        _ => MessageModel::Clustering,
    };
    let start = match settings.start {
        Some(Position::First) => "CONSUME_FROM_FIRST_OFFSET",
        Some(Position::Time(_)) => "CONSUME_FROM_TIMESTAMP",
        _ => "CONSUME_FROM_LAST_OFFSET",
    };
    let subscriptions = settings.subscriptions.iter().map(|(topic, filter)| filter.subscription(topic, version));
    ConsumerData {
        group_name: settings.group.clone(),
        consume_type: consume_type.into(),
        message_model,
        consume_from_where: start.into(),
        subscription_data_set: subscriptions.collect(),
    }
}

fn describe_buffer(buffer: &QueueBuffer) -> body::QueueBuffer {
    body::QueueBuffer {
        commit_offset: buffer.committable().0 as i64,
        cached_msg_count: buffer.unsettled_messages() as i64,
        locked: buffer.locked_until.is_some(),
    }
}

impl Listener for Weak<Member> {
    fn request(&self, _: &Peer, header: &Header, body: &[u8], replies: &mut Replies) {
        let Some(member) = self.upgrade() else { return };
        match header.code {
            code::MEMBERS_CHANGED => member.rebalance.notify_one(),
            code::PUSH_OFFSETS => replies.now(header.reply_to(), &reply_for(member.follow_reset(body))),
            code::CONSUMER_STATUS => replies.now(header.reply_to(), &Command::success().json(&member.status())),
            _ => replies.unsupported(header),
        }
    }

    fn disconnected(&self) {
        let Some(member) = self.upgrade() else { return };
        // A broker that has crashed may have lost the latest offsets.
        member.buffers.lock().forget_commits();
        member.rebalance.notify_one();
    }
}
