//! All that any client has sent, and all that any node has ever shown. Every message that is received is checked here.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_model::message::{Message, property};

use super::{Draft, MessageId, Place, Receipt, Received, Topic};
use crate::check::{Check, check};
use crate::time::now;

pub const IS_INTACT: Check = Check::new("messages: each arrives with the body, id, tag and keys that were sent");
pub const STAYS_IN_PLACE: Check = Check::new("messages: every node always shows the same one at an offset");
pub const STORED_ONCE: Check =
    Check::of_guarantee("durability: no send is stored twice", "does not store an acknowledged message a second time");

pub struct Attempt {
    pub began: Duration,
    /// Nothing while the outcome is unknown.
    pub receipt: Option<Receipt>,
    /// Where it has been seen in its own topic.
    pub place: Option<Place>,
}

pub struct Sent {
    pub draft: Draft,
    pub attempts: Vec<Attempt>,
}

impl Sent {
    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.attempts.iter().filter_map(|attempt| attempt.receipt.as_ref())
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Those that keep every message, by name and shard.
    pub lasting_topics: BTreeMap<(&'static str, usize), Topic>,
    pub sent: BTreeMap<MessageId, Sent>,
    /// By shard and topic.
    seen: BTreeMap<(usize, String), BTreeMap<Place, Received>>,
}

impl Ledger {
    /// Returns the number of the attempt.
    pub(super) fn begin_attempt(&mut self, draft: &Draft) -> usize {
        let sent = self.sent.entry(draft.id).or_insert_with(|| Sent { draft: draft.clone(), attempts: Vec::new() });
        sent.attempts.push(Attempt { began: now(), receipt: None, place: None });
        sent.attempts.len() - 1
    }

    pub(super) fn acknowledge(&mut self, id: MessageId, receipt: &Receipt) {
        self.sent.get_mut(&id).unwrap().attempts[receipt.attempt].receipt = Some(receipt.clone());
    }

    pub fn attempt(&self, message: &Received) -> &Attempt {
        &self.sent[&message.id].attempts[message.attempt]
    }

    pub fn sent_to(&self, topic: Topic) -> impl Iterator<Item = &Sent> {
        self.sent
            .values()
            .filter(move |sent| sent.draft.topic.name == topic.name && sent.draft.topic.shard == topic.shard)
    }

    /// Each acknowledged attempt.
    pub fn acknowledged(&self, topic: Topic) -> impl Iterator<Item = (&Draft, &Receipt)> {
        self.sent_to(topic).flat_map(|sent| sent.receipts().map(|receipt| (&sent.draft, receipt)))
    }

    pub fn seen_in(&self, topic: Topic) -> impl Iterator<Item = &Received> {
        self.seen.get(&(topic.shard, topic.name.into())).into_iter().flat_map(BTreeMap::values)
    }

    /// Decodes and checks the messages in a reply.
    pub(super) fn receive(&mut self, shard: usize, node: usize, mut bytes: &[u8]) -> Vec<Received> {
        let mut messages = Vec::new();
        while !bytes.is_empty() {
            let message = Message::decode(&mut bytes).unwrap();
            let received = Received::new(&message);
            let is_as_sent = received.as_ref().is_some_and(|received| {
                let sent = self.sent.get(&received.id);
                sent.is_some_and(|sent| sent.draft.body(received.attempt).as_bytes() == message.body)
            });
            check!(IS_INTACT, is_as_sent, "n{node} delivers {message:?}");
            let received = received.unwrap();
            self.note(shard, node, &received);
            messages.push(received);
        }
        messages
    }

    fn note(&mut self, shard: usize, node: usize, message: &Received) {
        let seen = self.seen.entry((shard, message.topic.clone())).or_default();
        if let Some(before) = seen.get(&message.place) {
            // A pop counts its own deliveries as failures.
            let is_same = *before == Received { reconsume_times: before.reconsume_times, ..message.clone() };
            check!(STAYS_IN_PLACE, is_same, "n{node} shows {message:?}, where {before:?} has been seen");
            return;
        }
        seen.insert(message.place, message.clone());

        let Sent { draft, attempts } = self.sent.get_mut(&message.id).unwrap();
        for name in [property::UNIQUE_ID, property::TAG, property::KEYS] {
            check!(IS_INTACT if false, message.property(name) == draft.property(name), "{name} of {message:?}");
        }
        if message.topic == draft.topic.name {
            let earlier = attempts[message.attempt].place.replace(message.place);
            check!(STORED_ONCE if false, earlier.is_none(), "{} also lies at {earlier:?}", message.label());
        }
    }
}
