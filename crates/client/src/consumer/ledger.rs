//! What has been pulled, what is in the user's hands, and so how far each queue may be committed. No I/O, no clock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{Queue, Received};

/// When a consumer stops pulling a queue. Each limit is per queue, and one more pull's messages may pass it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FlowControl {
    /// Messages that are pulled but not settled. The default is 1,000.
    pub messages: usize,
    /// Their bytes, as stored. The default is 16 MiB.
    pub bytes: usize,
    /// Offsets from the oldest unsettled message to the newest. It bounds what comes twice after a crash while one
    /// message is stuck. The default is 2,000.
    pub span: u64,
}

impl Default for FlowControl {
    fn default() -> Self {
        Self { messages: 1000, bytes: 16 << 20, span: 2000 }
    }
}

/// One spell of reading one queue.
pub(super) type LaneId = u64;

/// Names a message in the user's hands.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    pub lane: LaneId,
    epoch: u64,
    offset: u64,
}

/// How the ledger wakes a lane's task.
#[derive(Default)]
pub(super) struct Signals {
    /// There is room again, or nothing is left in hand.
    pub settled: Notify,
    pub moved: Notify,
}

#[derive(Default)]
pub(super) struct Lane {
    pub queue: Arc<Queue>,
    signals: Arc<Signals>,
    /// Counts jumps. What was pulled before one no longer counts.
    pub epoch: u64,
    /// Where the next pull starts.
    pub next: u64,
    /// What was last stored for the group.
    pub committed: Option<u64>,
    /// For a lane that needs a lock: how long it may be trusted.
    pub locked_until: Option<Instant>,
    waiting: VecDeque<Received>,
    /// Each offset from the oldest unsettled one on, with its size until it is settled.
    window: VecDeque<(u64, Option<usize>)>,
    pub unsettled: usize,
    bytes: usize,
    pub in_hand: usize,
    paused: bool,
    /// It hands out nothing more.
    closing: bool,
    /// It is in the ledger's `ready`.
    listed: bool,
    /// Its task waits for room.
    full: bool,
}

impl Lane {
    /// Everything before this offset is settled.
    pub fn done(&self) -> u64 {
        self.window.front().map_or(self.next, |(offset, _)| *offset)
    }

    fn is_full(&self, limits: &FlowControl) -> bool {
        let span = self.window.back().map_or(0, |(newest, _)| newest - self.done());
        self.unsettled > 0 && (self.unsettled >= limits.messages || self.bytes >= limits.bytes || span >= limits.span)
    }
}

pub(super) struct Ledger {
    limits: FlowControl,
    /// A lane hands out nothing while something of it is in hand.
    orderly: bool,
    pub lanes: BTreeMap<LaneId, Lane>,
    /// Lanes that may have something to hand out, in turn.
    ready: VecDeque<LaneId>,
    /// Wakes one who waits for a message, who wakes the next if more are left.
    arrival: Arc<Notify>,
    last_id: LaneId,
}

impl Ledger {
    pub fn new(limits: FlowControl, orderly: bool, arrival: Arc<Notify>) -> Self {
        Self { limits, orderly, lanes: BTreeMap::new(), ready: VecDeque::new(), arrival, last_id: 0 }
    }

    pub fn open(&mut self, queue: Arc<Queue>, next: u64, signals: Arc<Signals>) -> (LaneId, &mut Lane) {
        self.last_id += 1;
        (self.last_id, self.lanes.entry(self.last_id).or_insert(Lane { queue, next, signals, ..Lane::default() }))
    }

    pub fn find(&mut self, queue: &Queue) -> Option<&mut Lane> {
        self.lanes.values_mut().find(|lane| *lane.queue == *queue && !lane.closing)
    }

    /// Applies a change to a lane, and lists the lane if it now has something to hand out.
    fn change<T>(&mut self, id: LaneId, change: impl FnOnce(&mut Lane, &FlowControl) -> T) -> Option<T> {
        let lane = self.lanes.get_mut(&id)?;
        let result = change(lane, &self.limits);
        let blocked = lane.paused || lane.closing || (self.orderly && lane.in_hand > 0);
        if !lane.listed && !blocked && !lane.waiting.is_empty() {
            lane.listed = true;
            self.ready.push_back(id);
            self.arrival.notify_one();
        }
        Some(result)
    }

