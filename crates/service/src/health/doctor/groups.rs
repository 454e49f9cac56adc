//! What can be wrong with a consumer group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ogive_broker::{Backlog, Boundary};
use ogive_model::finding::{Kind, roughly};
use ogive_model::values;
use ogive_model::{Result, name};
use ogive_node::{ConsumeMode, Consumer, Member, clock};

use super::limits::Limits;
use super::report::Report;
use crate::{Call, Service};

/// Java's consumers report their offsets every 5 s.
const STUCK_AFTER: Duration = Duration::from_mins(1);
/// A backlog is about to expire in the last of this many parts of its lifetime.
const PARTS_OF_A_LIFETIME: u32 = 5;
const RECENT_DEAD_LETTERS: Duration = Duration::from_mins(15);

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
const GROWING_DEAD_LETTERS: Kind = Kind {
    name: "growing-dead-letters",
    is_error: false,
    cause: "Group {group} is giving up on messages. Its dead letters grew by {recent} in the last 15 minutes, to {all}.",
    remedy: "Look at them, and mend the consumer. Then `ogive dlq redrive {group}` delivers them again.",
};

pub(super) async fn examine(call: &Call, limits: Limits, mut report: Report) -> Result<Report> {
    let service = call.service();
    let examine_backlogs = move |service: &Service| {
        let mut backlogs = service.shard().backlogs().list(None, None);
        find_stuck_queues(service, &backlogs, limits.stuck_after.unwrap_or(STUCK_AFTER), &mut report);
        for backlog in &mut backlogs {
            find_expiring_backlog(service, backlog, &mut report);
        }
        Ok((report, backlogs))
    };
    let (mut report, backlogs) = service.inspect(examine_backlogs).await?;

    let names = service.shard().groups().names();
    let mut by_group: BTreeMap<_, _> = names.into_iter().map(|group| (group, Vec::new())).collect();
    for backlog in backlogs {
        by_group.entry(backlog.group.clone()).or_default().push(backlog);
    }

    for (group, backlogs) in by_group {
        let members = service.members().consumers(&group);
        find_mixed_subscriptions(&group, &members, &mut report);
        find_duplicate_ids(&group, &members, &mut report);

        let mut cohorts = BTreeMap::<_, Vec<_>>::new();
        for member in members {
            cohorts.entry(member.cohort).or_default().push(member);
        }
        for cohort in cohorts.values() {
            find_idle_members(service, cohort, &backlogs, &mut report).await;
        }
        find_new_dead_letters(call, &group, &mut report).await?;
    }
    Ok(report)
}

#[expect(clippy::expect_used, reason = "only the members of a producer group have none")]
fn consumer(member: &Member) -> &Consumer {
    member.consumer.as_ref().expect("a member of a consumer group consumes")
}

fn find_mixed_subscriptions(group: &str, members: &[Member], report: &mut Report) {
    let first_in_a_cohort = members.iter().find(|member| member.cohort.is_some());
    let mut first_to_pop = BTreeMap::new();
    for member in members {
        let mut senior = first_in_a_cohort.filter(|first| member.cohort.is_some() && member.cohort != first.cohort);

        // Members that pop may read different topics, and differ only where they read one with different filters.
        if consumer(member).mode == ConsumeMode::Pop {
            for (topic, subscription) in &consumer(member).subscriptions {
                let (first, filter) = first_to_pop.entry(topic).or_insert_with(|| (member, subscription.selector()));
                if senior.is_none() && *filter != subscription.selector() {
                    senior = Some(*first);
                }
            }
        }

        if let Some(senior) = senior {
            report_mixed_subscriptions(group, member, senior, report);
        }
    }
}

fn report_mixed_subscriptions(group: &str, member: &Member, senior: &Member, report: &mut Report) {
    let own = consumer(member);
    let others = consumer(senior);
    // No text names the topics, but a viewer must be allowed to know each of them.
    let topics: BTreeSet<_> = own.subscriptions.keys().chain(others.subscriptions.keys()).map(String::as_str).collect();
    let topics = Vec::from_iter(topics).join(" ");
    report.add(
        &MIXED,
        values![
            group,
            client = member.client_id,
            own = own.describe(),
            senior = senior.client_id,
            others = others.describe(),
            topics
        ],
    );
}

