//! Clients that use every kind of delivery at once, and write all that they are told into a [`Ledger`].
//!
//! Most bytes go to a topic that keeps little, so segments are thinned around the rest. The other topics keep their
//! messages until they are consumed, and the readers commit late, so each is checked again after several faults.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use ogive_model::message::property;
use ogive_protocol::body::GroupConfig;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::harness::{Client, PATIENCE, Server, messages, send};
use crate::ledger::{Ending, Kind, Ledger, Losses, QUEUES, Receipt, body};
use crate::requests::{commit, half, pop, position, put_topic, read, recall, send_with, settle, verdict};
use crate::support::until;

/// Undecided transactions are looked at within a trial.
pub const SETTINGS: &str = "transactionTimeOut=500,transactionCheckInterval=1000";
/// How far the readers' commits stay behind.
const KEPT: u64 = 2000;
const UNDECIDED: usize = 100;
const LONGEST_DELAY_MS: i64 = 3000;
const LEASE_MS: i64 = 1000;

#[derive(Default)]
pub struct Load {
    pub ledger: RefCell<Ledger>,
    /// The last remark under each code that is no success.
    pub refusals: RefCell<BTreeMap<i32, String>>,
    /// Each client's rest between two bursts.
    pause: Duration,
    /// A power cut has begun, so that no answer promises anything.
    disregards_answers: Cell<bool>,
    /// The numbers and positions of half messages.
    undecided: RefCell<Vec<(usize, u64)>>,
    /// The readers' highest commit in each queue that was asked for, and the last that was confirmed.
    commits: [(Cell<u64>, Cell<u64>); 4],
}

impl Load {
    /// Creates its topics and groups.
    pub async fn new(client: &Client, pause: Duration) -> Self {
        for (topic, queues) in [("plain", 2), ("timed", 1), ("decided", 1)] {
            client.ok(put_topic(topic, queues, "+retention.consumed=true")).await;
        }
        client.ok(put_topic("ballast", 1, "+retention.size=64KiB,+retention.age=10s")).await;
        let patient = GroupConfig { retry_max_times: 1_000_000, ..GroupConfig::new("poppers") };
        client.ok(Command::new(request::PUT_GROUP).json(&patient)).await;
        for (topic, queue) in QUEUES {
            client.ok(commit("readers", topic, queue, 0)).await;
        }
        for queue in 0..2 {
            client.ok(commit("poppers", "plain", queue, 0)).await;
        }
        Self { pause, ..Self::default() }
    }

    /// Works on new connections until `fault` has ended, and then takes the answers that still come.
    pub async fn during<T>(&self, server: &Server, fault: impl Future<Output = T>) -> T {
        let producer = server.broker().await;
        let consumer = server.broker().await;
        let is_over = Cell::new(false);
        let (result, ..) = tokio::join!(
            async { (fault.await, is_over.set(true)).0 },
            self.repeat(&is_over, async || drop(
                join_all([0, 1, 0, 1].map(|queue| self.plain(&producer, queue))).await
            )),
            self.repeat(&is_over, async || drop(self.ask(&producer, send("ballast", 0, "", [b'.'; 12_000])).await)),
            self.repeat(&is_over, async || self.timer(&producer).await),
            self.repeat(&is_over, async || self.transaction(&producer).await),
            self.repeat(&is_over, async || self.pop(&consumer, LEASE_MS, 0.9).await),
            self.repeat(&is_over, async || self.pull(&consumer).await),
        );
        self.disregards_answers.set(false);
        result
    }

    /// Counts no further answer until [`Load::during`] has ended. The clients go on asking.
    pub fn disregard_answers(&self) {
        self.disregards_answers.set(true);
    }

    async fn repeat(&self, is_over: &Cell<bool>, burst: impl AsyncFn()) {
        while !is_over.get() {
            burst().await;
            tokio::time::sleep(self.pause).await;
        }
    }