    /// The lane, if it may pull. If not, its `settled` is signalled when it may.
    pub fn with_room(&mut self, id: LaneId) -> Option<&Lane> {
        let lane = self.lanes.get_mut(&id)?;
        lane.full = lane.is_full(&self.limits);
        (!lane.full).then_some(lane)
    }

    /// Adds the result of a pull that began in `epoch`.
    pub fn fill(&mut self, id: LaneId, epoch: u64, messages: Vec<Received>, next: u64) {
        self.change(id, |lane, _| {
            if lane.epoch != epoch {
                return;
            }
            for message in messages {
                if message.offset() >= lane.next {
                    lane.next = message.offset().saturating_add(1);
                    lane.window.push_back((message.offset(), Some(message.size())));
                    (lane.unsettled, lane.bytes) = (lane.unsettled + 1, lane.bytes + message.size());
                    lane.waiting.push_back(message);
                }
            }
            lane.next = lane.next.max(next);
        });
    }

    /// Hands out up to `count` messages of one queue.
    pub fn take(&mut self, count: usize, now: impl Fn() -> Instant, mut each: impl FnMut(Ticket, Received)) -> bool {
        while let Some(id) = self.ready.pop_front() {
            let took = self.change(id, |lane, _| {
                lane.listed = false;
                // Its task gives up a lane whose lock has run out.
                lane.closing |= lane.locked_until.is_some_and(|until| now() >= until);
                let count = if lane.paused || lane.closing { 0 } else { count.min(lane.waiting.len()) };
                for message in lane.waiting.drain(..count) {
                    each(Ticket { lane: id, epoch: lane.epoch, offset: message.offset() }, message);
                }
                lane.in_hand += count;
                count > 0
            });
            if took == Some(true) {
                if !self.ready.is_empty() {
                    self.arrival.notify_one();
                }
                return true;
            }
        }
        false
    }

    /// A message is done with.
    pub fn settle(&mut self, ticket: Ticket) {
        self.hand_in(ticket, |lane, limits| {
            let index = lane.window.binary_search_by_key(&ticket.offset, |(offset, _)| *offset).ok();
            if let Some(size) = index.and_then(|index| lane.window.get_mut(index)?.1.take()) {
                (lane.unsettled, lane.bytes) = (lane.unsettled - 1, lane.bytes - size);
            }
            while lane.window.pop_front_if(|(_, size)| size.is_none()).is_some() {}
            if lane.full && !lane.is_full(limits) {
                lane.full = false;
                lane.signals.settled.notify_one();
            }
        });
    }

    /// A message is to be handed out again, before those behind it. Returns whether that has paused its lane, which the
    /// caller must then [resume](Ledger::resume).
    pub fn put_back(&mut self, ticket: Ticket, message: Received) -> bool {
        let pause = |lane: &mut Lane, _: &_| {
            lane.waiting.insert(lane.waiting.partition_point(|other| other.offset() < ticket.offset), message);
            !std::mem::replace(&mut lane.paused, true)
        };
        self.hand_in(ticket, pause).unwrap_or(false)
    }

    fn hand_in<T>(&mut self, ticket: Ticket, if_current: impl FnOnce(&mut Lane, &FlowControl) -> T) -> Option<T> {
        self.change(ticket.lane, |lane, limits| {
            lane.in_hand -= 1;
            if lane.closing && lane.in_hand == 0 {
                lane.signals.settled.notify_one();
            }
            (lane.epoch == ticket.epoch).then(|| if_current(lane, limits))
        })?
    }

    pub fn resume(&mut self, id: LaneId) {
        self.change(id, |lane, _| lane.paused = false);
    }

    /// Stops handing out a lane's messages, and says whether none is in hand. If some are, `settled` is signalled later.
    pub fn wind_down(&mut self, id: LaneId) -> bool {
        self.change(id, |lane, _| {
            lane.closing = true;
            lane.in_hand == 0
        }) != Some(false)
    }
}