/// Whether it takes a share of the queues by its id.
fn divides_queues(member: &Member) -> bool {
    let consumer = consumer(member);
    !consumer.broadcasting && consumer.mode != ConsumeMode::Pop
}

fn find_duplicate_ids(group: &str, members: &[Member], report: &mut Report) {
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for member in members.iter().filter(|member| divides_queues(member)) {
        by_id.entry(&member.client_id).or_default().push(member.connection.address().to_string());
    }
    for (client, addresses) in by_id {
        if addresses.len() > 1 {
            report.add(&DUPLICATE, values![group, client, addresses = addresses.join(", ")]);
        }
    }
}

fn find_stuck_queues(service: &Service, backlogs: &[Backlog], stuck_after: Duration, report: &mut Report) {
    let mut watch = service.watch.lock();
    let uptime = service.node().clock().uptime();
    watch.note_heads(uptime, backlogs);

    for backlog in backlogs {
        let Backlog { group, topic, .. } = backlog;
        for queue in backlog.queues.iter().filter(|queue| queue.hangs_on_head) {
            if let Some(since) = watch.head_held_since(backlog, queue.queue)
                && uptime - since >= stuck_after
            {
                let offset = queue.head;
                let time = roughly(uptime - since);
                let lag = queue.lag;
                report.add(&STUCK, values![group, topic, queue = queue.queue, offset, next = offset + 1, lag, time]);
            }
        }
    }
}

fn find_expiring_backlog(service: &Service, backlog: &mut Backlog, report: &mut Report) {
    if name::is_of_tools(&backlog.group) {
        return;
    }
    let Some(lifetime) = service.shard().retention().lifetime_of(&backlog.topic) else { return };
    service.shard().backlogs().read_times(backlog);
    let Some(oldest_ms) = backlog.oldest_ms() else { return };

    let age = service.age_of(oldest_ms);
    if age > lifetime - lifetime / PARTS_OF_A_LIFETIME {
        let Backlog { group, topic, .. } = &*backlog;
        let lag = backlog.lag();
        report.add(&EXPIRING, values![group, topic, lag, age = roughly(age), lifetime = roughly(lifetime)]);
    }
}

/// Clients divide each topic's queues by the same order of ids, so the widest topic says who gets nothing.
async fn find_idle_members(service: &Service, cohort: &[Member], backlogs: &[Backlog], report: &mut Report) {
    let mut ids = BTreeSet::new();
    let mut topics = BTreeSet::new();
    for member in cohort.iter().filter(|member| member.refusal.is_none() && divides_queues(member)) {
        ids.insert(&member.client_id);
        topics.extend(consumer(member).topics().map(|(topic, _)| topic));
    }
    let members = ids.len();

    let mut widest: Option<(usize, &Backlog)> = None;
    for backlog in backlogs {
        if !topics.contains(&backlog.topic) {
            continue;
        }
        let mut queues = backlog.queues.len();
        // Other shards may have more of the topic.
        if queues < members
            && let Some(registrar) = &service.parts.registrar
        {
            let Some(route) = registrar.route(&backlog.topic).await.filter(|route| !route.is_empty()) else { return };
            queues = route.iter().map(|shard| shard.read_queues as usize).sum();
        }
        if queues >= members || backlog.pops {
            return;
        }
        if widest.is_none_or(|(most, _)| queues > most) {
            widest = Some((queues, backlog));
        }
    }

    if let Some((queues, Backlog { group, topic, .. })) = widest {
        report.add(&IDLE, values![group, topic, members, queues]);
    }
}

async fn find_new_dead_letters(call: &Call, group: &str, report: &mut Report) -> Result<()> {
    let topic = name::dead_letter_topic(group);
    let lookup = call.shard().lookup();
    let held = lookup.bounds(&topic, 0);
    if held.is_empty() {
        return Ok(());
    }

    let since_ms = clock::before(call.service().now_ms(), RECENT_DEAD_LETTERS);
    let first_recent = lookup.offset_by_time(call.connection(), &topic, 0, since_ms, Boundary::Lower).await?;
    if first_recent < held.end {
        let recent = held.end - first_recent;
        report.add(&GROWING_DEAD_LETTERS, values![group, recent, all = held.end - held.start]);
    }
    Ok(())
}
