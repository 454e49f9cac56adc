//! The filters with which a group pops one topic.
//!
//! The group admits what any of them selects. While it may hold a message that one of them does not select, its leases
//! are *mixed*, and each filter has a *selection*: those of the admitted messages that it is known to select. The
//! filters are logged, and their selections are volatile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_filter::Selector;
use ogive_model::Offset;
use parking_lot::Mutex;

use super::REDRIVE_QUEUE;
use super::queue::QueueLeases;
use super::records::QueueOffset;

/// All filters of a group in a topic, as one record sets them.
pub(crate) struct FilterSet {
    pub selectors: Vec<Selector>,
    pub is_mixed: bool,
}

/// What a filter selects in a stretch of one queue.
pub(crate) struct SelectedStretch {
    pub queue: u32,
    pub from: Offset,
    pub until: Offset,
    pub selected: Vec<Offset>,
}

/// What [`PopFilters::sweep`] has found.
pub(crate) struct Sweep {
    /// The messages that no filter selects.
    pub unwanted: Vec<QueueOffset>,
    /// The only filter that is left, if it is known to select every other message.
    pub sole_selector: Option<Selector>,
}

/// Which of a queue's admitted messages a filter selects.
#[derive(Default)]
struct Selection {
    /// Nothing is known from this offset on.
    until: Offset,
    offsets: BTreeSet<Offset>,
}

pub(crate) struct PopFilter {
    selector: Selector,
    used_at: Mutex<Duration>,
    has_members: bool,
    /// There is one for each queue while the leases are mixed.
    selections: BTreeMap<u32, Selection>,
}

impl PopFilter {
    fn new(selector: Selector) -> Self {
        Self { selector, used_at: Mutex::default(), has_members: false, selections: BTreeMap::new() }
    }

    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    /// The uptime at which it was last known to be in use, or zero if it never was on this node.
    pub fn used_at(&self) -> Duration {
        *self.used_at.lock()
    }

    /// Whether a member subscribed to it at the last review.
    pub fn has_members(&self) -> bool {
        self.has_members
    }

    /// The admitted messages of a queue that it is known to select.
    pub fn selected(&self, queue: u32) -> &BTreeSet<Offset> {
        static NONE: BTreeSet<Offset> = BTreeSet::new();
        self.selections.get(&queue).map_or(&NONE, |selection| &selection.offsets)
    }

    /// The offset from which it is not known what it selects in a queue.
    pub fn known_until(&self, queue: u32) -> Offset {
        if self.selector == Selector::All {
            return Offset::MAX;
        }
        self.selections.get(&queue).map_or(Offset::ZERO, |selection| selection.until)
    }
}

#[derive(Default)]
pub(crate) struct PopFilters {
    all: Vec<PopFilter>,
    is_mixed: bool,
    pub(super) is_logged: bool,
    /// For each queue, the offset before which each admitted message is selected by some filter.
    swept_until: BTreeMap<u32, Offset>,
}