    /// The answer, if it is a success. Anything else promises nothing.
    async fn ask(&self, client: &Client, request: Command) -> Option<Command> {
        let answer = client.0.call(&request, PATIENCE).await.ok()?;
        if answer.header.code != reply::SUCCESS {
            self.refusals.borrow_mut().insert(answer.header.code, answer.header.remark);
            return None;
        }
        (!self.disregards_answers.get()).then_some(answer)
    }

    /// Gives the message's number and position, if it was acknowledged.
    async fn send(&self, client: &Client, kind: Kind) -> Option<(usize, u64)> {
        let number = self.ledger.borrow_mut().add(kind);
        let id = number.to_string();
        let body = body(number);
        let request = match kind {
            Kind::Plain { queue } => send_with("plain", queue, &[(property::UNIQUE_ID, &id)], body),
            Kind::Timer { due_ms } => {
                send_with("timed", 0, &[(property::UNIQUE_ID, &id), (property::DELIVER_MS, &due_ms.to_string())], body)
            }
            Kind::Half { .. } => half("decided", &id, body),
        };
        let answer = self.ask(client, request).await?;
        let position = position(&answer);
        let offset = answer.header.fields.required("queueOffset").unwrap();
        let mut ledger = self.ledger.borrow_mut();
        ledger.sent[number].receipt = Some(Receipt { position, offset, at: Instant::now() });
        ledger.counts.sends += 1;
        Some((number, position))
    }

    /// Returns whether it was confirmed.
    async fn end(&self, client: &Client, number: usize, request: Command) -> bool {
        self.ledger.borrow_mut().sent[number].ending = Ending::Asked;
        self.ask(client, request).await.map(|_| self.ledger.borrow_mut().confirm_ending(number)).is_some()
    }

    /// Returns whether it was acknowledged.
    pub async fn plain(&self, client: &Client, queue: u32) -> bool {
        self.send(client, Kind::Plain { queue }).await.is_some()
    }

    async fn timer(&self, client: &Client) {
        let due_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + fastrand::i64(0..LONGEST_DELAY_MS);
        if let Some((number, _)) = self.send(client, Kind::Timer { due_ms }).await
            && fastrand::u8(..5) == 0
        {
            self.end(client, number, recall("timed", &number.to_string())).await;
        }
    }

    async fn transaction(&self, client: &Client) {
        let prepared = self.send(client, Kind::Half { commits: fastrand::u8(..4) > 0 }).await;
        self.undecided.borrow_mut().extend(prepared);
        let count = self.undecided.borrow().len();
        if count > fastrand::usize(..UNDECIDED) {
            let chosen = self.undecided.borrow_mut().swap_remove(fastrand::usize(..count));
            self.decide(client, chosen).await;
        }
    }

    /// Gives the verdict, and then a second one, which must change nothing.
    async fn decide(&self, client: &Client, (number, position): (usize, u64)) {
        let id = number.to_string();
        let commits = self.ledger.borrow().sent[number].kind == Kind::Half { commits: true };
        if self.end(client, number, verdict(position, &id, commits)).await {
            let second = self.ask(client, verdict(position, &id, fastrand::bool())).await;
            assert!(second.is_none(), "{number} took a second verdict");
        }
    }

    /// Pops, and acknowledges about that share of the messages.
    async fn pop(&self, client: &Client, invisible_ms: i64, share: f32) {
        let Some(answer) = self.ask(client, pop("poppers", "plain", 32, invisible_ms)).await else { return };
        let at_ms = answer.header.fields.required("popTime").unwrap();
        let mut acknowledgements = Vec::new();
        for message in messages(&answer) {
            let number = self.ledger.borrow_mut().popped(&message, at_ms, invisible_ms);
            if fastrand::f32() < share {
                let request = settle(request::ACKNOWLEDGE, "poppers", "plain", &answer, message.stamp);
                acknowledgements.push(self.end(client, number, request));
            }
        }
        join_all(acknowledgements).await;
    }

