//! A consumer that is polled, and told where to read and when to commit.

use std::time::Duration;

use super::Position;
use super::builder::Sharing;
use super::member::Running;
use crate::{Error, Queue, Received, Result};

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
        let batch = tokio::time::timeout(wait, member.wait_for(|| member.deliver(count))).await;
        let settle = |delivery: super::Delivery| {
            let message = (*delivery).clone();
            delivery.ack();
            message
        };
        Ok(batch.unwrap_or(Ok(Vec::new()))?.into_iter().map(settle).collect())
    }

    /// Has the next poll of one of its queues start elsewhere, and returns that offset.
    pub async fn seek(&mut self, queue: &Queue, position: Position) -> Result<u64> {
        let offset = position.resolve(self.0.member.routes(), queue).await?;
        self.0.member.ledger.lock().find(queue).ok_or_else(|| not_mine(queue))?.jump(offset);
        Ok(offset)
    }

    /// The offset that [`PullConsumer::commit`] would store for one of its queues.
    pub fn position(&self, queue: &Queue) -> Result<u64> {
        Ok(self.0.member.ledger.lock().find(queue).ok_or_else(|| not_mine(queue))?.done())
    }

    /// Stores, for each of its queues, the offset behind the last message that was polled.
    pub async fn commit(&self) -> Result<()> {
        self.0.member.commit(None).await
    }

    /// Replaces the queues of a consumer that was started with [`assign`](super::ConsumerBuilder::assign), and waits
    /// until it reads just those.
    pub async fn assign(&mut self, mut queues: Vec<Queue>) -> Result<()> {
        let member = &self.0.member;
        if member.settings.sharing != Sharing::Assigned {
            return Err(Error::invalid("this consumer's queues are not assigned by hand"));
        }
        queues.sort();
        queues.dedup();
        member.assign(queues.clone())?;
        member.changed.notify_one();
        let taken = async {
            while member.queues() != queues {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let late = |_| Error::unreachable("a broker", "not every queue could be opened; the consumer keeps trying");
        tokio::time::timeout(member.links.timeout * 3, taken).await.map_err(late)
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
