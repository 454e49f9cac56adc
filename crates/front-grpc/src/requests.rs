//! What handlers ask of a shard, wherever it is.
//!
//! Most requests are the service's own operations. The rest keep something that only another node needs, such as the text
//! of a filter, or concern one message, since a request to another node does.

use std::time::Duration;

use bytes::Bytes;
use ogive_model::message::MessageType;
use ogive_model::{Offset, Position, Result};
use ogive_node::{Dialect, Node};
use ogive_protocol::recall::RecallHandle;
use ogive_service::Operation;
use ogive_service::operations::{
    Acknowledge, ChangeInvisibleTime, ClaimLiteTopics, Durability, EndTransaction, GetTopic, LeaveGroups, Pop,
    PopMessages, Popped, Recall, ReceiptHandle, Receipts, SendHeartbeat, SendToDeadLetters, UseGroup,
};

/// A request that is one operation of the service.
pub(crate) trait Request: Sync {
    type Operation: Operation;
    type Reply;

    fn to_operation(&self, node: &Node) -> Result<Self::Operation>;

    fn reply_of(done: <Self::Operation as Operation>::Reply) -> Result<Self::Reply>;

    /// How long the shard may wait for messages.
    fn hold(&self) -> Duration {
        Duration::ZERO
    }
}

macro_rules! requests_as_they_are {
    ($($operation:ty),*) => {$(
        impl Request for $operation {
            type Operation = Self;
            type Reply = <Self as Operation>::Reply;

            fn to_operation(&self, _: &Node) -> Result<Self> {
                Ok(self.clone())
            }

            fn reply_of(done: <Self as Operation>::Reply) -> Result<<Self as Operation>::Reply> {
                Ok(done)
            }
        }
    )*};
}

requests_as_they_are!(
    ChangeInvisibleTime,
    ClaimLiteTopics,
    EndTransaction,
    GetTopic,
    SendHeartbeat,
    SendToDeadLetters,
    UseGroup
);

/// A pop of all queues. Its filter is parsed by the node that is asked, whose settings decide whether it is allowed.
pub(crate) struct Receive<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub dialect: Dialect,
    pub expression: &'a str,
    pub max_messages: u32,
    pub invisible: Duration,
    pub renew: bool,
    pub hold: Duration,
    /// A group that is new to the topic reads all of it.
    pub from_start: bool,
    pub lite_topics: Vec<String>,
}

/// The messages that a [`Receive`] has leased.
#[derive(Default)]
pub(crate) struct Leased {
    /// One after another, in the layout in which they are stored.
    pub messages: Bytes,
    /// With a message's queue and offset, it makes the message's receipt.
    pub stamp_ms: i64,
}

impl Request for Receive<'_> {
    type Operation = PopMessages;
    type Reply = Leased;

    fn to_operation(&self, node: &Node) -> Result<PopMessages> {
        Ok(PopMessages(Pop {
            group: self.group.into(),
            topic: self.topic.into(),
            queue: None,
            selector: node.selector(self.dialect, self.expression)?,
            max_messages: self.max_messages,
            invisible: self.invisible,
            renew: self.renew,
            hold: self.hold,
            ordered: false,
            from_start: self.from_start,
            lite_topics: self.lite_topics.clone(),
        }))
    }

    fn reply_of(popped: Popped) -> Result<Leased> {
        Ok(Leased { messages: popped.messages.into(), stamp_ms: popped.stamp_ms })
    }

    fn hold(&self) -> Duration {
        self.hold
    }
}

/// Acknowledges one message.
pub(crate) struct AcknowledgeOne<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub receipt: ReceiptHandle,
}

impl Request for AcknowledgeOne<'_> {
    type Operation = Acknowledge;
    type Reply = ();

    fn to_operation(&self, _: &Node) -> Result<Acknowledge> {
        let receipts = Receipts { group: self.group.into(), topic: self.topic.into(), receipts: vec![self.receipt] };
        Ok(Acknowledge(vec![receipts]))
    }

    fn reply_of(results: Vec<Result<()>>) -> Result<()> {
        results.into_iter().collect()
    }
}

/// Takes a client out of a group.
pub(crate) enum Leave<'a> {
    ProducerGroup(&'a str),
    Group { group: &'a str, client_id: &'a str },
}

impl Request for Leave<'_> {
    type Operation = LeaveGroups;
    type Reply = ();

    fn to_operation(&self, _: &Node) -> Result<LeaveGroups> {
        Ok(match *self {
            Self::ProducerGroup(group) => {
                LeaveGroups { producer_group: Some(group.into()), group: None, client_id: None }
            }
            Self::Group { group, client_id } => {
                LeaveGroups { producer_group: None, group: Some(group.into()), client_id: Some(client_id.into()) }
            }
        })
    }

    fn reply_of((): ()) -> Result<()> {
        Ok(())
    }
}

/// A handle asks that its message be recalled.
impl Request for RecallHandle {
    type Operation = Recall;
    type Reply = ();

    fn to_operation(&self, _: &Node) -> Result<Recall> {
        Ok(Recall { topic: self.topic.clone(), shard: self.shard.clone(), unique_id: self.unique_id.clone() })
    }

    fn reply_of((): ()) -> Result<()> {
        Ok(())
    }
}

/// A message to be stored. Those of one call go to their shard together, so it is no [`Request`].
pub(crate) struct NewMessage {
    pub topic: String,
    pub message_type: MessageType,
    /// In the form in which they are stored.
    pub properties: String,
    pub body: Bytes,
    pub born_ms: i64,
    pub queue: u32,
    /// If the topic does not exist, it is to be created with this many queues.
    pub create_queues: Option<u32>,
}

/// Where a [`NewMessage`] was stored, and how safe it is.
#[derive(Clone)]
pub(crate) struct Stored {
    pub offset: Offset,
    pub position: Position,
    /// Set for a delayed message that can be recalled.
    pub recall_handle: Option<String>,
    pub durability: Durability,
}
