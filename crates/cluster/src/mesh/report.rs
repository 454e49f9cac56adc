//! What a node tells the others of itself. It goes as JSON, so it can gain fields.

use std::collections::BTreeMap;

use ogive_model::{Position, Term};
use serde::{Deserialize, Serialize};

use super::Mesh;
use crate::forward::ClockTime;

/// One node at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReport {
    /// Its release of Ogive.
    pub release: String,
    /// It has been told to stop.
    pub is_stopping: bool,
    /// About how much it can store before it refuses sends.
    pub room_bytes: u64,
    /// How much of its disk is in use.
    pub disk_percent: u8,
    /// Why one of its replicas cannot write.
    pub fault: Option<String>,
    /// `brokerPermission` forbids sends.
    pub refuses_sends: bool,
    /// Whether it checks who its clients are, once it has said so.
    pub authenticates: Option<bool>,
    /// By shard, the catalog included.
    pub replicas: BTreeMap<String, ReplicaReport>,
}

/// One of its replicas.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicaReport {
    /// The term that it is in.
    pub term: Term,
    /// It takes writes.
    pub leads: bool,
    /// It hears from a leader that has yet to join, and so gives no report.
    pub follows_outsider: bool,
    /// Set while it rests or offers to, with a log of so many frames.
    pub rests_at: Option<u64>,
    /// Of a leader: the epoch of the placement whose voters it has.
    pub settled: Option<u64>,
    /// Of a leader: the revision up to which it has followed the catalog.
    pub followed: Option<Position>,
    /// Of a leader: differs whenever its groups' members may.
    pub members_version: u64,
    /// About how large it is.
    pub bytes: u64,
}

/// Tells one state of a node's report from the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ReportVersion {
    run: u64,
    count: u64,
}

impl ReportVersion {
    pub fn is_same_run(self, other: Self) -> bool {
        self.run == other.run
    }

    /// Pulses can overtake each other, since two nodes call each other.
    pub fn is_after(self, known: Option<Self>) -> bool {
        known.is_none_or(|known| known.run != self.run || known.count < self.count)
    }
}

pub(super) struct OwnReport {
    pub report: NodeReport,
    pub version: ReportVersion,
    /// The version with the last change that no node may wait for.
    pub urgent: ReportVersion,
}

impl OwnReport {
    pub fn new(clock: ClockTime) -> Self {
        let version = ReportVersion { run: clock.run(), count: 0 };
        Self { report: NodeReport::default(), version, urgent: version }
    }
}

impl Mesh {
    /// Changes what this node says of itself, but not of its replicas.
    pub fn report_node(&self, change: impl FnOnce(&mut NodeReport)) {
        let mut own = self.own.lock();
        let replicas = std::mem::take(&mut own.report.replicas);
        let before = own.report.clone();
        change(&mut own.report);
        let is_change = own.report != before;
        let is_urgent =
            own.report.is_stopping != before.is_stopping || own.report.refuses_sends != before.refuses_sends;
        own.report.replicas = replicas;
        if is_change {
            self.publish(&mut own, is_urgent);
        }
    }

    /// Changes what this node says of its replica of `shard`, if it has one.
    pub fn report_replica(&self, shard: &str, change: impl FnOnce(&mut ReplicaReport)) {
        let mut own = self.own.lock();
        let Some(replica) = own.report.replicas.get_mut(shard) else { return };
        let before = *replica;
        change(replica);
        let is_urgent = replica.leads != before.leads || (replica.leads && replica.term != before.term);
        if *replica != before {
            self.publish(&mut own, is_urgent);
        }
    }

    pub(super) fn set_has_replica(&self, shard: &str, has_it: bool) {
        let mut own = self.own.lock();
        let removed = own.report.replicas.remove(shard);
        if has_it {
            own.report.replicas.insert(shard.into(), ReplicaReport::default());
        }
        self.publish(&mut own, removed.is_some_and(|replica| replica.leads));
    }

    fn publish(&self, own: &mut OwnReport, is_urgent: bool) {
        own.version.count += 1;
        if is_urgent {
            own.urgent = own.version;
            self.urgent.send_replace(());
        }
        self.news.send_replace(());
    }
}
