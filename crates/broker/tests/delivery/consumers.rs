//! The steps of consumers: one group pulls, commits, retries and locks, and the other pops.

use std::future::pending;
use std::time::Duration;

use ogive_broker::{Attempt, Filter, Outcome, Pop, Pull, QueueOffset, ReceiptHandle};
use ogive_filter::Selector;
use ogive_model::message::Message;
use ogive_model::{ErrorKind, Offset};

use crate::driver::millis;
use crate::follow::id_of;
use crate::model::{
    DEAD_LETTERS, GROUPS, Letter, Lock, MAX_RETRIES, Model, OWN_TOPICS, QueueKey, Queued, REDRIVEN, RETRIES, RETRY_MS,
    TOPICS,
};
use crate::run::{Answer, Run, refused};

/// The longest that a pop holds a message here.
const INVISIBLE_MS: i64 = 20_000;

/// Each message's id, and how often it has failed.
fn received(mut bytes: &[u8]) -> Vec<(u64, u32)> {
    let messages = std::iter::from_fn(|| (!bytes.is_empty()).then(|| Message::decode(&mut bytes).unwrap()));
    messages.map(|message| (id_of(&message), message.reconsume_times as u32)).collect()
}

impl Model {
    /// Whether a pop has no excuse for leaving it.
    fn is_ready(&self, queue_key: QueueKey, message: &Queued) -> bool {
        let is_free = |one: &Queued| one.is_settled || (!one.is_leased(self.now) && one.doubts.1 <= self.now.steady_ms);
        let is_clear = self.ahead(queue_key, message).all(|other| is_free(other) && !other.is_owed(self.now));
        let is_held_up =
            self.rules[queue_key.0].ordered && self.now.steady_ms < self.queues[&queue_key].removed_leases_ms;
        !is_held_up && message.is_owed(self.now) && is_free(message) && !message.may_be_exhausted() && is_clear
    }
}

impl Run {
    fn any_queue(&mut self) -> QueueKey {
        if self.rng.u8(..4) == 0 { RETRIES } else { (self.rng.usize(..OWN_TOPICS), self.rng.u32(..2)) }
    }

    pub fn pull(&mut self, model: &mut Model) -> Answer {
        let (queue_key, max_messages) = (self.any_queue(), self.rng.u32(1..12));
        let (queue, tag) = (&model.queues[&queue_key], self.rng.bool().then_some("blue"));
        let offset = self.rng.u64(queue.start.saturating_sub(1)..=queue.end());
        let pull = Pull {
            group: GROUPS[0],
            topic: TOPICS[queue_key.0],
            queue: queue_key.1,
            offset: Offset(offset),
            max_messages,
            max_bytes: usize::MAX,
            commit: None,
            hold: Duration::ZERO,
            filter: Filter::Given(Selector::tags(tag.unwrap_or("*")).unwrap()),
        };
        let pulled = self.driver.block_on(self.shard.pulls().pull(&self.client, pull, pending()))?;
        assert_eq!(pulled.bounds, Offset(queue.start)..Offset(queue.end()));
        if offset < queue.start {
            assert_eq!((pulled.outcome, pulled.next.0), (Outcome::Moved, queue.start));
            return Ok(false);
        }
        let found = if let Outcome::Found(bytes) = &pulled.outcome { received(bytes) } else { Vec::new() };
        let passed = queue.messages.iter().filter(|message| (offset..pulled.next.0).contains(&message.offset));
        let wanted = passed.filter(|message| tag.is_none_or(|tag| tag == message.letter.tag()));
        let (expired, live): (Vec<&Queued>, Vec<_>) = wanted.partition(|message| message.has_expired(model.now));
        expired.iter().for_each(|_| self.count("expired"));
        let live = Vec::from_iter(live.iter().map(|message| (message.letter.id, message.letter.retries)));
        assert_eq!(found, live, "from {offset} of {queue_key:?}");
        let may_wait = self.is_faulted() || (model.rules[queue_key.0].priority && queue_key.1 == 0);
        assert!(pulled.next.0 == queue.end() || found.len() == max_messages as usize || may_wait, "{pulled:?}");
        Ok(false)
    }

    pub fn commit(&mut self, model: &mut Model) -> Answer {
        let queue_key = self.any_queue();
        let queue = model.queue(queue_key);
        let last = *queue.offsets.last().unwrap();
        assert_eq!(self.shard.offsets().committed(GROUPS[0], TOPICS[queue_key.0], queue_key.1), Some(Offset(last)));
        let offset = self.rng.u64(last.saturating_sub(2)..=queue.end() + 1);
        let commit =
            self.shard.offsets().commit(&self.client, GROUPS[0], TOPICS[queue_key.0], queue_key.1, Offset(offset));
        if offset > queue.end() || offset < queue.start.min(last) {
            self.count("commit refused");
            return refused(commit, ErrorKind::Invalid);
        }
        commit?;
        queue.offsets.push(offset);
        // One that fails is like one that was not waited for.
        let is_secured = self.rng.bool() && self.driver.block_on(self.shard.offsets().persist(&self.client)).is_ok();
        if is_secured {
            model.queues.values_mut().for_each(|queue| drop(queue.offsets.drain(..queue.offsets.len() - 1)));
        }
        Ok(is_secured)
    }