impl Lane {
    /// Forgets what was pulled, and goes on from `offset`.
    pub fn jump(&mut self, offset: u64) {
        self.waiting.clear();
        self.window.clear();
        (self.epoch, self.next, self.unsettled, self.bytes) = (self.epoch + 1, offset, 0, 0);
        self.signals.settled.notify_one();
        self.signals.moved.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytes::Bytes;
    use ogive_protocol::message::{Message, Stamp};

    use super::*;

    fn message(offset: u64) -> Received {
        let (host, buffer) = ("127.0.0.1:1".parse().unwrap(), Bytes::from_static(b"0123456789"));
        let message = Message {
            topic: "T",
            stamp: Stamp { offset, ..Stamp::default() },
            flag: 0,
            system_flag: 0,
            born_ms: 0,
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            half_position: 0,
            body: &buffer,
            properties: "",
        };
        Received::new(&message, &buffer, Arc::default())
    }

    /// Lane 1, with these offsets pulled and everything before 10 scanned.
    fn ledger(limits: FlowControl, orderly: bool, offsets: &[u64]) -> Ledger {
        let mut ledger = Ledger::new(limits, orderly, Arc::default());
        ledger.open(Arc::default(), 0, Arc::default());
        ledger.fill(1, 0, offsets.iter().copied().map(message).collect(), 10);
        ledger
    }

    fn take(ledger: &mut Ledger, count: usize) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        ledger.take(count, Instant::now, |ticket, _| tickets.push(ticket));
        tickets
    }

    #[test]
    fn the_offset_never_passes_an_unsettled_message() {
        let mut ledger = ledger(FlowControl::default(), false, &[1, 4, 7]);
        let tickets = take(&mut ledger, 3);
        let done = [1, 0, 2].map(|index| {
            ledger.settle(tickets[index]);
            ledger.lanes[&1].done()
        });
        assert_eq!(done, [1, 7, 10]);
    }

    #[test]
    fn each_limit_stops_the_pulls_until_the_oldest_is_settled() {
        let wide = FlowControl::default();
        for limits in
            [FlowControl { messages: 3, ..wide }, FlowControl { bytes: 30, ..wide }, FlowControl { span: 6, ..wide }]
        {
            let mut ledger = ledger(limits, false, &[1, 4, 7]);
            let oldest = take(&mut ledger, 1)[0];
            assert!(ledger.with_room(1).is_none());
            ledger.settle(oldest);
            assert!(ledger.with_room(1).is_some());
        }
    }

    #[test]
    fn an_orderly_lane_repeats_a_failed_batch_before_the_rest() {
        let mut ledger = ledger(FlowControl::default(), true, &[0, 1, 2]);
        let batch = take(&mut ledger, 2);
        assert!(take(&mut ledger, 1).is_empty());
        assert!(ledger.put_back(batch[0], message(0)) && !ledger.put_back(batch[1], message(1)));
        assert!(take(&mut ledger, 1).is_empty());
        ledger.resume(1);
        assert_eq!(take(&mut ledger, 9).iter().map(|ticket| ticket.offset).collect::<Vec<_>>(), [0, 1, 2]);
    }

    #[test]
    fn a_jump_voids_what_was_in_hand_or_on_its_way() {
        let mut ledger = ledger(FlowControl::default(), false, &[0, 1]);
        let old = take(&mut ledger, 1)[0];
        ledger.lanes.get_mut(&1).unwrap().jump(0);
        ledger.fill(1, 0, vec![message(10)], 11);
        ledger.fill(1, 1, vec![message(0)], 1);
        ledger.settle(old);
        assert_eq!((ledger.lanes[&1].done(), ledger.lanes[&1].next), (0, 1));
    }

    #[test]
    fn nothing_is_handed_out_under_a_lock_that_has_run_out() {
        let (mut ledger, now) = (ledger(FlowControl::default(), true, &[0]), Instant::now());
        ledger.lanes.get_mut(&1).unwrap().locked_until = Some(now + Duration::from_secs(30));
        assert!(!ledger.take(1, || now + Duration::from_secs(30), |_, _| {}));
    }
}
