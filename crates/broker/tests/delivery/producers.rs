//! The steps of producers: sends, batches, timers and transactions.

use ogive_broker::{Destination, Sends, Verdict};
use ogive_model::message::{BatchEntry, Message, Stamp, property};
use ogive_model::{ErrorKind, Position};

use crate::driver::address;
use crate::model::{CHECK_MS, Half, Letter, Model, OWN_TOPICS, TOPICS};
use crate::run::{Answer, PRODUCERS, Run, refused};

pub fn plain<'a>(topic: &'a str, body: &'a [u8], properties: &'a str) -> Message<'a> {
    Message {
        topic,
        stamp: Stamp::default(),
        flag: 0,
        system_flag: 0,
        born_ms: 0,
        born_host: address(),
        store_host: address(),
        reconsume_times: 0,
        half_position: Position::ZERO,
        body,
        properties,
    }
}

fn message<'a>(letter: &Letter, body: &'a [u8], properties: &'a str) -> (Message<'a>, Destination) {
    let message = plain(TOPICS[letter.home.0], body, properties);
    (message, Destination { queue: Some(letter.home.1), ..Destination::default() })
}

impl Run {
    fn any_letter(&mut self) -> Letter {
        let rng = &mut self.rng;
        self.last_id += 1;
        Letter {
            id: self.last_id,
            home: (rng.usize(..OWN_TOPICS), rng.u32(..2)),
            lane: rng.u8(..3).checked_sub(1),
            key: rng.u8(..6),
            lifetime_ms: (rng.u8(..6) == 0).then(|| rng.i64(1..90) * 1000),
            delay_ms: (rng.u8(..4) == 0).then(|| rng.i64(1..20) * 5000),
            ..Letter::default()
        }
    }

    fn submit(&mut self, model: &mut Model, sends: Sends, letters: &[Letter]) -> Answer {
        let expected = Vec::from_iter(letters.iter().map(|letter| model.accept(*letter)));
        let sends = self.driver.block_on(self.shard.producer().send(sends))?;
        let stored = sends.receipts().flat_map(|receipt| receipt.unwrap().stored).map(|one| (one.queue, one.offset.0));
        assert_eq!(Vec::from_iter(stored), Vec::from_iter(expected.iter().map(|seen| seen.place)), "{letters:?}");
        if expected[0].id != letters[0].id {
            self.count("duplicate");
        }
        Ok(true)
    }

    pub fn send(&mut self, model: &mut Model) -> Answer {
        let (letter, mut sends) = (self.any_letter(), Sends::default());
        let (body, properties) = (letter.body(), letter.properties());
        let (message, destination) = message(&letter, &body, &properties);
        self.shard.producer().add(&mut sends, &message, destination, None)?;
        self.submit(model, sends, &[letter])
    }

    pub fn send_batch(&mut self, model: &mut Model) -> Answer {
        let (home, mut sends, mut entries) = (self.any_letter().home, Sends::default(), Vec::new());
        let letters = (0..self.rng.u8(1..5)).map(|_| Letter { home, delay_ms: None, ..self.any_letter() });
        let letters = Vec::from_iter(letters);
        for letter in &letters {
            BatchEntry { flag: 0, body: &letter.body(), properties: &letter.properties() }.encode(&mut entries);
        }
        let (batch, destination) = message(&letters[0], &entries, "");
        self.shard.producer().add_batch(&mut sends, &batch, destination)?;
        self.count("batch");
        self.submit(model, sends, &letters)
    }

    pub fn send_half(&mut self, model: &mut Model) -> Answer {
        let (letter, mut sends) = (self.any_letter(), Sends::default());
        let half = [(property::TRANSACTIONAL, "true"), (property::PRODUCER_GROUP, PRODUCERS)];
        let (body, properties) = (letter.body(), property::with(&letter.properties(), &half));
        let (message, destination) = message(&letter, &body, &properties);
        self.shard.producer().add(&mut sends, &message, destination, None)?;
        let check_ms = model.now.steady_ms + CHECK_MS;
        model.halves.push(Half { letter, position: Position::ZERO, checks: 0, check_ms, is_given_up: false });
        let sends = self.driver.block_on(self.shard.producer().send(sends))?;
        assert!(sends.receipts().all(|receipt| receipt.is_ok()));
        Ok(true)
    }

    pub fn verdict(&mut self, model: &mut Model) -> Answer {
        let verdict = if self.rng.u8(..3) == 0 { Verdict::Rollback } else { Verdict::Commit };
        let decide = |run: &Self, position| {
            run.driver.block_on(run.shard.transactions().decide(&run.client, position, PRODUCERS, &[], verdict))
        };
        let Some(nth) = self.rng.choice(0..model.halves.len()).filter(|_| self.rng.u8(..5) > 0) else {
            return model
                .last_decided
                .map_or(Ok(false), |position| refused(decide(self, position), ErrorKind::TooLate));
        };
        let Half { letter, position, .. } = model.halves.remove(nth);
        model.last_decided = Some(position);
        if verdict == Verdict::Commit {
            self.count("commit");
            model.accept(letter);
        }
        decide(self, position).map(|()| true)
    }

    pub fn recall(&mut self, model: &mut Model) -> Answer {
        let recall = |run: &Self, letter: Letter| {
            run.driver.block_on(run.shard.timers().recall(&run.client, TOPICS[letter.home.0], &letter.id.to_string()))
        };
        let pending = self.rng.choice(0..model.timers.len()).filter(|nth| model.timers[*nth].2.retries == 0);
        let Some(nth) = pending.filter(|_| self.rng.u8(..5) > 0) else {
            return model.last_fired.map_or(Ok(false), |letter| refused(recall(self, letter), ErrorKind::TooLate));
        };
        let (.., letter) = model.timers.remove(nth);
        model.seen.retain(|_, seen| seen.id != letter.id);
        self.count("recalled");
        recall(self, letter).map(|()| true)
    }
}
