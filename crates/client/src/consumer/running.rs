//! How a consumer starts and ends.

use std::sync::Arc;

use ogive_model::name;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::member::Member;
use super::rebalance::Rebalancer;
use super::{ConsumerBuilder, Filter};
use crate::{Error, Queue, Result};

/// A member at work. When it is dropped, it shuts down in the background.
pub(super) struct Running {
    pub member: Arc<Member>,
    task: JoinHandle<Result<()>>,
    stop: DropGuard,
}

impl Running {
    pub async fn start(mut settings: ConsumerBuilder, assigned: Vec<Queue>) -> Result<Self> {
        name::check_group(&settings.group).map_err(Error::invalid)?;
        if settings.subscriptions.is_empty() {
            return Err(Error::invalid("a consumer must subscribe to a topic"));
        }
        for topic in settings.subscriptions.keys() {
            name::check_topic(topic).map_err(Error::invalid)?;
        }
        if settings.has_retry_topic() {
            settings.subscriptions.insert(name::retry_topic(&settings.group), Filter::all());
        }

        let member = Member::new(settings).await?;
        member.assign(assigned)?;
        let stop = member.stopping.clone().drop_guard();
        let rebalancer = Rebalancer::start(member.clone()).await?;
        Ok(Self { member, task: tokio::spawn(rebalancer.run()), stop })
    }

    pub async fn shutdown(self) -> Result<()> {
        drop(self.stop);
        self.task.await.map_err(Error::consumer_failed)?
    }
}
