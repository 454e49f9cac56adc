//! The task that samples the shard.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Result;
use ogive_node::clock::on_the_beat;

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
                // With half a period to spare, no two samples are so close that their rate means little.
                let pause = (took * PAUSE_PER_WORK).clamp(PERIOD, LONGEST_PERIOD) + PERIOD / 2;
                let pause = on_the_beat(pause, PERIOD, service.node().clock().uptime());
                drop(service);
                tokio::time::sleep(pause).await;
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
