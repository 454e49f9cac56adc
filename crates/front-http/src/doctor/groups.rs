//! What can be wrong with a consumer group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{Backlog, Boundary, Broker, Member, Result};
use ogive_protocol::body::Route;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::name;

use super::{Kind, Limits, Report, roughly, values};
use crate::Console;

/// Java's consumers report their offsets every 5 s.
const STUCK_AFTER_MS: u64 = 60_000;
/// A backlog is about to expire in the last fifth of its lifetime.
const LAST_PART: u32 = 5;
const RECENT_DEATHS: Duration = Duration::from_mins(15);

const MIXED: Kind = Kind {
    name: "mixed-subscriptions",
    is_error: false,
    cause: "In group {group}, {client} subscribes to {own}, but {senior}, which came first, to {others}. Each message \
            goes to one member that selects it.",
    remedy: "During a rolling deploy it ends when the last old member has left. Consumers that are each meant to get a \
             message need groups of their own.",
};
const DUPLICATE: Kind = Kind {
    name: "duplicate-client-id",
    is_error: true,
    cause: "In group {group}, the connections from {addresses} share the client id {client}. They take the same queues, \
            and consume those messages twice.",
    remedy: "Give each process its own instanceName. Containers on the host's network often share an address and a \
             process id.",
};
const STUCK: Kind = Kind {
    name: "stuck-queue",
    is_error: true,
    cause: "Group {group} has been at offset {offset} of queue {queue} of {topic} for {time}, and its lag \
            there is {lag}. A consumer has that message, and does not finish it.",
    remedy: "Look at that message, and at the consumer's log and threads. To skip it, reset the queue to offset {next}.",
};
const IDLE: Kind = Kind {
    name: "idle-members",
    is_error: false,
    cause: "Group {group} has {members} members, but the queues of {topic} are enough for only {queues}. The rest get nothing.",
    remedy: "Give the topic at least {members} queues, run fewer members, or consume with POP, which shares queues.",
};
const EXPIRING: Kind = Kind {
    name: "expiring-backlog",
    is_error: true,
    cause: "Group {group} has a lag of {lag} in {topic}. The oldest message is {age} old, and they are kept for \
            {lifetime}.",
    remedy: "Start or add consumers, or keep the topic's messages for longer. If the group is no longer used, delete it.",
};
const DYING: Kind = Kind {
    name: "growing-dead-letters",
    is_error: false,
    cause: "Group {group} is giving up on messages. Its dead letters grew by {recent} in the last 15 minutes, to {all}.",
    remedy: "Look at them, and mend the consumer. Then `ogive dlq redrive {group}` delivers them again.",
};

pub async fn examine(console: &Arc<Console>, limits: Limits, report: &mut Report) -> Result<()> {
    let (broker, mut taken) = (&console.node.broker, std::mem::take(report));
    let backlogs;
    (*report, backlogs) = console
        .blocking(move |console, broker| {
            let mut backlogs = broker.backlogs(None, None);
            stuck(console, &backlogs, limits.stuck_after_ms.unwrap_or(STUCK_AFTER_MS), &mut taken);
            backlogs.iter_mut().for_each(|backlog| expiring(broker, backlog, &mut taken));
            Ok((taken, backlogs))
        })
        .await?;
    let mut by_group: BTreeMap<_, _> = broker.group_names().into_iter().map(|group| (group, Vec::new())).collect();
    backlogs.into_iter().for_each(|backlog| by_group.entry(backlog.group.clone()).or_default().push(backlog));
    for (group, backlogs) in by_group {
        let members = broker.consumers(&group);
        mixed(&group, &members, report);
        duplicates(&group, &members, report);
        let mut cohorts = BTreeMap::<_, Vec<_>>::new();
        for member in members {
            cohorts.entry(member.cohort).or_default().push(member);
        }
        for cohort in cohorts.values() {
            idle(console, cohort, &backlogs, report).await;
        }
        dying(console, &group, report).await?;
    }
    Ok(())
}

fn mixed(group: &str, members: &[Member], report: &mut Report) {
    let subscriptions = |member: &Member| member.consumer.as_ref().map(|own| own.describe()).unwrap_or_default();
    // Members that pop may read different topics, and differ only where they read one with different filters.
    let mut filters = BTreeMap::new();
    let divider = members.iter().find(|member| member.cohort.is_some());
    for member in members {
        let mut senior = divider.filter(|divider| member.cohort.is_some() && member.cohort != divider.cohort);
        for (topic, wanted) in member.consumer.iter().filter(|own| own.pops).flat_map(|own| &own.subscriptions) {
            let (first, filter) = filters.entry(topic).or_insert_with(|| (member, wanted.selector()));
            senior = senior.or(Some(*first).filter(|_| *filter != wanted.selector()));
        }
        let Some(senior) = senior else { continue };
        let (own, others) = (subscriptions(member), subscriptions(senior));
        let topics =
            [member, senior].into_iter().flat_map(|one| &one.consumer).flat_map(|own| own.subscriptions.keys());
        let topics = Vec::from_iter(topics.map(String::as_str).collect::<BTreeSet<_>>()).join(" ");
        let (client, senior) = (&member.client_id, &senior.client_id);
        report.add(&MIXED, values![group, client, own, senior, others, topics]);
    }
}

