//! A consumer that calls a handler.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::member::Member;
use super::running::Running;
use super::{Consumer, Delivery};
use crate::{Queue, Received, Result};

/// A consumer whose messages go to a handler. Dropping it cancels the calls that are running, whose messages come again.
#[must_use = "dropping it stops the consumer"]
pub struct Workers {
    running: Running,
    _tasks: JoinSet<()>,
}

impl Workers {
    /// The queues that it reads now.
    pub fn queues(&self) -> Vec<Queue> {
        self.running.member.queues()
    }

    /// Starts no more calls, [waits](super::ConsumerBuilder::drain_timeout) for those that are running, commits, and
    /// leaves the group.
    pub async fn shutdown(self) -> Result<()> {
        self.running.shutdown().await
    }
}

impl Consumer {
    /// Calls `handler` for each message, [several at once](super::ConsumerBuilder::concurrency). `Ok` acknowledges the
    /// message. An error, a panic or a [timeout](super::ConsumerBuilder::handler_timeout) [retries](Delivery::retry) it.
    ///
    /// ```no_run
    /// # async fn charge(_: &[u8]) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: ogive_client::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let consumer = client.consumer("billing").subscribe("orders", "paid").start().await?;
    /// let workers = consumer.handle(|message| async move { charge(message.body()).await });
    /// tokio::signal::ctrl_c().await?;
    /// workers.shutdown().await?;
    /// # Ok(()) }
    /// ```
    pub fn handle<F, E: Display>(self, handler: impl Fn(Received) -> F + Send + Sync + 'static) -> Workers
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.start_workers(
            |member| member.deliver_one().map(|delivery| [delivery]),
            move |[delivery]| handler(Received::clone(delivery)),
        )
    }

    /// Like [`Consumer::handle`], with up to `count` messages of one queue, which succeed or fail together.
    pub fn handle_batches<F, E: Display>(
        self,
        count: usize,
        handler: impl Fn(Vec<Received>) -> F + Send + Sync + 'static,
    ) -> Workers
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.start_workers(
            move |member| member.deliver(count),
            move |batch| handler(batch.iter().map(|delivery| Received::clone(delivery)).collect()),
        )
    }

    /// `B` is a batch of deliveries. A single one is an array, so that it needs no allocation.
    fn start_workers<B, F, E: Display>(
        self,
        take: impl Fn(&Arc<Member>) -> Option<B> + Copy + Send + Sync + 'static,
        handler: impl Fn(&B) -> F + Send + Sync + 'static,
    ) -> Workers
    where
        B: IntoIterator<Item = Delivery, IntoIter: Send> + Send + Sync,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let running = self.into_running();
        let handler = Arc::new(handler);
        let mut tasks = JoinSet::new();
        for _ in 0..running.member.settings.concurrency {
            let member = running.member.clone();
            let handler = handler.clone();
            let work = async move {
                loop {
                    // An error was logged when it happened.
                    if let Ok(batch) = member.wait_for(|| take(&member)).await {
                        match call_handler(&member, async { handler(&batch).await }).await {
                            Ok(()) => ack_all(batch),
                            Err(failure) => retry_all(&member, batch, failure).await,
                        }
                    }
                    tokio::task::consume_budget().await;
                }
            };
            tasks.spawn_on(work, &running.member.runtime);
        }
        Workers { running, _tasks: tasks }
    }
}

/// Runs a call of the handler, and says how it failed if it did.
async fn call_handler<E: Display>(member: &Member, call: impl Future<Output = Result<(), E>>) -> Result<(), String> {
    let call = AssertUnwindSafe(call).catch_unwind().map(|outcome| match outcome {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("it panicked".into()),
    });
    let mut call = std::pin::pin!(call);

    // A handler that never waits needs no timer.
    if let Some(result) = call.as_mut().now_or_never() {
        return result;
    }
    let limit = member.settings.handler_timeout;
    match tokio::time::timeout(limit, call).await {
        Ok(result) => result,
        Err(_) => Err(format!("it took more than {limit:?}")),
    }
}

fn ack_all(batch: impl IntoIterator<Item = Delivery>) {
    for delivery in batch {
        delivery.ack();
    }
}

async fn retry_all(member: &Member, batch: impl IntoIterator<Item = Delivery>, failure: String) {
    tracing::warn!(group = %member.settings.group, ?failure, "the handler of a group failed");
    for delivery in batch {
        // It is boxed, so that it adds nothing to the future of a worker whose calls succeed.
        if let Err(error) = Box::pin(delivery.retry()).await {
            member.report(error);
        }
    }
}
