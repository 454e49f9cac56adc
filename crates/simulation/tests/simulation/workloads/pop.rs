//! Consumers pop, acknowledge in time, too late or twice, change invisible times, and let messages return.
//!
//! They note all that they are told, and the history of each message is judged at the end. In some runs the group keeps
//! the order of message groups, and in some its consumers have different filters.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use ogive_model::message::property;
use ogive_model::name;
use ogive_protocol::body::{GroupConfig, consume_type};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check, count};
use crate::client::{Client, Draft, MessageId, Received, requests};
use crate::cluster::World;
use crate::time::{millis, now, one_in, pause, pick};

const UNTIL_SETTLED: Check =
    Check::of_guarantee("pop: a message is delivered until it is settled", "is delivered until it is acknowledged");
const ONE_LEASE: Check = Check::of_guarantee("pop: a leased message goes to nobody else", "While its lease runs");
const NOT_AFTER_ACK: Check =
    Check::of_guarantee("pop: an acknowledged message does not return", "has confirmed an acknowledgement");
const STALE_HANDLE: Check = Check::of_guarantee("pop: a stale receipt handle is refused", "names one delivery");
const ACK_AGAIN: Check = Check::of_guarantee("pop: acknowledging again succeeds", "already settled succeeds");
const KEEPS_ORDER: Check = Check::new("pop: a message group is delivered in its order");
const IS_SELECTED: Check = Check::new("pop: a consumer gets only what its filter selects");
const DIES_IN_TIME: Check = Check::new("pop: a message has no more deliveries than its group allows");

pub const WORKLOAD: Workload = Workload {
    name: "pop",
    checks: &[
        &UNTIL_SETTLED,
        &ONE_LEASE,
        &NOT_AFTER_ACK,
        &STALE_HANDLE,
        &ACK_AGAIN,
        &KEEPS_ORDER,
        &IS_SELECTED,
        &DIES_IN_TIME,
    ],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

const MAX_RETRIES: i32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Confirmed,
    Refused,
    Unknown,
}

/// A delivery, or a change of its invisible time. Each has a receipt handle of its own.
#[derive(Debug, Clone)]
struct Lease {
    /// Rises with each lease of a message.
    stamp_ms: i64,
    is_delivery: bool,
    granted: Range<Duration>,
    /// It ends within this time.
    ends: Range<Duration>,
}

#[derive(Debug, Clone)]
struct Ack {
    stamp_ms: i64,
    time: Range<Duration>,
    outcome: Outcome,
}

#[derive(Debug)]
struct Story {
    message: Received,
    leases: Vec<Lease>,
    acks: Vec<Ack>,
}

impl Story {
    /// Whether an acknowledgement that began before `time` may have counted.
    fn may_be_acknowledged_by(&self, time: Duration) -> bool {
        self.acks.iter().any(|ack| ack.outcome != Outcome::Refused && ack.time.start < time)
    }
}

struct Group {
    world: &'static World,
    name: &'static str,
    stories: RefCell<BTreeMap<MessageId, Story>>,
    /// How many consumers the leader knows.
    joined: Cell<usize>,
    is_done: Cell<bool>,
}

async fn run(world: &'static World) {
    let filters = || if fastrand::bool() { ["*", "*"] } else { ["a||b", "b||c"] };
    join!(run_group(world, "popped", false, filters()), run_group(world, "popped-orderly", true, filters()));
}

