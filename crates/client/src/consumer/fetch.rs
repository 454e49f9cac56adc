//! Reading one queue: which messages, from where, and the pull itself.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ogive_protocol::body::SubscriptionData;
use ogive_protocol::code::{reply, request as code};
use ogive_protocol::message::pull_flag;

use crate::links::{Links, failed, refusal, request};
use crate::routes::{MASTER, Routes, about};
use crate::{Queue, Received, Result, id, time};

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
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty() && expression.trim() != "*");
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
        self.sql.clone().unwrap_or_else(|| if self.tags.is_empty() { "*".into() } else { self.tags.join(" || ") })
    }

    /// Apache compares only the hashes of tags.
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
    pub(crate) async fn resolve(self, routes: &Routes, queue: &Queue) -> Result<u64> {
        let question = match self {
            Self::Offset(offset) => return Ok(offset),
            Self::First => request(code::MIN_OFFSET),
            Self::End => request(code::MAX_OFFSET),
            Self::Time(time) => request(code::OFFSET_BY_TIME).field("timestamp", time::to_ms(time)),
        };
        let answer = routes.call_replica(&routes.links, queue, question).await?;
        Ok(answer.header.fields.required::<i64>("offset")?.try_into().unwrap_or(0))
    }
}

pub(crate) struct Fetch<'a> {
    pub group: &'a str,
    pub queue: &'a Arc<Queue>,
    pub filter: &'a Filter,
    pub offset: u64,
    pub count: u32,
    /// How long the broker may wait for a message.
    pub hold: Duration,
}

pub(crate) struct Fetched {
    /// Still compressed.
    pub messages: Vec<Received>,
    pub next: u64,
    /// The offset was outside the queue, or an operator has moved the group.
    pub moved: bool,
    pub end: u64,
    /// The id of the broker to ask next.
    pub suggested: i64,
}

impl Fetch<'_> {
    pub async fn from(&self, links: &Links, server: &str) -> Result<Fetched> {
        // A pull could carry a commit too, but Apache may apply that after a later one.
        let flags = if self.hold.is_zero() { 0 } else { pull_flag::HOLD };
        let pull = about(self.queue, request(code::PULL))
            .field("consumerGroup", self.group)
            .field("queueOffset", self.offset)
            .field("maxMsgNums", self.count)
            .field("sysFlag", flags | pull_flag::SUBSCRIPTION)
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", time::whole_ms(self.hold))
            .field("subVersion", 0)
            .field("subscription", self.filter.text())
            .field("expressionType", self.filter.dialect());
        // Apache looks at the pulls that it holds only every few seconds.
        let reply = links.peer(server).await?.call(&pull, 2 * self.hold + links.timeout).await;
        let reply = reply.map_err(|cause| failed(server, cause))?;
        let (status, fields) = (reply.header.code, &reply.header.fields);
        if !matches!(status, reply::SUCCESS | reply::PULL_NOT_FOUND | reply::PULL_AGAIN | reply::PULL_OFFSET_MOVED) {
            return Err(refusal(server, reply));
        }
        let mut messages = Received::decode(&reply.body, |_| self.queue.clone())?;
        messages.retain(|message| self.filter.passes(message));
        Ok(Fetched {
            messages,
            next: fields.required("nextBeginOffset")?,
            moved: status == reply::PULL_OFFSET_MOVED,
            end: fields.required("maxOffset")?,
            suggested: fields.optional("suggestWhichBrokerId")?.unwrap_or(MASTER),
        })
    }
}
