//! What consumers do that read queues by offset: pulls, commits, retries and queue locks.

use std::time::Duration;

use ogive_broker::{Filter, Outcome, Pull, Pulled};
use ogive_model::{Offset, Position, Result, name};

use crate::{Call, Operation};

/// Reads a queue's next messages, and may wait for them.
#[derive(Debug, Clone)]
pub struct PullMessages {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
    /// The first offset that is wanted. Without one, the reply says where the queue starts.
    pub offset: Option<Offset>,
    /// The most messages to return.
    pub max_messages: u32,
    /// The most bytes to return, unless one message is larger.
    pub max_bytes: usize,
    /// The group's offset, to be stored on the way.
    pub commit: Option<Offset>,
    /// How long to wait for a message.
    pub hold: Duration,
    /// Which messages.
    pub filter: Filter,
}

impl Operation for PullMessages {
    type Reply = Pulled;

    #[expect(clippy::manual_async_fn, reason = "an `async fn` would keep `self` twice for as long as the pull is held")]
    fn run(self, call: &Call) -> impl Future<Output = Result<Pulled>> {
        async move {
            let Some(offset) = self.offset else {
                let bounds = call.shard().lookup().bounds(&self.topic, self.queue);
                return Ok(Pulled { outcome: Outcome::Moved, next: bounds.start, bounds, next_node: 0 });
            };
            let pull = Pull {
                group: &self.group,
                topic: &self.topic,
                queue: self.queue,
                offset,
                max_messages: self.max_messages,
                max_bytes: self.max_bytes,
                commit: self.commit,
                hold: self.hold,
                filter: self.filter,
            };
            call.shard().pulls().pull(call.connection(), pull, call.closing()).await
        }
    }
}

/// A pull in the group of tools that commits nothing. That is no more than a look-up, and takes no grant for a group.
#[derive(Debug, Clone)]
pub struct PeekMessages(pub(crate) PullMessages);

impl PeekMessages {
    /// Whether a pull is such a one.
    pub fn is(pull: &PullMessages) -> bool {
        pull.group == name::TOOLS_GROUP && pull.commit.is_none()
    }

    /// For a pull that [`PeekMessages::is`] one.
    pub fn new(pull: PullMessages) -> Self {
        assert!(Self::is(&pull), "any other pull takes a grant for its group");
        Self(pull)
    }
}

impl Operation for PeekMessages {
    type Reply = Pulled;

    fn run(self, call: &Call) -> impl Future<Output = Result<Pulled>> {
        self.0.run(call)
    }
}

/// Gives the offset from which a member should read a queue, if its group has one there.
#[derive(Debug, Clone)]
pub struct GetGroupOffset {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
    /// Whether the shard may choose where a group that has no offset starts.
    pub may_choose_start: bool,
}

impl Operation for GetGroupOffset {
    type Reply = Option<Offset>;

    async fn run(self, call: &Call) -> Result<Option<Offset>> {
        let member = call.member(&self.group);
        let offsets = call.shard().offsets();
        if self.may_choose_start {
            offsets.start(&member, &self.group, &self.topic, self.queue).await
        } else {
            Ok(offsets.committed_for(&member, &self.group, &self.topic, self.queue))
        }
    }

    fn member_of(&self) -> Option<&str> {
        Some(&self.group)
    }
}

/// Stores how far a member has consumed a queue.
#[derive(Debug, Clone)]
pub struct CommitOffset {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue: u32,
    /// The first offset that is not consumed.
    pub offset: Offset,
    /// Whether the client waits for a reply. If not, the offset is logged with others within a second.
    pub is_awaited: bool,
}

impl Operation for CommitOffset {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let offsets = call.shard().offsets();
        offsets.commit(&call.member(&self.group), &self.group, &self.topic, self.queue, self.offset)?;
        if self.is_awaited {
            offsets.persist(call.connection()).await?;
        }
        Ok(())
    }

    fn member_of(&self) -> Option<&str> {
        Some(&self.group)
    }
}

/// Schedules the retry of a message that a consumer has failed on, or makes it a dead letter.
#[derive(Debug, Clone)]
pub struct RetryMessage {
    /// The consumer group.
    pub group: String,
    /// Where the message lies.
    pub position: Position,
    /// Above zero it picks the delay level, zero leaves that to the group, and below zero gives up at once.
    pub level: i32,
    /// The consumer's own limit on retries.
    pub max_retries: Option<i32>,
}

impl Operation for RetryMessage {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        call.shard().retries().retry(call.connection(), &self.group, self.position, self.level, self.max_retries).await
    }
}

/// The queues that a member wants to consume in order.
#[derive(Debug, Clone)]
pub struct QueueLocks {
    /// The consumer group.
    pub group: String,
    /// The member's id.
    pub client_id: String,
    /// Each by its topic and its number.
    pub queues: Vec<(String, u32)>,
}

impl QueueLocks {
    pub(crate) fn topics(&self) -> Vec<&str> {
        self.queues.iter().map(|(topic, _)| topic.as_str()).collect()
    }
}

/// Takes or renews locks, and says for each queue whether it is now held.
#[derive(Debug, Clone)]
pub struct LockQueues(pub QueueLocks);

impl Operation for LockQueues {
    type Reply = Vec<bool>;

    async fn run(self, call: &Call) -> Result<Vec<bool>> {
        let QueueLocks { group, client_id, queues } = self.0;
        call.shard().locks().lock(group, client_id, queues).await
    }
}

/// Releases those of the locks that the member holds.
#[derive(Debug, Clone)]
pub struct UnlockQueues(pub QueueLocks);

impl Operation for UnlockQueues {
    type Reply = ();

    async fn run(self, call: &Call) -> Result<()> {
        let QueueLocks { group, client_id, queues } = self.0;
        call.shard().locks().unlock(group, client_id, queues).await
    }
}
