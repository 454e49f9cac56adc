//! The task that samples the shard.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Result;

use crate::Service;

const PERIOD: Duration = Duration::from_secs(2);
/// The pause after a sample is this many times as long as the sample took, which bounds its share of one core.
const PAUSE_PER_WORK: u32 = 200;
const LONGEST_PERIOD: Duration = Duration::from_secs(30);

impl Service {
    /// Samples the shard, for the console's charts and for the doctor. It must be spawned once, and ends when the service
    /// is dropped.
    pub fn watch(self: &Arc<Self>) -> impl Future<Output = ()> + Send + use<> {
        let weak = Arc::downgrade(self);
        async move {
            while let Some(service) = weak.upgrade() {
                // A sample that cannot be taken leaves a gap in the charts, and the doctor reports the disk's trouble.
                let is_shown = service.cluster().is_none() || service.leads();
                let took = if is_shown {
                    service.inspect(take_sample).await.unwrap_or(Duration::ZERO)
                } else {
                    Duration::ZERO
                };
                drop(service);
                tokio::time::sleep((took * PAUSE_PER_WORK).clamp(PERIOD, LONGEST_PERIOD)).await;
            }
        }
    }
}

/// Returns how long it took.
fn take_sample(service: &Service) -> Result<Duration> {
    let clock = &**service.node().clock();
    let began = clock.uptime();
    let backlogs = service.shard().backlogs().list(None, None);
    let stats = service.shard().stats().get()?;
    let replicas: Vec<_> = service.replicas().into_iter().map(|replica| replica.name).collect();

    service.watch.lock().add_sample(clock, &stats, &backlogs, &replicas);
    Ok(clock.uptime() - began)
}