    pub fn retry(&mut self, model: &mut Model) -> Answer {
        let queue_key = self.any_queue();
        let Some(&Queued { letter, position, .. }) = self.rng.choice(&model.queues[&queue_key].messages) else {
            return Ok(false);
        };
        if letter.retries < MAX_RETRIES {
            self.count("retried");
            model.schedule(RETRY_MS, RETRIES, Letter { retries: letter.retries + 1, ..letter });
        } else {
            model.enqueue(DEAD_LETTERS[0], letter.lasting());
        }
        self.driver.block_on(self.shard.retries().retry(&self.client, GROUPS[0], position, 0, None)).map(|()| true)
    }

    pub fn redrive(&mut self, model: &mut Model) -> Answer {
        let (group, limit) = (self.rng.usize(..2), self.rng.u64(1..10));
        let dead_letters = &model.queues[&DEAD_LETTERS[group]];
        let count = limit.min(dead_letters.messages.len() as u64);
        model.redrives[group] = dead_letters.start + count;
        assert_eq!(self.driver.block_on(self.shard.dead_letters().redrive(GROUPS[group], Some(limit), None))?, count);
        Ok(true)
    }

    pub fn lock(&mut self, model: &mut Model) -> Answer {
        let (queue_key, client, now_ms) = ((0, self.rng.u32(..2)), self.rng.u8(..2), model.now.uptime_ms);
        let (group, id, queues) = (GROUPS[0].into(), client.to_string(), vec![(TOPICS[0].into(), queue_key.1)]);
        let lock = &mut model.queue(queue_key).lock;
        let is_granted = match lock.filter(|lock| now_ms < lock.until_ms).map(|lock| lock.holder) {
            Some(None) => return Ok(false),
            Some(Some(holder)) if self.rng.u8(..4) == 0 => {
                lock.take_if(|_| holder == client);
                return self.driver.block_on(self.shard.locks().unlock(group, id, queues)).map(|()| true);
            }
            holder => holder.is_none_or(|holder| holder == Some(client)),
        };
        if is_granted {
            *lock = Some(Lock { holder: Some(client), until_ms: now_ms + 60_000 });
        } else {
            self.count("lock refused");
        }
        assert_eq!(self.driver.block_on(self.shard.locks().lock(group, id, queues))?, [is_granted]);
        Ok(true)
    }

    pub fn pop(&mut self, model: &mut Model) -> Answer {
        let (topic, count) = (self.rng.usize(..OWN_TOPICS), self.rng.u32(1..6));
        self.pop_from(model, topic, count)
    }

    pub fn pop_owed(&mut self, model: &mut Model) -> Answer {
        let topic = (0..OWN_TOPICS).find(|topic| model.messages(*topic).any(|(_, one)| one.is_owed(model.now)));
        self.pop_from(model, topic.unwrap(), 32)
    }

    fn pop_from(&mut self, model: &mut Model, topic: usize, max_messages: u32) -> Answer {
        let (rules, now, invisible_ms) = (model.rules[topic], model.now, self.rng.i64(1..=4) * INVISIBLE_MS / 4);
        let pop = Pop {
            group: GROUPS[1].into(),
            topic: TOPICS[topic].into(),
            queue: None,
            selector: Selector::All,
            max_messages,
            invisible: millis(invisible_ms),
            renew: false,
            hold: Duration::ZERO,
            ordered: rules.ordered,
            from_start: true,
            lite_topics: Vec::new(),
        };
        let before = self.store().positions().applied;
        let result = self.driver.block_on(self.shard.pops().pop(&self.client, pop, pending()));
        let popped = result.clone().unwrap_or_default();
        let messages = received(&popped.messages);
        assert!(messages.len() == popped.offsets.len() && messages.len() <= max_messages as usize);
        let mut repeated = Vec::new();
        for (nth, (&QueueOffset { queue, offset }, (id, failures))) in popped.offsets.iter().zip(messages).enumerate() {
            let queue_key = (topic, queue);
            let message = *model.queue(queue_key).get(offset.0).expect("it is in its queue");
            assert!(message.letter.id == id && message.is_owed(now) && !message.is_leased(now), "{message:?}");
            let attempts = message.deliveries..=MAX_RETRIES.min(message.deliveries + message.doubts.0);
            assert!(attempts.contains(&failures), "{message:?} has not failed {failures} times");
            // Only a first delivery takes later messages along.
            let is_before = |other: &Queued| {
                let at = QueueOffset { queue, offset: Offset(other.offset) };
                popped.offsets[..nth].contains(&at) && !repeated.contains(&at)
            };
            let overtaken = model.ahead(queue_key, &message).find(|other| other.is_owed(now) && !is_before(other));
            assert!(overtaken.is_none(), "{message:?} has overtaken {overtaken:?}");
            if rules.priority && !rules.ordered && queue == 0 && !self.is_faulted() {
                let is_fresh =
                    |other: &&Queued| other.lease.is_none() && other.doubts.0 == 0 && model.is_ready((topic, 1), other);
                let higher = model.queues[&(topic, 1)].messages.iter().take(32).find(is_fresh);
                assert!(higher.is_none(), "{message:?} has overtaken {higher:?}, of higher priority");
            }
            if let Some((handle, _)) = message.lease {
                self.count("popped again");
                repeated.push(QueueOffset { queue, offset });
                model.old_handle = Some((topic, handle));
            }
            let lease =
                Some((ReceiptHandle { queue, offset, stamp_ms: popped.stamp_ms }, now.steady_ms + invisible_ms));
            *model.queue(queue_key).get(offset.0).unwrap() =
                Queued { deliveries: failures + 1, lease, doubts: (0, i64::MIN), ..message };
        }
        if self.is_faulted() {
            let messages =
                model.queues.range_mut((topic, 0)..=(topic, REDRIVEN)).flat_map(|(_, own)| &mut own.messages);
            for message in messages.filter(|message| !message.is_leased(now)) {
                message.doubts = (message.doubts.0 + 1, now.steady_ms + INVISIBLE_MS);
            }
        } else if self.store().positions().applied == before && !model.has_clock_jumped() {
            let ready = model.messages(topic).find(|(queue_key, message)| model.is_ready(*queue_key, message));
            assert!(ready.is_none(), "{ready:?} was not popped");
        }
        result.map(|popped| !popped.offsets.is_empty())
    }

