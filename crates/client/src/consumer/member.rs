//! What a consumer's tasks and handles share, how it starts and ends, and what brokers ask of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use futures_util::future::join_all;
use ogive_protocol::body::{ConsumerData, ConsumerStatus, Heartbeat, MessageModel, Offsets, QueueBuffer, consume_type};
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::{json, name};
use ogive_remoting::{Peer, Replies};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, RwLock};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::builder::Sharing;
use super::ledger::{LaneId, Ledger, Ticket};
use super::offsets::OffsetStore;
use super::rebalance::Rebalancer;
use super::{ConsumerBuilder, Filter, Position};
use crate::links::{Links, Listener, outcome, request};
use crate::routes::Routes;
use crate::{Error, Queue, Received, Result, id, time};

pub(super) struct Member {
    pub settings: ConsumerBuilder,
    pub id: String,
    pub started: SystemTime,
    pub links: Links,
    pub offsets: OffsetStore,
    /// Keeps two commits for one queue from being on their way at once, since they could overtake each other.
    committing: RwLock<()>,
    pub ledger: Mutex<Ledger>,
    /// A message or a fault has come.
    pub arrival: Arc<Notify>,
    /// The latest refusal that waiting will not cure, until the user has been told.
    pub fault: Mutex<Option<Error>>,
    /// The queues may have to be divided anew.
    pub changed: Notify,
    pub assigned: Mutex<Vec<Queue>>,
    pub stopping: CancellationToken,
    pub runtime: Handle,
}

/// A member at work. Dropped, it shuts down in the background.
pub(super) struct Running {
    pub member: Arc<Member>,
    task: JoinHandle<Result<()>>,
    stop: DropGuard,
}

impl Running {
    pub async fn start(mut settings: ConsumerBuilder, assigned: Vec<Queue>) -> Result<Self> {
        name::check_group(&settings.group).map_err(Error::invalid)?;
        if settings.subscriptions.is_empty() {
            return Err(Error::invalid("a consumer must subscribe to a topic"));
        }
        settings.subscriptions.keys().try_for_each(|topic| name::check_topic(topic)).map_err(Error::invalid)?;
        if settings.has_retry_topic() {
            settings.subscriptions.insert(name::retry_topic(&settings.group), Filter::all());
        }
        let (offsets, arrival) = (OffsetStore::open(&settings.sharing).await?, Arc::<Notify>::default());
        let id = settings.id.clone().unwrap_or_else(|| id::client_id(settings.client.0.host));
        let (consumer_data_set, started) = (vec![describe(&settings, time::now_ms())], SystemTime::now());
        let heartbeat = Heartbeat { client_id: id.clone(), consumer_data_set, ..Heartbeat::default() };
        let greeting = settings.joins().then(|| request(code::HEARTBEAT).json(&heartbeat));
        let member = Arc::new_cyclic(|member: &Weak<Member>| Member {
            links: Links::new(
                settings.client.0.settings.timeout,
                settings.client.0.dialer.clone(),
                greeting,
                Arc::new(member.clone()),
            ),
            ledger: Mutex::new(Ledger::new(settings.flow_control, settings.orderly, arrival.clone())),
            settings,
            id,
            started,
            offsets,
            committing: RwLock::new(()),
            arrival,
            fault: Mutex::default(),
            changed: Notify::new(),
            assigned: Mutex::default(),
            stopping: CancellationToken::new(),
            runtime: Handle::current(),
        });
        member.assign(assigned)?;
        let stop = member.stopping.clone().drop_guard();
        let rebalancer = Rebalancer::start(member.clone()).await?;
        Ok(Self { member, task: tokio::spawn(rebalancer.run()), stop })
    }

    pub async fn shutdown(self) -> Result<()> {
        drop(self.stop);
        self.task.await.map_err(|cause| Error::local("the consumer failed", cause.into()))?
    }
}

fn describe(settings: &ConsumerBuilder, version: i64) -> ConsumerData {
    let broadcasting = matches!(settings.sharing, Sharing::Broadcasting(_));
    let start = match settings.start {
        Some(Position::First) => "CONSUME_FROM_FIRST_OFFSET",
        Some(Position::Time(_)) => "CONSUME_FROM_TIMESTAMP",
        _ => "CONSUME_FROM_LAST_OFFSET",
    };
    ConsumerData {
        group_name: settings.group.clone(),
        consume_type: if settings.manual { consume_type::PULL } else { consume_type::PUSH }.into(),
        message_model: if broadcasting { MessageModel::Broadcasting } else { MessageModel::Clustering },
        consume_from_where: start.into(),
        subscription_data_set: settings
            .subscriptions
            .iter()
            .map(|(topic, filter)| filter.subscription(topic, version))
            .collect(),
    }
}

impl Member {
    pub fn routes(&self) -> &Routes {
        &self.settings.client.0.routes
    }

    pub fn assign(&self, queues: Vec<Queue>) -> Result<()> {
        if let Some(stray) = queues.iter().find(|queue| !self.settings.subscriptions.contains_key(&queue.topic)) {
            return Err(Error::Invalid(format!("the consumer does not subscribe to {}", stray.topic)));
        }
        *self.assigned.lock() = queues;
        Ok(())
    }

