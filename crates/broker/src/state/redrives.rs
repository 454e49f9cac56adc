//! The redrives that are under way: for each group, which of its dead letters it is to get back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ogive_model::{Offset, QueueId};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::rate_limiter::RateLimiter;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Redrive {
    /// Where it stops in each queue of the dead-letter topic. Letters that die later, or again, are not part of it.
    pub ends: Vec<(QueueId, Offset)>,
    pub per_second: Option<u32>,
}

impl Redrive {
    /// The offsets that are left in each queue that has some. `bounds` says what a queue holds.
    pub fn left(&self, bounds: impl Fn(QueueId) -> Range<Offset>) -> impl Iterator<Item = (QueueId, Range<Offset>)> {
        let left = self.ends.iter().map(move |&(queue, end)| {
            let held = bounds(queue);
            (queue, held.start..held.end.min(end))
        });
        left.filter(|(_, offsets)| !offsets.is_empty())
    }

    /// How many letters are left.
    pub fn count(&self, bounds: impl Fn(QueueId) -> Range<Offset>) -> u64 {
        self.left(bounds).map(|(_, offsets)| offsets.end - offsets.start).sum()
    }
}

#[derive(Clone)]
pub(crate) struct RunningRedrive {
    pub redrive: Redrive,
    /// This is volatile.
    pub limiter: Option<Arc<RateLimiter>>,
}

#[derive(Default)]
pub(crate) struct RedriveTable(BTreeMap<String, RunningRedrive>);

impl RedriveTable {
    pub fn get(&self, group: &str) -> Option<&Redrive> {
        Some(&self.0.get(group)?.redrive)
    }

    /// A copy of each, with its group.
    pub fn to_vec(&self) -> Vec<(String, RunningRedrive)> {
        self.0.clone().into_iter().collect()
    }

    pub(super) fn set(&mut self, group: &str, redrive: Option<Redrive>) {
        if let Some(redrive) = redrive {
            let limiter = redrive.per_second.map(|rate| Arc::new(RateLimiter::new(rate)));
            self.0.insert(group.into(), RunningRedrive { redrive, limiter });
        } else {
            self.0.remove(group);
        }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        self.0.iter().map(|(group, own)| Change::Redrive { group: group.clone(), redrive: Some(own.redrive.clone()) })
    }
}
