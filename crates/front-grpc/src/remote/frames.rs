//! Each request's frame, and the reply to it. Nodes of release e5b42e1 read and write these, so no field may change.

use std::time::Duration;

use ogive_model::message::system_flag;
use ogive_model::{Error, ErrorKind, GroupSettings, Malformed, Result, TopicSettings};
use ogive_node::{Consumer, Dialect};
use ogive_protocol::body::{self, GroupConfig, TopicConfig, consume_type};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Fields, Format};
use ogive_protocol::recall::RecallHandle;
use ogive_protocol::{error, json};
use ogive_service::operations::{
    ChangeInvisibleTime, ClaimLiteTopics, EndTransaction, GetTopic, ReceiptHandle, SendHeartbeat, SendToDeadLetters,
    UseGroup, Verdict,
};

use crate::requests::{AcknowledgeOne, Leased, Leave, Receive};

/// A request that can travel to another node, where it gets a reply of the type `Reply`.
pub(crate) trait Frames<Reply> {
    /// The request's code.
    const CODE: i32;

    /// Adds the fields and the body to a frame that has only the code.
    fn fill(&self, frame: Command) -> Command;

    /// Reads the other node's reply, which may be a refusal.
    fn decode(&self, reply: Command) -> Result<Reply>;

    fn encode(&self) -> Command {
        let mut frame = Command::new(Self::CODE);
        frame.header.format = Format::Binary;
        self.fill(frame)
    }
}

/// The reply, if it says that the request was carried out.
fn succeeded(reply: Command) -> Result<Command> {
    if reply.header.code == reply::SUCCESS { Ok(reply) } else { Err(error::from_reply(&reply.header)) }
}

/// A reply that cannot be read is the other node's fault, and not the client's.
pub(super) fn unreadable(cause: Malformed) -> Error {
    ErrorKind::Failed.because(cause)
}

fn millis(length: Duration) -> u64 {
    length.as_millis() as u64
}

fn dialect_name(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Tags => "TAG",
        Dialect::Sql => "SQL92",
    }
}

fn one_to_a_line(names: &[String]) -> String {
    names.iter().flat_map(|name| [name, "\n"]).collect()
}

/// Adds the fields that name one delivery.
fn with_receipt(mut frame: Command, group: &str, topic: &str, receipt: ReceiptHandle) -> Command {
    frame.header.fields = Fields::with_capacity(8, 128 + group.len() + topic.len());
    frame
        .field("consumerGroup", group)
        .field("topic", topic)
        .field("queueId", receipt.queue)
        .field("offset", receipt.offset)
        .field("extraInfo", format!("0 {}", receipt.stamp_ms))
}

impl Frames<()> for EndTransaction {
    const CODE: i32 = request::END_TRANSACTION;

    fn fill(&self, frame: Command) -> Command {
        let verdict = match self.verdict {
            Some(Verdict::Commit) => system_flag::COMMITTED,
            Some(Verdict::Rollback) => system_flag::ROLLED_BACK,
            None => 0,
        };
        // The producer group of a gRPC client is the topic's name.
        frame
            .field("topic", &self.producer_group)
            .field("producerGroup", &self.producer_group)
            .field("commitLogOffset", self.position)
            .field("commitOrRollback", verdict)
            .field("msgId", self.ids.first().map_or("", String::as_str))
    }

    fn decode(&self, reply: Command) -> Result<()> {
        succeeded(reply).map(drop)
    }
}

impl Frames<()> for RecallHandle {
    const CODE: i32 = request::RECALL;

    fn fill(&self, frame: Command) -> Command {
        frame.field("topic", &self.topic).field("recallHandle", self.to_string())
    }

    fn decode(&self, reply: Command) -> Result<()> {
        succeeded(reply).map(drop)
    }
}

impl Frames<Leased> for Receive<'_> {
    const CODE: i32 = request::POP;

    fn fill(&self, frame: Command) -> Command {
        frame
            .field("consumerGroup", self.group)
            .field("topic", self.topic)
            .field("expType", dialect_name(self.dialect))
            .field("exp", self.expression)
            .field("maxMsgNums", self.max_messages)
            .field("invisibleTime", millis(self.invisible))
            .field("renew", self.renew)
            .field("pollTime", millis(self.hold))
            .field("initMode", if self.from_start { 0 } else { 1 })
            .body(one_to_a_line(&self.lite_topics))
    }

    fn decode(&self, reply: Command) -> Result<Leased> {
        if reply.header.code == reply::POP_TIMEOUT {
            return Ok(Leased::default());
        }
        let reply = succeeded(reply)?;
        let stamp_ms = reply.header.fields.required("popTime").map_err(unreadable)?;
        Ok(Leased { messages: reply.body, stamp_ms })
    }
}

