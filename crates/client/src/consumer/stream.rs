//! A consumer as a stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;

use super::Delivery;
use super::running::Running;
use crate::{Queue, Result};

/// An endless stream of [`Delivery`]s, of which any number may be in hand at once, unless the consumer is
/// [orderly](super::ConsumerBuilder::orderly). Waiting for the next one is safe to cancel.
///
/// Lost connections and absent brokers are ridden out. An error in the stream is one that needs a person, such as a
/// group that does not exist and may not be created, and the consumer keeps trying after it.
///
/// Dropped, it shuts down in the background, which a runtime that ends cuts short. Prefer [`Consumer::shutdown`].
pub struct Consumer {
    running: Running,
    /// Completes when it is worth looking again. The mutex only makes this `Sync`.
    arrival: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Consumer {
    pub(super) fn new(running: Running) -> Self {
        Self { running, arrival: Mutex::new(None) }
    }

    /// Waits for a message, and gives it with those that are ready behind it in its queue, up to `count` in all.
    pub async fn next_batch(&mut self, count: usize) -> Result<Vec<Delivery>> {
        // A wait that the stream has left behind would take the signal.
        *self.arrival.get_mut() = None;
        self.running.member.wait_for(|| self.running.member.deliver(count)).await
    }

    /// The queues that it reads now.
    pub fn queues(&self) -> Vec<Queue> {
        self.running.member.queues()
    }

    /// The offset before which every message of one of its queues is settled, or was filtered out.
    pub fn position(&self, queue: &Queue) -> Option<u64> {
        self.running.member.buffers.lock().find(queue).map(|buffer| buffer.committable().0)
    }

    /// Stores the offsets now.
    pub async fn commit(&self) -> Result<()> {
        self.running.member.commit_all().await
    }

    /// Stops pulling, [waits](super::ConsumerBuilder::drain_timeout) for the deliveries in hand, commits, and leaves the
    /// group. What was pulled but not handed out is left to the next member.
    pub async fn shutdown(self) -> Result<()> {
        self.running.shutdown().await
    }

    pub(super) fn into_running(self) -> Running {
        self.running
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { running: Running { member, .. }, arrival } = self.get_mut();
        let arrival = arrival.get_mut();
        loop {
            if let Some(delivery) = member.deliver_one() {
                return Poll::Ready(Some(Ok(delivery)));
            }
            if let Some(error) = member.take_error() {
                return Poll::Ready(Some(Err(error)));
            }

            let notified = arrival.get_or_insert_with(|| member.arrival.clone().notified_owned().boxed());
            ready!(notified.poll_unpin(context));
            *arrival = None;
        }
    }
}