/// Whether it takes a share of the queues by its id.
fn divides(member: &Member) -> bool {
    member.consumer.as_ref().is_some_and(|own| !own.broadcasting && !own.pops)
}

fn duplicates(group: &str, members: &[Member], report: &mut Report) {
    let mut addresses = BTreeMap::<_, Vec<_>>::new();
    for member in members.iter().filter(|member| divides(member)) {
        addresses.entry(&member.client_id).or_default().push(member.client.link.address().to_string());
    }
    for (client, addresses) in addresses.iter().filter(|(_, addresses)| addresses.len() > 1) {
        report.add(&DUPLICATE, values![group, client, addresses = addresses.join(", ")]);
    }
}

fn stuck(console: &Console, backlogs: &[Backlog], after_ms: u64, report: &mut Report) {
    let (broker, mut watch) = (&console.node.broker, console.watch.lock());
    watch.note_heads(broker.uptime(), backlogs);
    for Backlog { group, topic, queues, .. } in backlogs {
        for queue in queues.iter().filter(|queue| queue.hangs_on_head) {
            let since = watch.heads.get(&(group.clone(), topic.clone(), queue.queue)).map(|(_, since)| *since);
            let time_ms = since.map_or(0, |since| broker.uptime().saturating_sub(since).as_millis() as u64);
            if time_ms >= after_ms {
                let (offset, next, lag, time) = (queue.head, queue.head + 1, queue.lag, roughly(time_ms));
                let queue = &queue.queue;
                report.add(&STUCK, values![group, topic, queue, offset, next, lag, time]);
            }
        }
    }
}

fn expiring(broker: &Broker, backlog: &mut Backlog, report: &mut Report) {
    let Some(lifetime) = broker.topic_retention(&backlog.topic).filter(|_| !name::is_of_tools(&backlog.group)) else {
        return;
    };
    broker.date(backlog);
    let Some(age_ms) = backlog.oldest_ms().and_then(|since_ms| u64::try_from(broker.now_ms() - since_ms).ok()) else {
        return;
    };
    if Duration::from_millis(age_ms) > lifetime - lifetime / LAST_PART {
        let (age, lifetime, lag) = (roughly(age_ms), roughly(lifetime.as_millis() as u64), backlog.lag());
        let Backlog { group, topic, .. } = backlog;
        report.add(&EXPIRING, values![group, topic, lag, age, lifetime]);
    }
}

/// Clients divide each topic's queues by the same order of ids, so the widest topic says who gets nothing.
async fn idle(console: &Console, members: &[Member], backlogs: &[Backlog], report: &mut Report) {
    let admitted = members.iter().filter(|member| member.refusal.is_none() && divides(member));
    let count = admitted.clone().map(|member| &member.client_id).collect::<BTreeSet<_>>().len();
    let topics: BTreeSet<_> =
        admitted.flat_map(|member| &member.consumer).flat_map(|own| own.subscriptions.keys()).collect();
    let read = backlogs
        .iter()
        .filter(|backlog| topics.contains(&backlog.topic) && !backlog.topic.starts_with(name::RETRY_PREFIX));
    let mut widest: Option<(usize, &Backlog)> = None;
    for backlog in read {
        let mut queues = backlog.queues.len();
        // Other brokers may have more of the topic.
        if queues < count && console.node.registrar.is_some() {
            let route =
                console.ask_name_server::<Route>(Command::new(request::ROUTE).field("topic", &backlog.topic)).await;
            queues =
                route.map_or(count, |route| route.queue_datas.iter().map(|own| own.read_queue_nums as usize).sum());
        }
        if queues >= count || backlog.pops {
            return;
        }
        widest = widest.filter(|(most, _)| *most >= queues).or(Some((queues, backlog)));
    }
    if let Some((queues, Backlog { group, topic, .. })) = widest {
        report.add(&IDLE, values![group, topic, members = count, queues]);
    }
}

async fn dying(console: &Console, group: &str, report: &mut Report) -> Result<()> {
    let (broker, topic) = (&console.node.broker, name::dead_letter_topic(group));
    let held = broker.bounds(&topic, 0);
    if !held.is_empty() {
        let since_ms = broker.now_ms() - RECENT_DEATHS.as_millis() as i64;
        let first = broker.offset_by_time(&console.client, &topic, 0, since_ms, Boundary::Lower).await?;
        if first < held.end {
            report.add(&DYING, values![group, recent = held.end - first, all = held.end - held.start]);
        }
    }
    Ok(())
}
