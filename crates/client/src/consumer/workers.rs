//! A consumer that calls a handler.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::member::{Member, Running};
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
        self.employ(|member| member.deliver_one().map(|one| [one]), move |[one]| handler((**one).clone()))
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
        self.employ(
            move |member| member.deliver(count),
            move |batch| handler(batch.iter().map(|one| (**one).clone()).collect()),
        )
    }

    fn employ<B, F, E: Display>(
        self,
        take: impl Fn(&Arc<Member>) -> Option<B> + Copy + Send + Sync + 'static,
        handler: impl Fn(&B) -> F + Send + Sync + 'static,
    ) -> Workers
    where
        B: IntoIterator<Item = Delivery, IntoIter: Send> + Send + Sync,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let (running, handler, mut tasks) = (self.into_running(), Arc::new(handler), JoinSet::new());
        for _ in 0..running.member.settings.concurrency {
            let (member, handler) = (running.member.clone(), handler.clone());
            let work = async move {
                loop {
                    // A fault was logged when it happened.
                    if let Ok(batch) = member.wait_for(|| take(&member)).await {
                        let succeeded = attempt(&member, async { handler(&batch).await }).await;
                        settle(&member, batch, succeeded).await;
                    }
                    tokio::task::consume_budget().await;
                }
            };
            tasks.spawn_on(work, &running.member.runtime);
        }
        Workers { running, _tasks: tasks }
    }
}

async fn attempt<E: Display>(member: &Member, call: impl Future<Output = Result<(), E>>) -> bool {
    let limit = member.settings.handler_timeout;
    let call = AssertUnwindSafe(call).catch_unwind().map(|outcome| match outcome {
        Ok(result) => result.err().map(|error| format!("failed: {error}")),
        Err(_) => Some("panicked".into()),
    });
    let mut call = std::pin::pin!(call);
    // A handler that never waits needs no timer.
    let failure = match call.as_mut().now_or_never() {
        Some(failure) => failure,
        None => tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Some(format!("took more than {limit:?}"))),
    };
    let Some(failure) = failure else { return true };
    tracing::warn!("the handler of group {} {failure}", member.settings.group);
    false
}

async fn settle(member: &Member, batch: impl IntoIterator<Item = Delivery>, succeeded: bool) {
    for delivery in batch {
        if succeeded {
            delivery.ack();
        } else if let Err(error) = Box::pin(delivery.retry()).await {
            member.report(error);
        }
    }
}
