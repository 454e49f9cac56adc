//! Reading one queue: which messages, from where, and the pull itself.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ogive_model::Offset;
use ogive_protocol::body::SubscriptionData;
use ogive_protocol::code::{pull_flag, reply, request as code};
use ogive_protocol::frame::Command;

use crate::routing::{Connections, MASTER, Routes, about_queue, call_failure, refusal, request};
use crate::{Queue, Received, Result, id, offset_or_zero, time};

/// Which of a topic's messages a consumer wants. A string converts to [`Filter::tags`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    sql: Option<String>,
    tags: Vec<String>,
}

impl Filter {
    /// Every message.
    pub fn all() -> Self {
        Self::default()
    }

    /// Messages with one of these tags, as in `paid || shipped`. `*` is every message.
    pub fn tags(expression: &str) -> Self {
        if expression.trim() == "*" {
            return Self::all();
        }
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        Self { sql: None, tags: tags.map(String::from).collect() }
    }

    /// Messages whose properties satisfy an SQL92 condition, as in `region = 'eu' AND total > 100`.
    pub fn sql(condition: impl Into<String>) -> Self {
        Self { sql: Some(condition.into()), tags: Vec::new() }
    }

    pub(crate) fn is_sql(&self) -> bool {
        self.sql.is_some()
    }

    fn dialect(&self) -> &'static str {
        if self.is_sql() { "SQL92" } else { "TAG" }
    }

    fn text(&self) -> String {
        match &self.sql {
            Some(condition) => condition.clone(),
            None if self.tags.is_empty() => "*".into(),
            None => self.tags.join(" || "),
        }
    }

    /// The client checks tags again, because Apache compares only their hashes.
    fn passes(&self, message: &Received) -> bool {
        self.tags.is_empty() || message.tag().is_some_and(|tag| self.tags.iter().any(|wanted| wanted == tag))
    }

    pub(crate) fn subscription(&self, topic: &str, version: i64) -> SubscriptionData {
        SubscriptionData {
            topic: topic.into(),
            sub_string: self.text(),
            expression_type: self.dialect().into(),
            sub_version: version,
            tags_set: self.tags.clone(),
            code_set: self.tags.iter().map(|tag| id::java_hash(tag)).collect(),
        }
    }
}

impl From<&str> for Filter {
    fn from(tags: &str) -> Self {
        Self::tags(tags)
    }
}

/// A place in a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// The oldest message that is kept.
    First,
    /// Behind the newest message.
    End,
    /// The first message stored at or after this time.
    Time(SystemTime),
    /// This offset.
    Offset(u64),
}

impl Position {
    pub(crate) async fn resolve(self, routes: &Routes, queue: &Queue) -> Result<Offset> {
        let question = match self {
            Self::Offset(offset) => return Ok(Offset(offset)),
            Self::First => request(code::MIN_OFFSET),
            Self::End => request(code::MAX_OFFSET),
            Self::Time(time) => request(code::OFFSET_BY_TIME).field("timestamp", time::to_ms(time)),
        };
        let reply = routes.call_replica(&routes.connections, queue, question).await?;
        Ok(offset_or_zero(reply.header.fields.required("offset")?))
    }
}

/// One pull.
pub(crate) struct Fetch<'a> {
    pub group: &'a str,
    pub queue: &'a Arc<Queue>,
    pub filter: &'a Filter,
    pub offset: Offset,
    pub count: u32,
    /// How long the broker may wait for a message.
    pub hold: Duration,
}

pub(crate) struct Fetched {
    /// They are still compressed.
    pub messages: Vec<Received>,
    pub next: Offset,
    /// The offset was outside the queue, or an operator has moved the group.
    pub is_moved: bool,
    pub end: Offset,
    /// The id of the replica to ask next.
    pub suggested_replica: i64,
}

impl Fetch<'_> {
    pub async fn send(&self, connections: &Connections, server: &str) -> Result<Fetched> {
        // Apache looks at the pulls that it holds only every few seconds.
        let timeout = 2 * self.hold + connections.timeout;
        let peer = connections.peer(server).await?;
        let reply = peer.call(&self.request(), timeout).await.map_err(|cause| call_failure(server, cause))?;

        let is_moved = match reply.header.code {
            reply::SUCCESS | reply::PULL_NOT_FOUND | reply::PULL_AGAIN => false,
            reply::PULL_OFFSET_MOVED => true,
            _ => return Err(refusal(server, reply)),
        };
        let mut messages = Received::decode(&reply.body, |_| self.queue.clone())?;
        messages.retain(|message| self.filter.passes(message));
        let fields = &reply.header.fields;
        Ok(Fetched {
            messages,
            next: fields.required("nextBeginOffset")?,
            is_moved,
            end: fields.required("maxOffset")?,
            suggested_replica: fields.optional("suggestWhichBrokerId")?.unwrap_or(MASTER),
        })
    }

    fn request(&self) -> Command {
        // A pull could carry a commit too, but Apache may apply that after a later one.
        let hold_flag = if self.hold.is_zero() { 0 } else { pull_flag::HOLD };
        about_queue(self.queue, request(code::PULL))
            .field("consumerGroup", self.group)
            .field("queueOffset", self.offset)
            .field("maxMsgNums", self.count)
            .field("sysFlag", hold_flag | pull_flag::SUBSCRIPTION)
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", time::whole_ms(self.hold))
            .field("subVersion", 0)
            .field("subscription", self.filter.text())
            .field("expressionType", self.filter.dialect())
    }
}
