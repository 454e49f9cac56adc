//! The way back to a client: all that a node tells or asks its clients, whatever their protocol.

use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ogive_model::message::{Message, OffsetId};
use ogive_model::{ErrorKind, Offset, Result};

/// The way back to one client. Each front implements it for its protocol, and no method may block.
///
/// The provided methods answer with an error, for a protocol that has no such request.
pub trait ClientChannel: Send + Sync {
    /// The client's address.
    fn address(&self) -> SocketAddr;

    /// The client's user, while access control is on.
    fn user(&self) -> Option<&str> {
        None
    }

    /// Tells the client that a group's members have changed, so that it divides the queues anew.
    ///
    /// The members are locked meanwhile, so it must not call back into [`crate::Members`].
    fn members_changed(&self, group: &str);

    /// Asks the client for its verdict on a half message that `shard` holds. False if it could not be asked.
    fn check_transaction(&self, shard: &str, half: &Message<'_>) -> bool;

    /// Hands a reply to the requester that waits for it, and completes once the requester has taken it.
    fn push_reply<'a>(&'a self, _reply: Reply<'a>, _timeout: Duration) -> BoxFuture<'a, Result<()>> {
        Box::pin(ready(cannot("take a reply")))
    }

    /// Tells a broadcasting member, which keeps its own offsets, where an operator has moved its group.
    fn push_offsets(&self, _reset: &OffsetReset<'_>) -> Result<()> {
        cannot("be told its offsets")
    }

    /// Tells a member to give up lite topics that another member of its group has claimed.
    fn give_up_lite_topics(&self, _group: &str, _lite_topics: &[String]) -> Result<()> {
        cannot("give up lite topics")
    }

    /// Asks a member for the offsets that it holds in its memory for a group and a topic.
    fn own_offsets<'a>(
        &'a self,
        _group: &'a str,
        _topic: &'a str,
        _timeout: Duration,
    ) -> BoxFuture<'a, Result<Vec<OwnOffset>>> {
        Box::pin(ready(cannot("tell its offsets")))
    }

    /// Asks a member how it is running. The answer is in the client's own format.
    fn running_status<'a>(&'a self, _request: StatusRequest<'a>, _timeout: Duration) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(ready(cannot("tell its status")))
    }

    /// Asks a member to consume one message at once. The answer is in the client's own format.
    fn consume_now<'a>(&'a self, _request: ConsumeRequest<'a>, _timeout: Duration) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(ready(cannot("be given one message")))
    }
}

fn cannot<T>(what: &str) -> Result<T> {
    Err(ErrorKind::Failed.because(format!("a client of that protocol cannot {what}")))
}

/// The channel of a client that cannot be reached, such as one of the HTTP API. It holds the client's address.
#[derive(Debug, Clone, Copy)]
pub struct NoChannel(pub SocketAddr);

impl ClientChannel for NoChannel {
    fn address(&self) -> SocketAddr {
        self.0
    }

    fn members_changed(&self, _group: &str) {}

    fn check_transaction(&self, _shard: &str, _half: &Message<'_>) -> bool {
        false
    }
}

/// How long a requester has to take its reply.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// The answer to a request, on its way to the requester.
#[derive(Debug, Clone, Copy)]
pub struct Reply<'a> {
    /// The message as the responder sent it. Its stamp holds the queue that the responder named and the present time.
    pub message: Message<'a>,
    /// The responder's producer group.
    pub producer_group: &'a str,
    /// With how many queues the responder would have had the topic created.
    pub create_queues: Option<u32>,
}

/// Where an operator has moved a group in one topic.
#[derive(Debug, Clone, Copy)]
pub struct OffsetReset<'a> {
    /// The group.
    pub group: &'a str,
    /// The topic.
    pub topic: &'a str,
    /// The shard that holds the queues.
    pub shard: &'a str,
    /// Each queue with its new offset.
    pub offsets: &'a [(u32, Offset)],
    /// The store time that the operator named, or -1 for none.
    pub time_ms: i64,
    /// Whether offsets may have moved forward.
    pub is_forced: bool,
    /// The [`crate::Member::language`] of the member that is told, since clients differ in the encoding that they read.
    pub language: &'a str,
}

/// How far a member says that it has consumed one queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnOffset {
    /// The topic.
    pub topic: String,
    /// The shard that holds the queue.
    pub shard: String,
    /// The queue's number, as the client gave it.
    pub queue: i32,
    /// The offset as the client gave it, which is negative if it has none.
    pub offset: i64,
}

/// A question about how a member is running.
#[derive(Debug, Clone, Copy)]
pub struct StatusRequest<'a> {
    /// The member's group.
    pub group: &'a str,
    /// The member's id.
    pub client_id: &'a str,
    /// Whether to include the stacks of its threads.
    pub with_stacks: bool,
}

/// A stored message that a member is to consume outside its usual order.
#[derive(Debug, Clone, Copy)]
pub struct ConsumeRequest<'a> {
    /// The member's group.
    pub group: &'a str,
    /// The member's id.
    pub client_id: &'a str,
    /// The shard that holds the message.
    pub shard: &'a str,
    /// The id by which the operator named the message.
    pub id: OffsetId,
    /// The message in its stored layout.
    pub message: &'a [u8],
}
