//! A consumer that is polled, and told where to read and when to commit.

use std::time::Duration;

use super::Position;
use super::builder::Mode;
use super::running::Running;
use crate::{Error, Queue, Received, Result};

/// How often to look whether the queues that were assigned are being read.
const ASSIGNMENT_POLL: Duration = Duration::from_millis(5);

/// A consumer with no acknowledgements and no retries: [`PullConsumer::commit`] stores how far it has been polled.
/// A queue that passes to another member is read there from its last commit.
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn example(client: ogive_client::Client) -> ogive_client::Result<()> {
/// let mut consumer = client.consumer("archive").subscribe("orders", "*").pull().await?;
/// for message in consumer.poll(100, Duration::from_secs(5)).await? {
///     println!("{}", message.id());
/// }
/// consumer.commit().await?;
/// # Ok(()) }
/// ```
pub struct PullConsumer(pub(super) Running);

impl PullConsumer {
    /// Gives up to `count` messages of one queue, or none after `wait`. It is safe to cancel.
    pub async fn poll(&mut self, count: usize, wait: Duration) -> Result<Vec<Received>> {
        let member = &self.0.member;
        let Ok(batch) = tokio::time::timeout(wait, member.wait_for(|| member.deliver(count))).await else {
            return Ok(Vec::new());
        };

        let batch = batch?;
        let mut messages = Vec::with_capacity(batch.len());
        for delivery in batch {
            messages.push(Received::clone(&delivery));
            delivery.ack();
        }
        Ok(messages)
    }

    /// Has the next poll of one of its queues start elsewhere, and returns that offset.
    pub async fn seek(&mut self, queue: &Queue, position: Position) -> Result<u64> {
        let offset = position.resolve(self.0.member.routes(), queue).await?;
        let mut buffers = self.0.member.buffers.lock();
        let buffer = buffers.find(queue).ok_or_else(|| not_mine(queue))?;
        buffer.seek(offset);
        Ok(offset.0)
    }

    /// The offset that [`PullConsumer::commit`] would store for one of its queues.
    pub fn position(&self, queue: &Queue) -> Result<u64> {
        let mut buffers = self.0.member.buffers.lock();
        let buffer = buffers.find(queue).ok_or_else(|| not_mine(queue))?;
        Ok(buffer.committable().0)
    }

    /// Stores, for each of its queues, the offset behind the last message that was polled.
    pub async fn commit(&self) -> Result<()> {
        self.0.member.commit_all().await
    }

    /// Replaces the queues of a consumer that was started with [`assign`](super::ConsumerBuilder::assign), and waits
    /// until it reads just those.
    pub async fn assign(&mut self, mut queues: Vec<Queue>) -> Result<()> {
        let member = &self.0.member;
        if member.settings.mode != Mode::Assigned {
            return Err(Error::invalid("this consumer's queues are not assigned by hand"));
        }

        queues.sort();
        queues.dedup();
        member.assign(queues.clone())?;
        member.rebalance.notify_one();

        let taken = async {
            while member.queues() != queues {
                tokio::time::sleep(ASSIGNMENT_POLL).await;
            }
        };
        let late = |_| Error::unreachable("a broker", "not every queue could be opened; the consumer keeps trying");
        tokio::time::timeout(member.connections.timeout * 3, taken).await.map_err(late)
    }

    /// The queues that it reads now.
    pub fn queues(&self) -> Vec<Queue> {
        self.0.member.queues()
    }

    /// Leaves the group, without committing.
    pub async fn shutdown(self) -> Result<()> {
        self.0.shutdown().await
    }
}

fn not_mine(Queue { topic, broker_name, queue_id }: &Queue) -> Error {
    Error::NotFound(format!("this consumer does not read queue {queue_id} of {topic} on {broker_name}"))
}
