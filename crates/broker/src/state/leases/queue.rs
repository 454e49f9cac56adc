//! A group's unsettled messages in one queue.

use std::collections::{BTreeMap, BTreeSet};

use ogive_model::Offset;

use super::records::Unsettled;

/// A message is *ready* unless an earlier one has its order key.
#[derive(Default)]
pub(crate) struct QueueLeases {
    pub(super) cursor: Offset,
    messages: BTreeMap<Offset, Unsettled>,
    /// The ready messages that were never delivered.
    fresh: BTreeSet<Offset>,
    /// The other ready messages, by the end of their lease.
    leased: BTreeSet<(i64, Offset)>,
    /// How many messages have no order key.
    unordered: usize,
}

impl QueueLeases {
    /// The first offset that no scan has looked at.
    pub fn cursor(&self) -> Offset {
        self.cursor
    }

    pub fn get(&self, offset: Offset) -> Option<&Unsettled> {
        self.messages.get(&offset)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Offset, &Unsettled)> {
        self.messages.iter().map(|(offset, message)| (*offset, message))
    }

    /// The offsets of its messages from `offset` on.
    pub fn offsets_from(&self, offset: Offset) -> impl Iterator<Item = Offset> {
        self.messages.range(offset..).map(|(offset, _)| *offset)
    }

    /// Its messages before `end`.
    pub fn before(&self, end: Offset) -> impl Iterator<Item = (Offset, &Unsettled)> {
        self.messages.range(..end).map(|(offset, message)| (*offset, message))
    }

    /// The ready messages that were never delivered.
    pub fn fresh(&self) -> &BTreeSet<Offset> {
        &self.fresh
    }

    /// The ready messages whose lease has ended, in the order in which that happened.
    pub fn returned(&self, now_ms: i64) -> impl Iterator<Item = Offset> {
        self.leased.range(..=(now_ms, Offset::MAX)).map(|(_, offset)| *offset)
    }

    /// When the next running lease of a ready message ends.
    pub fn next_return_ms(&self, now_ms: i64) -> Option<i64> {
        self.leased.range((now_ms + 1, Offset::ZERO)..).next().map(|(until_ms, _)| *until_ms)
    }

    /// Whether some of its messages have no order key.
    pub fn has_unordered(&self) -> bool {
        self.unordered > 0
    }

    pub fn first_unsettled(&self) -> Option<Offset> {
        self.messages.keys().next().copied()
    }

    /// The group's offset: all before it is settled.
    pub fn settled_until(&self) -> Offset {
        self.first_unsettled().unwrap_or(self.cursor)
    }

    /// All before it has been delivered, or waits behind a message that has.
    pub fn delivered_until(&self) -> Offset {
        self.fresh.first().copied().unwrap_or(self.cursor)
    }

    /// The first message before `end` whose lease is running, whether or not it is ready.
    pub fn first_leased(&self, end: Offset, now_ms: i64) -> Option<Offset> {
        self.before(end).find(|(_, message)| !message.is_visible(now_ms)).map(|(offset, _)| offset)
    }

    /// Returns the message that it replaces. Neither may be marked as ready.
    pub(super) fn insert(&mut self, offset: Offset, message: Unsettled) -> Option<Unsettled> {
        self.unordered += usize::from(message.order_key.is_none());
        let replaced = self.messages.insert(offset, message)?;
        self.unordered -= usize::from(replaced.order_key.is_none());
        Some(replaced)
    }

    /// The message must not be marked as ready.
    pub(super) fn remove(&mut self, offset: Offset) -> Option<Unsettled> {
        let removed = self.messages.remove(&offset)?;
        self.unordered -= usize::from(removed.order_key.is_none());
        Some(removed)
    }

    pub(super) fn mark_ready(&mut self, offset: Offset) {
        let Some(message) = self.messages.get(&offset) else { return };
        match message.lease {
            None => self.fresh.insert(offset),
            Some(lease) => self.leased.insert((lease.until_ms, offset)),
        };
    }

    pub(super) fn unmark_ready(&mut self, offset: Offset) {
        let Some(message) = self.messages.get(&offset) else { return };
        match message.lease {
            None => self.fresh.remove(&offset),
            Some(lease) => self.leased.remove(&(lease.until_ms, offset)),
        };
    }

    /// Follows a jump of the clock.
    pub(super) fn shift(&mut self, by_ms: i64) {
        for message in self.messages.values_mut() {
            if let Some(lease) = &mut message.lease {
                lease.until_ms = lease.until_ms.saturating_add(by_ms);
            }
            if let Some(expires_ms) = &mut message.expires_ms {
                *expires_ms = expires_ms.saturating_add(by_ms);
            }
        }
        self.leased = self.leased.iter().map(|(until_ms, offset)| (until_ms.saturating_add(by_ms), *offset)).collect();
    }
}
