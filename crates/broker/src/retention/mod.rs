//! How messages go: by the node's age limit, by a topic's own rules, or by a purge.
//!
//! The leader logs where queues start, which hides the messages on every replica ([`trim`]). Each node then gives the
//! disk space back by itself ([`space`]). What stays is read again and again, to find damage ([`scrub`]).

pub(crate) mod scrub;
mod space;
mod topic_limits;
mod trim;

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Result;
use ogive_node::Connection;

use self::space::Thinning;
use self::topic_limits::TopicTrims;
use crate::consume::commits::Commits;
use crate::consume::offsets::purge::purge;
use crate::engine::Engine;
use crate::engine::alarm::TICK;

/// Removes a shard's old messages.
pub struct Retention {
    engine: Arc<Engine>,
    commits: Arc<Commits>,
    thinning: Thinning,
}

impl Retention {
    pub(crate) fn new(engine: Arc<Engine>, commits: Arc<Commits>) -> Self {
        Self { engine, commits, thinning: Thinning::default() }
    }

    /// How long a topic's messages are kept, unless their age does not count or the topic does not exist.
    pub fn lifetime_of(&self, topic: &str) -> Option<Duration> {
        match &self.engine.state().topics.get(topic)?.rules.retention {
            Some(own) => own.age,
            None => Some(self.engine.settings().retention),
        }
    }

    /// Removes the messages that a topic's queues hold, or those stored before a time, and returns how many. Groups
    /// that had not come so far are moved past them. Pending timers and transactions stay.
    pub async fn purge(&self, connection: &Connection, topic: &str, before_ms: Option<i64>) -> Result<u64> {
        let topic = self.engine.state().topics.existing(topic)?.clone();
        purge(&self.engine, self.commits.clone(), connection, topic, before_ms).await
    }

    /// Does at once what is otherwise done within a second.
    pub async fn delete_expired(&self, connection: &Connection) -> Result<()> {
        let trims = self.engine.on_disk(connection, |engine| Ok(TopicTrims::start(engine))).await?;
        let trimmed = trims.finish().await;
        let reclaimed = self.engine.on_disk(connection, space::reclaim).await;
        trimmed.and(reclaimed)
    }

    /// Applies the node's own age limit, and deletes the segments that nothing needs. Blocks.
    pub(crate) fn reclaim(&self) -> Result<()> {
        space::reclaim(&self.engine)
    }

    /// The thinner's round: applies the topics' own rules, and thins segments. Returns how long to sleep. Blocks on the
    /// disk.
    pub(crate) async fn trim_and_thin(&self) -> Result<Duration> {
        let trimmed = TopicTrims::start(&self.engine).finish().await;
        let has_more = self.thinning.run(&self.engine, TICK).await?;
        trimmed?;
        Ok(if has_more { Duration::ZERO } else { TICK })
    }
}
