//! What a consumer does with a message that it has popped: acknowledge it, keep it longer, or give it up.

use std::sync::Arc;
use std::time::Duration;

use ogive_protocol::name;
use ogive_store::QueueId;

use crate::lease::{self, Event, Lease};
use crate::lookup::Copy;
use crate::pop::MAX_INVISIBLE;
use crate::refusal::ensure;
use crate::sequencer::Step;
use crate::state::Change;
use crate::waiters::any_queue;
use crate::{Broker, Cause, Client, Pending, PopCounts, Refusal, Result, clock};

/// The leases that were renewed for a client end this long after it has left.
const PARTING: Duration = Duration::from_secs(1);

/// Names one delivery of one message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    /// The message's queue.
    pub queue: u32,
    /// Its offset there.
    pub offset: u64,
    /// The delivery's [`crate::Popped::stamp_ms`].
    pub stamp_ms: i64,
}

fn stale(ticket: Ticket) -> Refusal {
    let Ticket { queue, offset, .. } = ticket;
    Cause::Stale.because(format!("the receipt for offset {offset} of queue {queue} has expired, or was never given"))
}

impl Step<'_> {
    /// The topic's number, and whether the ticket's lease still runs. If not, its message is already settled.
    fn check(&self, group: &str, topic: &str, ticket: Ticket) -> Result<(u32, bool)> {
        let id = self.state.topics.existing(topic)?.id;
        let share = self.state.shares.get(group, id).ok_or_else(|| stale(ticket))?;
        // One that is renewed for its client ends only when another pop finds that client gone.
        let runs = |lease: &Lease| {
            lease.stamp_ms == ticket.stamp_ms && (self.now_ms < lease.until_ms || lease.holder.is_some())
        };
        match share.item((ticket.queue, ticket.offset)) {
            Some(item) if item.lease.as_ref().is_some_and(runs) => Ok((id, true)),
            None if share.lines.get(&ticket.queue).is_some_and(|line| ticket.offset < line.cursor) => Ok((id, false)),
            _ => Err(stale(ticket)),
        }
    }

    fn count_pops(&self, group: &str, topic: &str, count: impl FnOnce(&mut PopCounts)) {
        if let Some((group, topic)) = self.state.groups.get(group).zip(self.state.topics.get(topic)) {
            count(&mut group.consumption.lock().entry(topic.id).or_default().popped);
        }
    }

    /// Returns false if it was settled before.
    fn settle(&mut self, group: &str, topic: &str, ticket: Ticket) -> Result<bool> {
        let ((id, runs), place) = (self.check(group, topic, ticket)?, (ticket.queue, ticket.offset));
        if runs {
            let share = self.state.shares.get(group, id);
            // That frees the next in its lane, or makes room in a share that was full.
            if share.is_some_and(|share| share.is_full() || share.item(place).is_some_and(|item| item.lane.is_some())) {
                self.effects.wake(any_queue(id));
            }
            self.pop_event(group, id, Event::Settled { runs: vec![(place, 1)] });
        }
        Ok(runs)
    }
}

impl Broker {
    /// Settles popped messages, each by itself. Acknowledging one again is no error.
    pub fn acknowledge(&self, group: String, topic: String, tickets: Vec<Ticket>) -> Pending<Vec<Result<()>>> {
        self.write(tickets.len() * 64, move |step| {
            let mut settled = 0;
            let settle = |ticket| step.settle(&group, &topic, ticket).map(|is_new| settled += u64::from(is_new));
            let results = tickets.into_iter().map(settle).collect();
            if settled > 0 {
                step.count_pops(&group, &topic, |counts| counts.acknowledged += settled);
            }
            Ok(results)
        })
    }

