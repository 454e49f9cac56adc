//! The node and its shard as a whole: figures, configuration, cleaning and draining.

use bytes::Bytes;
use ogive_broker::{Holdings, RateCounter, Stats};
use ogive_model::access::Resource;
use ogive_model::{Result, ensure};

use crate::{Call, Operation};

/// Gives the shard's figures.
#[derive(Debug, Clone, Copy)]
pub struct GetStatus;

/// A shard's figures on one node.
pub struct Status {
    /// What it holds and has done.
    pub stats: Stats,
    /// Whether this node leads it.
    pub leads: bool,
    /// Whether it is being drained.
    pub is_drained: bool,
    /// When its earliest timer is due.
    pub next_timer_ms: Option<i64>,
}

impl Operation for GetStatus {
    type Reply = Status;

    async fn run(self, call: &Call) -> Result<Status> {
        let shard = call.shard();
        Ok(Status {
            stats: shard.stats().get()?,
            leads: shard.leads(),
            is_drained: shard.topics().drained_since_ms().is_some(),
            next_timer_ms: shard.timers().next_due_ms(call.connection()).await?,
        })
    }
}

/// Gives one counter of messages.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields name a topic and a consumer group")]
pub enum GetCounter {
    /// Those that were sent to the shard.
    Sent,
    /// Those that it has given to consumers.
    Pulled,
    /// Those that were sent to a topic.
    SentTo { topic: String },
    /// Those of a topic that a group was given.
    PulledBy { topic: String, group: String },
    /// Those of a topic that a group has sent back.
    RetriedBy { topic: String, group: String },
}

impl GetCounter {
    pub(crate) fn names(&self) -> Vec<Resource<'_>> {
        match self {
            Self::Sent | Self::Pulled => Vec::new(),
            Self::SentTo { topic } => vec![Resource::Topic(topic)],
            Self::PulledBy { topic, group } | Self::RetriedBy { topic, group } => {
                vec![Resource::Topic(topic), Resource::Group(group)]
            }
        }
    }
}

impl Operation for GetCounter {
    type Reply = RateCounter;

    async fn run(self, call: &Call) -> Result<RateCounter> {
        let stats = call.shard().stats();
        Ok(match self {
            Self::Sent => stats.get()?.activity.sent,
            Self::Pulled => stats.get()?.activity.pulled,
            Self::SentTo { topic } => stats.sent_to(&topic),
            Self::PulledBy { topic, group } => stats.consumption(&group, &topic).pulled,
            Self::RetriedBy { topic, group } => stats.consumption(&group, &topic).retried,
        })
    }
}

/// Gives what would be lost if the shard were removed now.
#[derive(Debug, Clone, Copy)]
pub struct GetHoldings;

impl Operation for GetHoldings {
    type Reply = Holdings;

    async fn run(self, call: &Call) -> Result<Holdings> {
        let viewer = call.viewer();
        call.off_the_worker(move |service| {
            service.shard().stats().holdings(|group| viewer.knows(Resource::Group(group)))
        })
        .await
    }
}

/// Starts or ends the shard's drain, during which routes offer none of its topics for writing.
#[derive(Debug, Clone, Copy)]
pub struct SetDrained {
    /// Whether it is drained from now on.
    pub is_drained: bool,
}

impl Operation for SetDrained {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let is_allowed = !self.is_drained || call.service().cluster().is_none();
        ensure!(
            is_allowed,
            Disabled,
            "a joined cluster keeps its shards, and drains nodes: `ogive cluster drain NODE`"
        );
        call.shard().topics().set_drained(self.is_drained).await
    }
}

/// Deletes at once what retention would delete soon.
#[derive(Debug, Clone, Copy)]
pub struct DeleteExpired;

impl Operation for DeleteExpired {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.shard().retention().delete_expired(call.connection()).await
    }
}

/// Gives the node's configuration, as lines of `key=value`.
#[derive(Debug, Clone, Copy)]
pub struct GetConfiguration;

impl Operation for GetConfiguration {
    type Reply = String;

    async fn run(self, call: &Call) -> Result<String> {
        Ok(call.service().parts.configuration.shown())
    }
}

/// Changes the node's configuration, in its file too. In a joined cluster it changes every node's.
#[derive(Debug, Clone)]
pub struct ChangeConfiguration {
    /// Lines of `key=value`.
    pub lines: Bytes,
}

impl Operation for ChangeConfiguration {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let lines = self.lines.clone();
        call.off_the_worker(move |service| service.parts.configuration.change(&lines)).await?;
        match call.service().cluster() {
            Some(cluster) => cluster.configure_others(&self.lines).await,
            None => Ok(()),
        }
    }
}
