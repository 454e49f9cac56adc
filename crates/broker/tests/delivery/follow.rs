//! Compares the broker with the model. What the broker does by itself is taken over, if a rule allows it.

use std::ops::Range;

use ogive_model::message::Message;
use ogive_model::{Offset, Position, QueueId, TopicId};
use ogive_store::{Entry, Wait};

use crate::model::{
    BROKERS_AGE_MS, CHECK_MS, DEAD_LETTERS, GIVEN_UP, GROUPS, Letter, MAX_CHECKS, Model, OWN_AGE_MS, OWN_TOPICS,
    QueueKey, Queued, REDRIVEN, RETRIES, Retention, SIZE_BYTES, TOPICS,
};
use crate::run::Run;

fn queue_id((topic, queue): QueueKey) -> QueueId {
    QueueId { topic: TopicId(topic as u32 + 1), queue }
}

pub fn id_of(message: &Message<'_>) -> u64 {
    let id = u64::from_le_bytes(*message.body.first_chunk().unwrap());
    assert_eq!(message.body, Letter { id, ..Letter::default() }.body());
    id
}

impl Run {
    /// A message's entry, id and count of retries.
    fn read(&self, queue_key: QueueKey, offset: u64) -> (Entry, u64, u32) {
        let entry = self.store().entries(queue_id(queue_key), Offset(offset), 1, Wait::Yes).unwrap()[0];
        let read = self.store().read_one(entry, Wait::Yes, |record| {
            let message = Message::decode(&mut record.payload()).unwrap();
            assert_eq!(
                (message.topic, message.stamp.queue, message.stamp.offset.0),
                (TOPICS[queue_key.0], queue_key.1, offset)
            );
            (entry, id_of(&message), message.reconsume_times as u32)
        });
        read.unwrap()
    }

    fn bounds(&self, queue_key: QueueKey) -> Range<u64> {
        let bounds = self.store().bounds(queue_id(queue_key));
        bounds.start.0..bounds.end.0
    }

    pub fn follow(&mut self, model: &mut Model) {
        let bounds = Vec::from_iter(model.queues.keys().map(|queue_key| (*queue_key, self.bounds(*queue_key))));
        let mut arrivals = Vec::new();
        for (queue_key, bounds) in &bounds {
            let queue = &model.queues[queue_key];
            assert!(
                bounds.start >= queue.start && bounds.end >= queue.end(),
                "{queue_key:?} holds {bounds:?}: {queue:?}"
            );
            arrivals.extend((queue.end()..bounds.end).map(|offset| (*queue_key, self.read(*queue_key, offset))));
        }
        arrivals.sort_by_key(|(_, (entry, ..))| entry.position);
        arrivals.into_iter().for_each(|(queue_key, (_, id, retries))| self.explain(model, queue_key, id, retries));
        let before = bounds
            .iter()
            .any(|(queue_key, bounds)| bounds.start > model.queues[queue_key].start)
            .then(|| model.clone());
        for (queue_key, bounds) in bounds {
            let queue = model.queue(queue_key);
            assert!(queue.start <= bounds.start, "a redriven letter is still a dead one");
            for message in queue.messages.drain(..(bounds.start - queue.start) as usize) {
                assert!(
                    before.as_ref().unwrap().may_remove(queue_key, &message),
                    "{message:?} of {queue_key:?} is gone"
                );
                self.count("trimmed");
                let lease_ms = message.lease.filter(|_| !message.is_settled).map_or(0, |(_, until_ms)| until_ms);
                queue.removed_leases_ms = queue.removed_leases_ms.max(lease_ms).max(message.doubts.1);
            }
            queue.start = bounds.start;
            for message in queue.messages.iter_mut().rev().take_while(|message| message.position == Position::ZERO) {
                let (entry, id, _) = self.read(queue_key, message.offset);
                assert_eq!(id, message.letter.id, "at {} of {queue_key:?}", message.offset);
                (message.position, message.size) = (entry.position, entry.size.into());
            }
        }
    }

