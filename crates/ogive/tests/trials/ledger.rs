//! What clients asked for and were told, and the rules that what they then see must keep.

use std::time::{Duration, Instant};

use ogive_model::message::Message;

/// The queues whose every message is accounted for.
pub const QUEUES: [(&str, u32); 4] = [("plain", 0), ("plain", 1), ("timed", 0), ("decided", 0)];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Plain { queue: u32 },
    Timer { due_ms: i64 },
    Half { commits: bool },
}

/// How far the request has come that ends a message: the acknowledgement of its pop, its recall, or its verdict.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    NotAsked,
    /// It may or may not have counted.
    Asked,
    Confirmed,
}

#[derive(Debug, Clone, Copy)]
pub struct Receipt {
    pub position: u64,
    pub offset: u64,
    pub at: Instant,
}

#[derive(Debug)]
pub struct Sent {
    pub kind: Kind,
    pub receipt: Option<Receipt>,
    pub ending: Ending,
    /// The offset at which it was seen in its queue.
    offset: Option<u64>,
    leased_until_ms: i64,
}

impl Sent {
    fn queue(&self) -> usize {
        match self.kind {
            Kind::Plain { queue } => queue as usize,
            Kind::Timer { .. } => 2,
            Kind::Half { .. } => 3,
        }
    }

    /// Whether it has yet to appear in its queue.
    fn is_owed(&self) -> bool {
        let is_wanted = match self.kind {
            Kind::Plain { .. } => true,
            Kind::Timer { .. } => self.ending == Ending::NotAsked,
            Kind::Half { commits } => commits,
        };
        is_wanted && self.receipt.is_some() && self.offset.is_none()
    }
}

/// What a power cut took under asynchronous flush.
#[derive(Debug, Default)]
pub struct Losses {
    pub messages: usize,
    /// How long before the cut the oldest of them was acknowledged.
    pub oldest: Duration,
}

/// What was confirmed.
#[derive(Debug, Default)]
pub struct Counts {
    pub sends: usize,
    pub fired: usize,
    pub recalls: usize,
    pub verdicts: usize,
    pub pop_acknowledgements: usize,
    pub redeliveries: usize,
}

impl Counts {
    pub fn has_all(&self) -> bool {
        ![self.sends, self.fired, self.recalls, self.verdicts, self.pop_acknowledgements, self.redeliveries]
            .contains(&0)
    }
}

/// A message goes by its number, which is its unique id and starts its body.
#[derive(Default)]
pub struct Ledger {
    pub sent: Vec<Sent>,
    pub counts: Counts,
    /// The numbers that were seen in each of [`QUEUES`], by offset.
    seen: [Vec<usize>; 4],
    /// The position of the last plain message that was seen.
    reach: u64,
    /// The same, of those that are known to be on the disk.
    durable: u64,
}

pub fn body(number: usize) -> String {
    format!("{number} ").repeat(1 + number % 50)
}

impl Ledger {
    pub fn add(&mut self, kind: Kind) -> usize {
        self.sent.push(Sent { kind, receipt: None, ending: Ending::NotAsked, offset: None, leased_until_ms: 0 });
        self.sent.len() - 1
    }

    pub fn confirm_ending(&mut self, number: usize) {
        self.sent[number].ending = Ending::Confirmed;
        *match self.sent[number].kind {
            Kind::Plain { .. } => &mut self.counts.pop_acknowledgements,
            Kind::Timer { .. } => &mut self.counts.recalls,
            Kind::Half { .. } => &mut self.counts.verdicts,
        } += 1;
    }

    /// How far a queue has been seen.
    pub fn end(&self, queue: usize) -> u64 {
        self.seen[queue].len() as u64
    }

    fn identify(&self, message: &Message<'_>) -> usize {
        let text = str::from_utf8(message.body).unwrap();
        let number = text.split(' ').next().unwrap().parse().unwrap();
        assert_eq!(text, body(number));
        assert_eq!((message.topic, message.stamp.queue), QUEUES[self.sent[number].queue()]);
        number
    }