    pub fn acknowledge_all(&mut self, model: &mut Model) -> Answer {
        let now = model.now;
        for ((topic, _), queue) in &mut model.queues {
            for message in queue.messages.iter_mut().filter(|message| message.is_leased(now)) {
                message.is_settled = true;
                let handles = vec![message.lease.unwrap().0];
                let acknowledge = self.shard.pops().acknowledge(GROUPS[1].into(), TOPICS[*topic].into(), handles);
                assert_eq!(self.driver.block_on(acknowledge)?, [Ok(())]);
                self.store().maintain()?;
            }
        }
        Ok(true)
    }

    /// Acknowledges, extends or buries, with a receipt that may be stale.
    pub fn use_receipt(&mut self, model: &mut Model) -> Answer {
        let (topic, now, wants_running) = (self.rng.usize(..OWN_TOPICS), model.now, self.rng.u8(..4) > 0);
        let held = model.messages(topic).filter(|(_, message)| message.is_leased(now) || !wants_running);
        let handles = Vec::from_iter(held.filter_map(|(_, message)| Some((topic, message.lease?.0))));
        let Some((topic, handle)) = self.rng.choice(handles).or(model.old_handle) else { return Ok(false) };
        let Some(message) = model.queue((topic, handle.queue)).get(handle.offset.0) else { return Ok(false) };
        let (group, name) = (GROUPS[1], TOPICS[topic]);
        let acknowledge = |run: &Self| {
            run.driver.block_on(run.shard.pops().acknowledge(group.into(), name.into(), vec![handle]))?.remove(0)
        };
        if !message.is_leased(now) || message.lease.unwrap().0 != handle {
            self.count("stale receipt");
            return match (message.is_settled, message.is_owed(now)) {
                (true, _) => acknowledge(self).map(|()| true),
                (_, true) => refused(acknowledge(self), ErrorKind::StaleReceipt),
                _ => Ok(false),
            };
        }
        match self.rng.u8(..6) {
            0 => {
                let letter = message.letter.lasting();
                message.is_settled = true;
                model.enqueue(DEAD_LETTERS[1], letter);
                self.driver.block_on(self.shard.pops().dead_letter(&self.client, group, name, handle)).map(|()| true)
            }
            1 | 2 => {
                self.count("extended");
                let invisible_ms = self.rng.i64(0..=4) * INVISIBLE_MS / 4;
                let is_counted = self.rng.bool();
                let attempt = if is_counted { Attempt::Counted } else { Attempt::NotCounted };
                let stamp_ms = now.wall_ms.max(handle.stamp_ms + 1);
                message.lease = Some((ReceiptHandle { stamp_ms, ..handle }, now.steady_ms + invisible_ms));
                message.deliveries = message.deliveries.saturating_sub(u32::from(!is_counted));
                model.old_handle = Some((topic, handle));
                let extend = self.shard.pops().change_invisible_time(
                    group.into(),
                    name.into(),
                    handle,
                    millis(invisible_ms),
                    attempt,
                );
                assert_eq!(self.driver.block_on(extend)?.stamp_ms, stamp_ms);
                Ok(true)
            }
            _ => {
                self.count("acknowledged");
                message.is_settled = true;
                acknowledge(self).map(|()| true)
            }
        }
    }
}