impl Frames<()> for AcknowledgeOne<'_> {
    const CODE: i32 = request::ACKNOWLEDGE;

    fn fill(&self, frame: Command) -> Command {
        with_receipt(frame, self.group, self.topic, self.receipt)
    }

    fn decode(&self, reply: Command) -> Result<()> {
        succeeded(reply).map(drop)
    }
}

impl Frames<ReceiptHandle> for ChangeInvisibleTime {
    const CODE: i32 = request::CHANGE_INVISIBLE_TIME;

    fn fill(&self, frame: Command) -> Command {
        with_receipt(frame, &self.group, &self.topic, self.receipt)
            .field("invisibleTime", millis(self.invisible))
            .field("suspend", !self.counts_as_failure)
    }

    fn decode(&self, reply: Command) -> Result<ReceiptHandle> {
        let stamp_ms = succeeded(reply)?.header.fields.required("popTime").map_err(unreadable)?;
        Ok(ReceiptHandle { stamp_ms, ..self.receipt })
    }
}

impl Frames<()> for SendToDeadLetters {
    const CODE: i32 = request::BURY;

    fn fill(&self, frame: Command) -> Command {
        with_receipt(frame, &self.group, &self.topic, self.receipt)
    }

    fn decode(&self, reply: Command) -> Result<()> {
        succeeded(reply).map(drop)
    }
}

impl Frames<()> for ClaimLiteTopics {
    const CODE: i32 = request::CLAIM_LITE_TOPICS;

    fn fill(&self, frame: Command) -> Command {
        frame.field("consumerGroup", &self.group).field("topic", &self.topic).body(one_to_a_line(&self.lite_topics))
    }

    fn decode(&self, reply: Command) -> Result<()> {
        succeeded(reply).map(drop)
    }
}

/// A subscription as heartbeats and operators' tools describe it.
pub(crate) fn describe_subscription(topic: &str, dialect: Dialect, expression: &str) -> body::SubscriptionData {
    body::SubscriptionData {
        topic: topic.into(),
        expression_type: dialect_name(dialect).into(),
        sub_string: expression.into(),
        ..body::SubscriptionData::default()
    }
}

/// Every gRPC consumer pops, and starts at the end of a queue.
fn describe_consumer(group: &str, consumer: &Consumer) -> body::ConsumerData {
    let subscriptions = consumer.subscriptions.iter();
    let described =
        subscriptions.map(|(topic, wanted)| describe_subscription(topic, wanted.dialect, &wanted.expression));
    body::ConsumerData {
        group_name: group.into(),
        consume_type: consume_type::POP.into(),
        consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
        subscription_data_set: described.collect(),
        ..body::ConsumerData::default()
    }
}

impl Frames<()> for SendHeartbeat {
    const CODE: i32 = request::HEARTBEAT;

    fn fill(&self, frame: Command) -> Command {
        let Self(heartbeat) = self;
        let producers = heartbeat.producers.iter().map(|group| body::ProducerData { group_name: group.clone() });
        let consumers = heartbeat.consumers.iter().map(|(group, consumer)| describe_consumer(group, consumer));
        let body = body::Heartbeat {
            client_id: heartbeat.client_id.clone(),
            producer_data_set: producers.collect(),
            consumer_data_set: consumers.collect(),
            ..body::Heartbeat::default()
        };
        frame.field("clientLanguage", heartbeat.language).json(&body)
    }

    fn decode(&self, reply: Command) -> Result<()> {
        succeeded(reply).map(drop)
    }
}

impl Frames<()> for Leave<'_> {
    const CODE: i32 = request::LEAVE;

    fn fill(&self, frame: Command) -> Command {
        match *self {
            Self::ProducerGroup(producer_group) => frame.field("producerGroup", producer_group),
            Self::Group { group, client_id } => frame.field("clientID", client_id).field("consumerGroup", group),
        }
    }

    fn decode(&self, reply: Command) -> Result<()> {
        succeeded(reply).map(drop)
    }
}

impl Frames<TopicSettings> for GetTopic {
    const CODE: i32 = request::TOPIC_CONFIG;

    fn fill(&self, frame: Command) -> Command {
        frame.field("topic", &self.topic)
    }

    fn decode(&self, reply: Command) -> Result<TopicSettings> {
        let config: TopicConfig = json::from_slice(&succeeded(reply)?.body).map_err(unreadable)?;
        Ok(config.into())
    }
}

impl Frames<GroupSettings> for UseGroup {
    const CODE: i32 = request::GROUP_CONFIG;

    fn fill(&self, frame: Command) -> Command {
        frame.field("group", &self.group)
    }

    fn decode(&self, reply: Command) -> Result<GroupSettings> {
        let config: GroupConfig = json::from_slice(&succeeded(reply)?.body).map_err(unreadable)?;
        Ok(config.into())
    }
}