    async fn pull(&self, client: &Client) {
        let nth = fastrand::usize(..QUEUES.len());
        let (topic, queue) = QUEUES[nth];
        let (asked, confirmed) = &self.commits[nth];
        let end = self.ledger.borrow().end(nth);
        if let Some(answer) = self.ask(client, read(topic, queue, end)).await {
            messages(&answer).iter().for_each(|message| self.ledger.borrow_mut().pulled(message));
            let offset = end.saturating_sub(KEPT).max(confirmed.get());
            asked.set(asked.get().max(offset));
            if self.ask(client, commit("readers", topic, queue, offset)).await.is_some() {
                confirmed.set(offset);
            }
        }
    }

    /// Reads all that the queues hold, and checks it. `lossy_cut` is the time of a power cut that may have taken the
    /// log's end, and the count of what such cuts took.
    pub async fn audit(&self, client: &Client, lossy_cut: Option<(Instant, &mut Losses)>) {
        let mut starts = [0; QUEUES.len()];
        for (nth, ((topic, queue), (asked, confirmed))) in QUEUES.into_iter().zip(&self.commits).enumerate() {
            // Retention may be at work, but never beyond this.
            starts[nth] = client.offset(request::GROUP_OFFSET, "readers", topic, queue).await;
            let least = if lossy_cut.is_some() { 0 } else { confirmed.get() };
            assert!((least..=asked.get()).contains(&starts[nth]), "the offset in {topic} is {}", starts[nth]);
            confirmed.set(starts[nth]);
        }
        if lossy_cut.is_some() {
            self.ledger.borrow_mut().unsee(starts);
        }
        let listed = client.transactions().await;
        self.undecided.replace(listed.iter().map(|half| (half.unique_id.parse().unwrap(), half.position)).collect());
        for (nth, start) in starts.into_iter().enumerate() {
            self.read_from(client, nth, start).await;
        }
        let mut ledger = self.ledger.borrow_mut();
        if let Some((cut_at, losses)) = lossy_cut {
            ledger.forgive_tail(cut_at, losses);
        }
        ledger.check(&self.undecided.borrow());
    }

    /// Pulls to the end of a queue, which must reach as far as it was seen before.
    pub async fn read_from(&self, client: &Client, nth: usize, mut offset: u64) {
        let (topic, queue) = QUEUES[nth];
        loop {
            let answer = client.call(read(topic, queue, offset)).await;
            if answer.header.code == reply::PULL_NOT_FOUND {
                return assert_eq!(offset, self.ledger.borrow().end(nth), "{topic} has lost its end");
            }
            assert_eq!(answer.header.code, reply::SUCCESS, "{topic} at {offset}: {:?}", answer.header);
            for message in messages(&answer) {
                assert_eq!(message.stamp.offset.0, offset);
                self.ledger.borrow_mut().pulled(&message);
                offset += 1;
            }
        }
    }

    /// Brings every message to its end, and checks that none was lost on the way.
    pub async fn drain(&self, client: &Client) {
        until("every transaction is decided", async || {
            for half in client.transactions().await {
                self.decide(client, (half.unique_id.parse().unwrap(), half.position)).await;
            }
            client.transactions().await.is_empty()
        })
        .await;
        until("every timer has fired", async || client.timers().await.is_empty()).await;
        // Its answer comes after the commit of all that was decided before.
        until("a send is taken", async || self.plain(client, 0).await).await;
        self.audit(client, None).await;
        for (nth, (topic, queue)) in QUEUES.into_iter().enumerate().take(2) {
            until("every message is popped", async || {
                self.pop(client, 20 * LEASE_MS, 1.0).await;
                client.offset(request::GROUP_OFFSET, "poppers", topic, queue).await == self.ledger.borrow().end(nth)
            })
            .await;
        }
        self.ledger.borrow().check_drained();
    }
}