async fn run_group(world: &'static World, name: &'static str, is_orderly: bool, filters: [&'static str; 2]) {
    let client = with_new_topic(world, name, 2, "").await;
    let config =
        GroupConfig { consume_message_orderly: is_orderly, retry_max_times: MAX_RETRIES, ..GroupConfig::new(name) };
    client.insist(&requests::put_group(&config)).await;
    let group = Group { world, name, stories: RefCell::default(), joined: 0.into(), is_done: false.into() };

    let consumer = |tags| group.consume(Client::new(world, client.topic), tags);
    let (dead_letters, (), ()) = join!(group.produce(&client, filters), consumer(filters[0]), consumer(filters[1]));
    let mut stories = group.stories.take();
    for story in stories.values_mut() {
        story.leases.sort_by_key(|lease| lease.stamp_ms);
        check_leases(world, story);
        check_acks(world, story, dead_letters.contains(&story.message.id));
    }
    if is_orderly {
        check_order(&stories, &dead_letters);
    }
}

impl Group {
    /// Returns the dead letters, once every message is settled.
    async fn produce(&self, client: &Client, filters: [&str; 2]) -> BTreeSet<MessageId> {
        while self.joined.get() < filters.len() {
            pause(100..200).await;
        }
        let next = || {
            let message_group = fastrand::u32(..4);
            let draft = Draft { queue: message_group % 2, ..Draft::new(client.topic) };
            draft.with(property::TAG, pick(&["a", "b", "c", "d"])).with(property::MESSAGE_GROUP, message_group)
        };
        client.produce(400..1800, next).await;

        let is_selected =
            |draft: &Draft| filters.iter().any(|tags| requests::selects(tags, draft.property(property::TAG)));
        let mut owed = Vec::from_iter(self.world.ledger().acknowledged(client.topic).map(|(draft, _)| draft.clone()));
        owed.retain(is_selected);
        let mut dead_letters = BTreeSet::new();
        let first_owed = async || {
            let letters = client.read_topic(&name::dead_letter_topic(self.name), 1).await;
            dead_letters = letters.iter().map(|letter| letter.id).collect();
            let stories = self.stories.borrow();
            let is_acknowledged = |id| stories.get(id).is_some_and(|story| story.may_be_acknowledged_by(now()));
            let missing = owed.iter().find(|draft| !is_acknowledged(&draft.id) && !dead_letters.contains(&draft.id))?;
            Some(format!("{missing:?} is not settled: {:?}", stories.get(&missing.id)))
        };
        self.world.await_delivery(&UNTIL_SETTLED, first_owed).await;
        for _ in owed {
            count(UNTIL_SETTLED.name);
        }
        self.is_done.set(true);
        dead_letters
    }

    async fn consume(&self, client: Client, tags: &'static str) {
        let heartbeat = requests::consumer_heartbeat(&client.id, self.name, consume_type::POP, client.topic.name, tags);
        let pop = |invisible_ms| {
            requests::pop(self.name, client.topic.name, fastrand::u32(1..4), invisible_ms).field("exp", tags)
        };
        let work = async {
            while client.write(&pop(1000)).await.is_none() {}
            self.joined.set(self.joined.get() + 1);
            while !self.is_done.get() {
                let invisible_ms = fastrand::u64(300..3000);
                self.pop_once(&client, &pop(invisible_ms), tags, millis(invisible_ms)).await;
                pause(0..700).await;
            }
        };
        client.with_heartbeats(&heartbeat, work).await;
    }

    async fn pop_once(&self, client: &Client, pop: &Command, tags: &str, invisible: Duration) {
        let Some(reply) = client.write(pop).await.filter(|reply| reply.is_ok()) else { return };
        let lease = Lease {
            stamp_ms: reply.field("popTime"),
            is_delivery: true,
            granted: reply.time(),
            ends: reply.began + invisible..reply.ended + invisible,
        };
        let messages = client.receive(&reply);
        for message in &messages {
            // One that has been delivered before goes to any member, should its filter have been forgotten.
            let is_selected = requests::selects(tags, message.tag()) || message.reconsume_times > 0;
            check!(IS_SELECTED if tags != "*", is_selected, "{tags} is given {message:?}");
            let is_last = message.reconsume_times == MAX_RETRIES;
            check!(DIES_IN_TIME if is_last, message.reconsume_times <= MAX_RETRIES, "{message:?} is delivered");
            let story = Story { message: message.clone(), leases: Vec::new(), acks: Vec::new() };
            self.stories.borrow_mut().entry(message.id).or_insert(story).leases.push(lease.clone());
        }
        for message in &messages {
            self.handle(client, message, lease.stamp_ms).await;
        }
    }

    async fn handle(&self, client: &Client, message: &Received, stamp_ms: i64) {
        let mut handles = vec![stamp_ms];
        if self.world.is_troubled() {
            match fastrand::u8(..10) {
                0..3 => return,
                3 => pause(500..3500).await,
                4..7 => handles.extend(self.change_invisible_time(client, message, stamp_ms).await),
                _ => {}
            }
        }
        // It may first try the handle that the change has replaced.
        if handles.len() > 1 && one_in(3) {
            handles.remove(0);
        }
        if one_in(5) {
            handles.push(*handles.last().unwrap());
        }
        for stamp_ms in handles {
            self.acknowledge(client, message, stamp_ms).await;
        }
    }

    fn about(&self, code: i32, message: &Received, stamp_ms: i64) -> Command {
        Command::new(code)
            .field("consumerGroup", self.name)
            .field("topic", &message.topic)
            .field("queueId", message.place.queue)
            .field("offset", message.place.offset)
            .field("extraInfo", format!("{} {stamp_ms} 0 0", message.place.offset))
    }

    async fn acknowledge(&self, client: &Client, message: &Received, stamp_ms: i64) {
        let began = now();
        let outcome = match client.write(&self.about(request::ACKNOWLEDGE, message, stamp_ms)).await {
            Some(reply) if reply.is_ok() => Outcome::Confirmed,
            Some(reply) if reply.code() == reply::NO_MESSAGE => Outcome::Refused,
            _ => Outcome::Unknown,
        };
        self.stories.borrow_mut().get_mut(&message.id).unwrap().acks.push(Ack {
            stamp_ms,
            time: began..now(),
            outcome,
        });
    }

    /// Returns the new handle.
    async fn change_invisible_time(&self, client: &Client, message: &Received, stamp_ms: i64) -> Option<i64> {
        let invisible_ms = fastrand::u64(100..3000);
        let invisible = millis(invisible_ms);
        let began = now();
        let change = self.about(request::CHANGE_INVISIBLE_TIME, message, stamp_ms).field("invisibleTime", invisible_ms);
        let reply = client.write(&change).await;

        let mut stories = self.stories.borrow_mut();
        let leases = &mut stories.get_mut(&message.id).unwrap().leases;
        let old = leases.iter_mut().find(|lease| lease.stamp_ms == stamp_ms).unwrap();
        let Some(reply) = reply.filter(|reply| reply.is_ok()) else {
            old.ends.start = old.ends.start.min(began + invisible);
            return None;
        };
        old.ends = reply.began..old.ends.end.min(reply.ended);
        let stamp_ms = reply.field("popTime");
        let ends = reply.began + invisible..reply.ended + invisible;
        leases.push(Lease { stamp_ms, is_delivery: false, granted: reply.time(), ends });
        Some(stamp_ms)
    }
}

fn check_leases(world: &World, story: &Story) {
    for [earlier, later] in story.leases.array_windows() {
        if later.is_delivery && world.history().keeps_time(earlier.granted.start..later.granted.end) {
            let is_after = later.granted.end >= earlier.ends.start && later.stamp_ms != earlier.stamp_ms;
            check!(ONE_LEASE, is_after, "{story:?}");
        }
    }
}

fn check_acks(world: &World, story: &Story, is_dead_letter: bool) {
    let history = world.history();
    for (nth, ack) in story.acks.iter().enumerate() {
        let lease = story.leases.iter().find(|lease| lease.stamp_ms == ack.stamp_ms).unwrap();
        let mut others = story.acks.iter().enumerate().filter(|(other, _)| *other != nth).map(|(_, other)| other);
        let may_be_settled =
            is_dead_letter || others.any(|other| other.outcome != Outcome::Refused && other.time.start < ack.time.end);
        let has_ended = lease.ends.end <= ack.time.start && history.keeps_time(lease.granted.start..ack.time.end);
        if has_ended && !may_be_settled && ack.outcome != Outcome::Unknown {
            check!(STALE_HANDLE, ack.outcome == Outcome::Refused, "{ack:?} counts in {story:?}");
        }

        if ack.outcome != Outcome::Confirmed {
            continue;
        }
        let is_delivered_again = story.leases.iter().any(|lease| lease.granted.start >= ack.time.end);
        check!(NOT_AFTER_ACK, !is_delivered_again, "{story:?}");
        // A deposed leader may refuse for what it last knew.
        let later =
            story.acks.iter().filter(|later| later.time.start >= ack.time.end && later.outcome != Outcome::Unknown);
        for later in later.filter(|later| history.calm.cover(later.time.clone())) {
            check!(ACK_AGAIN, later.outcome == Outcome::Confirmed, "{story:?}");
        }
    }
}

/// Each delivery comes after the earlier messages of its message group are settled, or together with them.
fn check_order(stories: &BTreeMap<MessageId, Story>, dead_letters: &BTreeSet<MessageId>) {
    let mut by_group = BTreeMap::<_, Vec<&Story>>::new();
    for story in stories.values() {
        by_group.entry(story.message.property(property::MESSAGE_GROUP)).or_default().push(story);
    }
    for stories in by_group.values_mut() {
        stories.sort_by_key(|story| story.message.place);
        for [earlier, later] in stories.array_windows() {
            for lease in later.leases.iter().filter(|lease| lease.is_delivery) {
                let is_together = earlier.leases.iter().any(|own| own.granted == lease.granted);
                let is_settled =
                    earlier.may_be_acknowledged_by(lease.granted.end) || dead_letters.contains(&earlier.message.id);
                check!(KEEPS_ORDER, is_together || is_settled, "{later:?} has overtaken {earlier:?}");
            }
        }
    }
}