    pub fn queues(&self) -> Vec<Queue> {
        let mut queues: Vec<_> = self.ledger.lock().lanes.values().map(|lane| (*lane.queue).clone()).collect();
        queues.retain(|queue| !self.is_own_retry_topic(&queue.topic));
        queues.sort();
        queues
    }

    pub fn is_own_retry_topic(&self, topic: &str) -> bool {
        self.settings.has_retry_topic() && topic.strip_prefix(name::RETRY_PREFIX) == Some(&self.settings.group)
    }

    /// Hands out up to `count` messages of one queue, if there are any.
    pub fn take(&self, count: usize, each: impl FnMut(Ticket, Received)) -> bool {
        !self.stopping.is_cancelled() && self.ledger.lock().take(count, Instant::now, each)
    }

    /// Waits until `ready` gives something, or there is a fault.
    pub async fn wait_for<T>(&self, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        loop {
            if let Some(found) = ready() {
                return Ok(found);
            } else if let Some(fault) = self.fault.lock().take() {
                return Err(fault);
            }
            self.arrival.notified().await;
        }
    }

    /// Notes a failure in the background, after which the work is tried again.
    pub fn report(&self, error: Error) {
        tracing::warn!("consumer group {}: {error}", self.settings.group);
        // A group that may not read is paused by an operator, and waits.
        let forbidden = error.code() == Some(reply::NO_PERMISSION) && self.settings.sharing == Sharing::Alone;
        if forbidden || matches!(error.code(), Some(reply::BAD_FILTER | reply::NO_GROUP)) {
            *self.fault.lock() = Some(error);
            self.arrival.notify_one();
        }
    }

    /// Stores the offsets that have moved, of one lane or of all.
    pub async fn commit(&self, only: Option<LaneId>) -> Result<()> {
        let _turn = match only {
            Some(_) => (Some(self.committing.read().await), None),
            None => (None, Some(self.committing.write().await)),
        };
        let moved: Vec<_> = {
            let ledger = self.ledger.lock();
            let lanes = ledger.lanes.range(only.map_or(0..=LaneId::MAX, |id| id..=id));
            let moved = lanes.filter(|(_, lane)| lane.committed != Some(lane.done()));
            moved.map(|(id, lane)| (*id, lane.queue.clone(), lane.done())).collect()
        };
        let store = |(id, queue, offset): (LaneId, Arc<Queue>, u64)| async move {
            self.offsets.store(self, &queue, offset).await?;
            self.ledger.lock().lanes.entry(id).and_modify(|lane| lane.committed = Some(offset));
            Ok(())
        };
        let stored: Result<()> = join_all(moved.into_iter().map(store)).await.into_iter().collect();
        stored.and(self.offsets.flush().await)
    }

    fn status(&self) -> Command {
        let about = describe(&self.settings, time::to_ms(self.started));
        let properties = [
            ("PROP_CONSUME_TYPE", about.consume_type),
            ("PROP_CONSUMEORDERLY", self.settings.orderly.to_string()),
            ("PROP_CONSUMER_START_TIMESTAMP", time::to_ms(self.started).to_string()),
            ("PROP_CLIENT_VERSION", concat!("ogive-client ", env!("CARGO_PKG_VERSION")).into()),
        ];
        let ledger = self.ledger.lock();
        let buffers = ledger.lanes.values().map(|lane| {
            let (commit_offset, cached_msg_count) = (lane.done() as i64, lane.unsettled as i64);
            (
                (*lane.queue).clone(),
                QueueBuffer { commit_offset, cached_msg_count, locked: lane.locked_until.is_some() },
            )
        });
        Command::success().json(&ConsumerStatus {
            properties: BTreeMap::from(properties.map(|(name, value)| (name.into(), value))),
            subscription_set: about.subscription_data_set,
            mq_table: buffers.collect(),
        })
    }

    fn follow_reset(&self, body: &[u8]) -> Result<Command> {
        for (queue, offset) in json::from_slice::<Offsets>(body)?.offset_table.0 {
            if let Some(lane) = self.ledger.lock().find(&queue) {
                lane.jump(offset.try_into().unwrap_or(0));
            }
        }
        Ok(Command::success())
    }
}

impl Listener for Weak<Member> {
    fn request(&self, _: &Peer, header: &Header, body: &[u8], replies: &mut Replies) {
        let Some(member) = self.upgrade() else { return };
        match header.code {
            code::MEMBERS_CHANGED => member.changed.notify_one(),
            code::PUSH_OFFSETS => replies.now(header.reply_to(), &outcome(member.follow_reset(body))),
            code::CONSUMER_STATUS => replies.now(header.reply_to(), &member.status()),
            _ => replies.unsupported(header),
        }
    }

    fn disconnected(&self) {
        if let Some(member) = self.upgrade() {
            // A broker that has crashed may have lost the latest offsets.
            member.ledger.lock().lanes.values_mut().for_each(|lane| lane.committed = None);
            member.changed.notify_one();
        }
    }
}
