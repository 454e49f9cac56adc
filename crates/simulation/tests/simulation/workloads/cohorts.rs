//! One group whose members subscribe differently, and come, go and die.
//!
//! Two places in the group are always taken, by members whose filters only ever grow, as in a rolling deploy. What
//! those select is owed to the group. Visitors with any filter take some of it, and leave some of that unconsumed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use ogive_model::message::property;
use ogive_protocol::body::GroupConfig;
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check, count};
use crate::client::{Client, Draft, Member, MessageId, Reach, Received, Subscription, requests};
use crate::cluster::World;
use crate::time::{millis, now, one_in, pause, pick};

const REACHES_ONE: Check =
    Check::of_guarantee("cohorts: each message reaches a member that selects it", "reaches one that selects it");
const KEEPS_ORDER: Check =
    Check::of_guarantee("cohorts: an orderly group keeps a queue's order across them", "withholds a message until");

pub const WORKLOAD: Workload = Workload {
    name: "cohorts",
    checks: &[&REACHES_ONE, &KEEPS_ORDER],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const TAGS: [&str; 5] = ["a", "b", "c", "d", "e"];
/// The filters of the two lasting places, in the order in which each is deployed.
const DEPLOYS: [[&str; 2]; 2] = [["a", "a||b"], ["c", "b||c||d"]];
const OF_VISITORS: [&str; 5] = ["a", "a||c", "b||c", "d||e", "*"];

struct Group {
    world: &'static World,
    /// Each member has tags of its own.
    subscription: Subscription,
    is_orderly: bool,
    /// The filter in each lasting place, once the leader knows it.
    deployed: [Cell<&'static str>; 2],
    owed: RefCell<BTreeSet<MessageId>>,
    consumed: RefCell<BTreeSet<MessageId>>,
    is_done: Cell<bool>,
}

async fn run(world: &'static World) {
    join!(run_group(world, "mixed", false), run_group(world, "mixed-orderly", true));
}

async fn run_group(world: &'static World, name: &'static str, is_orderly: bool) {
    let client = with_new_topic(world, name, if is_orderly { 1 } else { 2 }, "").await;
    let config = GroupConfig { consume_message_orderly: is_orderly, ..GroupConfig::new(name) };
    client.insist(&requests::put_group(&config)).await;
    for queue in 0..client.topic.queues {
        client.insist(&requests::commit(name, name, requests::start_of(queue))).await;
    }

    let group = Group {
        world,
        subscription: Subscription { topic: client.topic, group: name, tags: "", reach: Reach::AnyReplica },
        is_orderly,
        deployed: [Cell::new(""), Cell::new("")],
        owed: RefCell::default(),
        consumed: RefCell::default(),
        is_done: false.into(),
    };
    join!(group.produce(&client), group.keep_place(0), group.keep_place(1), group.visit());
}

impl Group {
    fn member(&self, tags: &'static str) -> Member {
        Member::new(self.world, Subscription { tags, ..self.subscription })
    }

    async fn produce(&self, client: &Client) {
        while self.world.is_troubled() {
            let tag = pick(&TAGS);
            let draft = Draft::new(client.topic).with(property::TAG, tag);
            let is_selected = self.deployed.iter().any(|tags| requests::selects(tags.get(), Some(tag)));
            if client.send(&draft).await.is_some() && is_selected {
                self.owed.borrow_mut().insert(draft.id);
            }
            pause(100..900).await;
        }

        let first_owed = async || {
            let missing = self.owed.borrow().difference(&self.consumed.borrow()).next().copied()?;
            let sent = &self.world.ledger().sent[&missing];
            Some(format!("no member has got {:?} at {:?}", sent.draft, sent.receipts().next()))
        };
        self.world.await_delivery(&REACHES_ONE, first_owed).await;
        for _ in self.owed.borrow().iter() {
            count(REACHES_ONE.name);
        }
        self.is_done.set(true);
    }

    /// A member that dies is replaced at once. One with the next filter has joined before the last one leaves.
    async fn keep_place(&self, place: usize) {
        let [first, second] = DEPLOYS[place];
        let listener = |message: &Received| self.consume(message);
        let mut member = self.member(first);
        member.join().await;
        self.deployed[place].set(first);

        while !self.is_done.get() {
            let until = now() + millis(fastrand::u64(3000..20_000));
            let goes_on = || !self.is_done.get() && (now() < until || !self.world.is_troubled());
            if self.deployed[place].get() == second || one_in(2) {
                member.consume(goes_on, listener, false).await;
                member = self.member(self.deployed[place].get());
                continue;
            }

            let successor = self.member(second);
            let has_joined = Cell::new(false);
            let deploy = async {
                successor.join().await;
                has_joined.set(true);
            };
            join!(deploy, member.consume(|| !has_joined.get(), listener, true));
            self.deployed[place].set(second);
            member = successor;
        }
    }

    async fn visit(&self) {
        while self.world.is_troubled() {
            let until = now() + millis(fastrand::u64(500..6000));
            let goes_on = || now() < until && self.world.is_troubled();
            self.member(pick(&OF_VISITORS)).consume(goes_on, |message| self.consume(message), !one_in(3)).await;
            pause(0..8000).await;
        }
    }

    fn consume(&self, message: &Received) {
        let is_first_time = self.consumed.borrow_mut().insert(message.id);
        if !self.is_orderly || !is_first_time {
            return;
        }
        let ledger = self.world.ledger();
        for waiting in self.owed.borrow().difference(&self.consumed.borrow()) {
            let place = ledger.sent[waiting].receipts().next().unwrap().place;
            check!(KEEPS_ORDER, place > message.place, "{} is consumed before the one at {place:?}", message.label());
        }
    }
}