impl PopFilters {
    pub fn all(&self) -> &[PopFilter] {
        &self.all
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn is_mixed(&self) -> bool {
        self.is_mixed
    }

    /// A log of format 1 cannot hold them.
    pub fn is_logged(&self) -> bool {
        self.is_logged
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.all.iter().map(PopFilter::selector)
    }

    /// All selectors but one.
    pub fn others(&self, own: &Selector) -> impl Iterator<Item = &Selector> {
        self.selectors().filter(move |selector| *selector != own)
    }

    pub fn find(&self, selector: &Selector) -> Option<&PopFilter> {
        self.all.iter().find(|filter| filter.selector == *selector)
    }

    /// The filter, if a pop with it may not take every admitted message.
    pub fn restriction(&self, selector: &Selector) -> Option<&PopFilter> {
        if self.is_mixed && *selector != Selector::All { self.find(selector) } else { None }
    }

    /// Volatile: renews a filter's claim. False if it has none.
    pub fn note_use(&self, selector: &Selector, uptime: Duration) -> bool {
        let Some(filter) = self.find(selector) else { return false };
        *filter.used_at.lock() = uptime;
        true
    }

    /// A filter counts as used until the review that finds its last member gone.
    pub(super) fn note_members(&mut self, of_members: &[Selector], uptime: Duration) {
        for filter in &mut self.all {
            let has_members = of_members.contains(&filter.selector);
            if has_members || filter.has_members {
                *filter.used_at.get_mut() = uptime;
            }
            filter.has_members = has_members;
        }
    }

    /// Takes what is new of some stretches. One that has left an admitted message out is void. False if the filter
    /// needs no selection.
    pub(super) fn note_selections(
        &mut self,
        queues: &BTreeMap<u32, QueueLeases>,
        selector: &Selector,
        stretches: Vec<SelectedStretch>,
    ) -> bool {
        if !self.is_mixed {
            return false;
        }
        let Some(filter) = self.all.iter_mut().find(|filter| filter.selector == *selector) else { return false };
        for SelectedStretch { queue, from, until, selected } in stretches {
            // A reset may have cleared the queue since it was read.
            let Some(leases) = queues.get(&queue) else { continue };
            let selection = filter.selections.entry(queue).or_default();
            if leases.offsets_from(selection.until).next().is_none_or(|first| first >= from) {
                selection.offsets.extend(selected.into_iter().filter(|offset| leases.get(*offset).is_some()));
                selection.until = selection.until.max(until.min(leases.cursor()));
            }
        }
        true
    }

    /// Looks for messages that no filter selects any more. One that was delivered before, or redriven, is still owed to
    /// the group, and is added to every selection.
    pub(super) fn sweep(&mut self, queues: &BTreeMap<u32, QueueLeases>) -> Sweep {
        let mut unwanted = Vec::new();
        let mut is_all_known = true;
        if self.find(&Selector::All).is_none() {
            for (&queue, leases) in queues {
                let known_until = self.sweep_queue(queue, leases, &mut unwanted);
                is_all_known &= leases.offsets_from(known_until).next().is_none();
            }
        }
        let sole_selector = match &self.all[..] {
            [only] if is_all_known => Some(only.selector.clone()),
            _ => None,
        };
        Sweep { unwanted, sole_selector }
    }

    /// Returns the offset up to which every filter's selection is known.
    fn sweep_queue(&mut self, queue: u32, leases: &QueueLeases, unwanted: &mut Vec<QueueOffset>) -> Offset {
        let until = self.all.iter().map(|filter| filter.known_until(queue)).min().unwrap_or(Offset::ZERO);
        let from = self.swept_until.insert(queue, until).unwrap_or(Offset::ZERO);
        for offset in leases.offsets_from(from).take_while(|offset| *offset < until) {
            if self.all.iter().any(|filter| filter.selected(queue).contains(&offset)) {
                continue;
            }
            let was_delivered = leases.get(offset).is_some_and(|message| message.lease.is_some());
            if queue == REDRIVE_QUEUE || was_delivered {
                for filter in &mut self.all {
                    filter.selections.entry(queue).or_default().offsets.insert(offset);
                }
            } else {
                unwanted.push(QueueOffset { queue, offset });
            }
        }
        until
    }

    /// Replaces the filters. Those that stay keep what is known of them.
    pub(super) fn set(&mut self, FilterSet { selectors, is_mixed }: FilterSet) {
        let mut before = std::mem::take(&mut self.all);
        for selector in selectors {
            let mut filter = match before.iter().position(|filter| filter.selector == selector) {
                Some(index) => before.swap_remove(index),
                None => PopFilter::new(selector),
            };
            if !is_mixed {
                filter.selections.clear();
            }
            self.all.push(filter);
        }
        self.is_mixed = is_mixed;
        self.swept_until.clear();
    }

    /// A message is settled.
    pub(super) fn forget(&mut self, at: QueueOffset) {
        for selection in self.all.iter_mut().filter_map(|filter| filter.selections.get_mut(&at.queue)) {
            selection.offsets.remove(&at.offset);
        }
    }

    /// A queue will be admitted anew.
    pub(super) fn forget_queue(&mut self, queue: u32) {
        self.swept_until.remove(&queue);
        for filter in &mut self.all {
            filter.selections.remove(&queue);
        }
    }
}