    /// Has a popped message return after `invisible` from now, and gives the new ticket's stamp. Unless `counted`,
    /// its next delivery is the same attempt again.
    pub fn extend(
        &self,
        group: String,
        topic: String,
        ticket: Ticket,
        invisible: Duration,
        counted: bool,
    ) -> Pending<i64> {
        self.write(0, move |step| {
            ensure!(invisible <= MAX_INVISIBLE, Invalid, "the invisible time is at most 12 hours");
            let (id, true) = step.check(&group, &topic, ticket)? else { return Err(stale(ticket)) };
            let stamp_ms = step.now_ms.max(ticket.stamp_ms + 1);
            let lease = Lease { stamp_ms, until_ms: clock::after(step.now_ms, invisible), holder: None };
            let runs = vec![((ticket.queue, ticket.offset), 1)];
            step.pop_event(&group, id, Event::Leased { runs, lease, counted: if counted { 0 } else { -1 } });
            step.effects.wake(any_queue(id));
            step.count_pops(&group, &topic, |counts| counts.leases += 1);
            Ok(stamp_ms)
        })
    }

    /// Copies a popped message to its group's dead letters and settles it, in one frame.
    pub async fn bury(self: &Arc<Self>, client: &Client, group: &str, topic: &str, ticket: Ticket) -> Result<()> {
        let (queue, deliveries) = {
            let state = self.state.read();
            let id = state.topics.existing(topic)?.id;
            let item = state.shares.get(group, id).and_then(|share| share.item((ticket.queue, ticket.offset)));
            (QueueId { topic: id, queue: ticket.queue }, item.map_or(0, |item| item.deliveries))
        };
        let read = move |broker: &Self, wait| {
            broker
                .store
                .entries(queue, ticket.offset, 1, wait)?
                .pop()
                .map(|entry| broker.store.read_one(entry, wait, Copy::of))
                .transpose()
        };
        let copy = self.read(client, read).await?.ok_or_else(|| stale(ticket))?;
        let (group, topic, dead_letters) = (group.to_owned(), topic.to_owned(), name::dead_letter_topic(group));
        let (drafts, slot) = self.draft_again(&copy.message()?, &dead_letters, deliveries as i32)?;
        self.write(drafts.size(), move |step| {
            step.check(&group, &topic, ticket)?;
            let dead_letters = step.ensure_topic(&dead_letters, 1)?;
            if step.settle(&group, &topic, ticket)? {
                step.deliver(&dead_letters, 0, None, drafts.get(&slot));
                step.count_if_dead(&dead_letters, drafts.get(&slot));
            }
            Ok(())
        })
        .await
    }

    /// Lets the messages return that were leased for the life of a client which has left its group.
    pub(crate) fn release_leases(&self, group: String, client: u64) {
        if self.state.read().shares.of(&group).all(|(_, share)| share.len == 0) {
            return;
        }
        drop(self.write(0, move |step| {
            let until_ms = clock::after(step.now_ms, PARTING);
            let held = step.state.shares.of(&group).flat_map(|(topic, share)| {
                let leases = share.items().filter_map(move |(place, item)| Some((topic, place, item.lease.as_ref()?)));
                leases.filter(|(_, _, lease)| lease.holder == Some(client))
            });
            let held: Vec<_> = held.map(|(topic, place, lease)| (topic, lease.stamp_ms, place)).collect();
            for same in held.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
                let Some(&(topic, stamp_ms, _)) = same.first() else { continue };
                let (runs, holder) = (lease::runs(same.iter().map(|(_, _, place)| *place)), Some(client));
                step.pop_event(
                    &group,
                    topic,
                    Event::Leased { runs, lease: Lease { stamp_ms, until_ms, holder }, counted: 0 },
                );
                step.effects.wake(any_queue(topic));
            }
            Ok(())
        }));
    }

    /// Says whether push consumers that leave it to the broker should pop a topic, or pull it.
    pub fn set_popping(&self, group: String, topic: String, on: bool) -> Pending<()> {
        self.write(0, move |step| {
            step.ensure_group(&group)?;
            let topic = step.state.topics.existing(&topic)?.id;
            if !on {
                step.drop_pop_filters(&group, topic);
            }
            step.change(Change::Popping { group, topic, on });
            Ok(())
        })
    }

    /// What [`Broker::set_popping`] was told.
    pub fn is_popping(&self, group: &str, topic: &str) -> bool {
        let state = self.state.read();
        state.topics.get(topic).is_some_and(|topic| state.shares.popping.contains(topic.id, group))
    }
}
