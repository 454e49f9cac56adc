//! Telling the other nodes how this one is, and acting on what they tell.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::Permission;
use tokio::time::{sleep, timeout};

use super::Cluster;

const REPORT_PERIOD: Duration = Duration::from_millis(500);
const DISK_PERIOD: Duration = Duration::from_secs(2);
/// Figures are rounded to these, so that the report of a quiet node stays the same.
const SIZE_STEP: u64 = 64 << 10;
const ROOM_STEP: u64 = 64 << 20;
/// A burst of news is acted on at once, and then once more after this.
const NEWS_PAUSE: Duration = Duration::from_millis(10);

impl Cluster {
    /// It never returns.
    pub(super) async fn keep_reporting(&self) {
        // Apart, since a disk that stalls must not keep the node from saying so.
        let of_replicas = async {
            loop {
                self.report_replicas();
                sleep(REPORT_PERIOD).await;
            }
        };
        let of_disk = async {
            loop {
                self.report_disk().await;
                sleep(DISK_PERIOD).await;
            }
        };
        tokio::join!(of_replicas, of_disk);
    }

    fn report_replicas(&self) {
        let mut fault = None;
        for service in self.all_gateways().iter().filter_map(|gateway| gateway.local()) {
            fault = fault.or_else(|| service.write_fault());
            let members_version = if service.leads() { service.members().version() } else { 0 };
            let is_resting = service.raft().is_some_and(|raft| raft.is_resting());
            let bytes = (!is_resting).then(|| service.shard().store().totals().bytes.next_multiple_of(SIZE_STEP));
            self.mesh().report_replica(service.shard_name(), |report| {
                report.members_version = members_version;
                report.bytes = bytes.unwrap_or(report.bytes);
            });
        }
        let takes_sends = self.parts.node.settings().permission.allows(Permission::WRITE);
        let authenticates = self.authenticates();
        self.mesh().report_node(|report| {
            report.release = env!("CARGO_PKG_VERSION").into();
            report.fault = fault.map(|fault| fault.reason);
            report.refuses_sends = !takes_sends;
            report.authenticates = authenticates;
        });
    }

    async fn report_disk(&self) {
        let catalog = self.parts.catalog.clone();
        // If it cannot be found out, the last figures stay, and the catalog's own tasks log why.
        let Ok(Ok(space)) = self.parts.node.threads().run_blocking(move || catalog.store().space()).await else {
            return;
        };
        let reserve = self.parts.node.settings().reserve_bytes(space.total_bytes());
        let room = space.free_bytes.saturating_sub(reserve);
        self.mesh().report_node(|report| {
            report.room_bytes = if room < ROOM_STEP { room } else { room - room % ROOM_STEP };
            report.disk_percent = (space.used_share() * 100.0).round() as u8;
        });
    }

    /// Directs each gateway to its shard's leader. It never returns.
    pub(super) async fn keep_directing(self: &Arc<Self>) {
        let mut news = self.mesh().watch_news();
        loop {
            news.mark_unchanged();
            let leaders = self.mesh().leaders();
            for gateway in self.all_gateways() {
                let leader = leaders.get(gateway.shard());
                gateway.direct(leader);
                if let Some(leader) = leader {
                    self.refresh_standby(&gateway, leader);
                }
            }
            sleep(NEWS_PAUSE).await;
            _ = timeout(2 * REPORT_PERIOD, news.changed()).await;
        }
    }
}