    /// Takes in a message that was pulled, for the first time or again.
    pub fn pulled(&mut self, message: &Message<'_>) {
        let number = self.identify(message);
        let stamp = message.stamp;
        let sent = &mut self.sent[number];
        let seen = &mut self.seen[sent.queue()];
        if let Some(before) = seen.get(stamp.offset.0 as usize) {
            return assert_eq!(number, *before, "the message at {stamp:?} has changed");
        }
        assert_eq!(stamp.offset.0, seen.len() as u64, "{} has a gap", message.topic);
        assert_eq!(sent.offset.replace(stamp.offset.0), None, "{number} is stored twice: {sent:?}");
        seen.push(number);
        match sent.kind {
            Kind::Plain { .. } => self.reach = self.reach.max(stamp.position.0),
            Kind::Timer { due_ms } => {
                assert!(stamp.stored_ms >= due_ms, "{number} fired early: {sent:?}");
                self.counts.fired += 1;
            }
            Kind::Half { commits } => {
                assert!(commits && sent.ending != Ending::NotAsked, "{number} was never committed: {sent:?}");
            }
        }
    }

    /// Takes in a message that was popped, and gives its number.
    pub fn popped(&mut self, message: &Message<'_>, at_ms: i64, invisible_ms: i64) -> usize {
        let number = self.identify(message);
        let sent = &mut self.sent[number];
        assert_ne!(sent.ending, Ending::Confirmed, "{number} came again after its acknowledgement");
        assert!(at_ms >= sent.leased_until_ms, "{number} came again under its lease, at {at_ms}: {sent:?}");
        self.counts.redeliveries += usize::from(sent.leased_until_ms > 0);
        sent.leased_until_ms = at_ms + invisible_ms;
        number
    }

    /// Forgets what was seen from these offsets on, since an unflushed end of the log may be gone.
    pub fn unsee(&mut self, starts: [u64; 4]) {
        for (seen, start) in self.seen.iter_mut().zip(starts) {
            seen.drain(start as usize..).for_each(|number| self.sent[number].offset = None);
        }
        (self.reach, self.counts.fired) = (0, self.seen[2].len());
    }

    /// Lets go of the promises that lie after the last surviving message. All before it still hold.
    pub fn forgive_tail(&mut self, cut_at: Instant, losses: &mut Losses) {
        assert!(self.reach >= self.durable, "the log has lost what it had at an earlier start");
        self.durable = self.reach;
        for sent in &mut self.sent {
            let dropped = sent.receipt.take_if(|receipt| receipt.position > self.reach);
            if let (Some(receipt), Kind::Plain { .. }) = (dropped, sent.kind) {
                losses.messages += 1;
                losses.oldest = losses.oldest.max(cut_at.saturating_duration_since(receipt.at));
            }
            // Endings and leases have no position that a client is told.
            sent.leased_until_ms = 0;
            if sent.ending == Ending::Confirmed {
                sent.ending = Ending::Asked;
            }
        }
    }

    /// Checks every promise, once the queues have been read to their ends.
    pub fn check(&self, undecided: &[(usize, u64)]) {
        for (number, sent) in self.sent.iter().enumerate() {
            let is_undecided = || undecided.iter().any(|(listed, _)| *listed == number);
            let holds = match (sent.kind, sent.ending) {
                (Kind::Plain { .. }, _) => sent.receipt.is_none_or(|receipt| sent.offset == Some(receipt.offset)),
                (Kind::Timer { .. }, Ending::Confirmed) => sent.offset.is_none(),
                (Kind::Timer { .. }, _) => true,
                (Kind::Half { .. }, Ending::NotAsked) => sent.receipt.is_none() || is_undecided(),
                (Kind::Half { .. }, Ending::Asked) => !sent.is_owed() || is_undecided(),
                (Kind::Half { commits }, Ending::Confirmed) => sent.offset.is_some() == commits,
            };
            assert!(holds, "a promise about {number} is broken: {sent:?}");
        }
        for (number, _) in undecided {
            let sent = &self.sent[*number];
            assert!(sent.ending != Ending::Confirmed && sent.offset.is_none(), "{number} is undecided again: {sent:?}");
        }
    }

    /// Checks that nothing is left over, once no timer or transaction is pending and all is popped.
    pub fn check_drained(&self) {
        for (number, sent) in self.sent.iter().enumerate() {
            assert!(!sent.is_owed(), "{number} was never delivered: {sent:?}");
            let was_skipped = sent.queue() < 2 && sent.offset.is_some() && sent.ending == Ending::NotAsked;
            assert!(!was_skipped, "{number} was settled without an acknowledgement: {sent:?}");
        }
    }
}