    /// Takes over a message that no request has put into its queue.
    fn explain(&mut self, model: &mut Model, queue_key: QueueKey, id: u64, retries: u32) {
        let now = model.now;
        let letter = if queue_key == GIVEN_UP {
            self.count("given up");
            let half = model.halves.iter_mut().find(|half| half.letter.id == id).expect("it is undecided");
            assert!(half.checks == MAX_CHECKS && half.check_ms <= now.steady_ms && !half.is_given_up, "{half:?}");
            half.is_given_up = true;
            half.letter
        } else if queue_key == DEAD_LETTERS[1] {
            self.count("dead letter");
            let mut messages = model.queues.range_mut(..(OWN_TOPICS, 0)).flat_map(|(_, queue)| &mut queue.messages);
            let dead = messages.find(|message| message.letter.id == id && message.is_owed(now)).expect("it is owed");
            assert!(dead.may_be_exhausted() && !dead.is_leased(now), "{dead:?} is buried");
            dead.is_settled = true;
            dead.letter.lasting()
        } else if queue_key.1 == REDRIVEN || (queue_key == RETRIES && retries == 0) {
            self.count("redriven");
            let group = usize::from(queue_key != RETRIES);
            let dead_letters = model.queue(DEAD_LETTERS[group]);
            let Queued { letter, offset, .. } = dead_letters.messages.pop_front().expect("there is a dead letter");
            dead_letters.start += 1;
            assert!(offset < model.redrives[group] && (queue_key == RETRIES || queue_key.0 == letter.home.0));
            letter
        } else {
            self.count("fired");
            assert!(!model.timers.is_empty(), "message {id} has come to {queue_key:?} from nowhere");
            let (due_ms, own, letter) = model.timers.remove(0);
            assert!(due_ms <= now.wall_ms && (own, letter.retries) == (queue_key, retries), "{letter:?} fires");
            model.last_fired = Some(letter).filter(|_| queue_key != RETRIES);
            letter
        };
        assert_eq!(letter.id, id, "the next for {queue_key:?}");
        model.enqueue(queue_key, letter);
    }

    pub fn follow_halves(&mut self, model: &mut Model) {
        let listed =
            self.driver.block_on(self.shard.pending().transactions(&self.client, None, usize::MAX, |_| true)).unwrap();
        let ids = Vec::from_iter(model.halves.iter().map(|half| half.letter.id.to_string()));
        assert_eq!(Vec::from_iter(listed.iter().map(|half| half.unique_id.clone())), ids, "the undecided");
        for (half, listed) in model.halves.iter_mut().zip(listed) {
            if listed.checks == half.checks + 1 {
                (half.checks, half.check_ms) = (listed.checks, model.now.steady_ms + CHECK_MS);
            }
            assert_eq!((listed.checks, listed.given_up), (half.checks, half.is_given_up));
            half.position = listed.position;
        }
    }

    /// After a restart everything is read again.
    pub fn compare_all(&mut self, model: &mut Model) {
        self.follow(model);
        self.follow_halves(model);
        for (queue_key, queue) in &mut model.queues {
            for message in &queue.messages {
                let (entry, id, _) = self.read(*queue_key, message.offset);
                assert_eq!((entry.position, id), (message.position, message.letter.id));
            }
            let offset = self
                .shard
                .offsets()
                .committed(GROUPS[0], TOPICS[queue_key.0], queue_key.1)
                .map_or(0, |offset| offset.0);
            assert!(queue.offsets.contains(&offset), "the offset in {queue_key:?} is {offset}: {:?}", queue.offsets);
            queue.offsets = vec![offset];
        }
        let timers =
            self.driver.block_on(self.shard.pending().timers(&self.client, None, usize::MAX, |_| true)).unwrap().timers;
        let expected = model.timers.iter().map(|(due_ms, _, letter)| (*due_ms, letter.id.to_string()));
        let timers = timers.into_iter().map(|timer| (timer.due_ms, timer.unique_id));
        assert_eq!(Vec::from_iter(timers), Vec::from_iter(expected), "the pending timers");
    }
}

impl Model {
    fn may_remove(&self, queue_key: QueueKey, message: &Queued) -> bool {
        let age_ms = self.now.age_ms - message.since_ms;
        let newer = self.messages(queue_key.0).filter(|(_, other)| other.position > message.position);
        let is_pulled =
            queue_key.1 == REDRIVEN || self.queues[&queue_key].offsets.iter().any(|next| *next > message.offset);
        (!message.is_leased(self.now) || self.rules[queue_key.0].retention == Retention::Size)
            && match self.rules[queue_key.0].retention {
                Retention::Brokers => age_ms >= BROKERS_AGE_MS,
                Retention::Forever => false,
                Retention::Age => age_ms >= OWN_AGE_MS,
                Retention::Size => newer.map(|(_, other)| other.size).sum::<u64>() >= SIZE_BYTES,
                Retention::Consumed => is_pulled && !message.is_owed(self.now),
            }
    }
}
