//! How far queues reach and how far groups have come, and moving a group.

use std::collections::BTreeSet;

use ogive_broker::{Resource, Result, Target, Viewer};
use ogive_protocol::body::{
    AllProgress, ConsumerConnections, GroupNames, GroupProgress, OffsetList, Offsets, QueueProgress, QueueStatus,
    TopicStatus,
};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Language};
use ogive_protocol::json;

use super::consume::unsigned;
use super::page::Pager;
use super::status::MINUTE;
use super::{Answer, Context, link, membership};

/// What a queue's figures take in a reply, beside the names of its topic and its broker.
const QUEUE_BYTES: usize = 200;

/// Whether a queue belongs on the page. Queues must come in the order of their topics' names and their numbers.
fn is_on_page(context: &Context, pager: &mut Pager<'_>, topic: &str, queue: u32) -> bool {
    let key = format!("{topic} {queue:010}");
    !pager.has_sent(&key) && pager.admits(&key, QUEUE_BYTES + topic.len() + context.broker.settings().name.len())
}

/// The store time of the message before `offset`, or zero.
async fn time_before(context: &Context, topic: &str, queue: u32, offset: u64) -> Result<i64> {
    let Some(last) = offset.checked_sub(1) else { return Ok(0) };
    Ok(context.broker.stored_ms(&context.client, topic, queue, last).await?.unwrap_or(0))
}

pub(super) async fn topic_status(context: &Context, request: &Command) -> Answer {
    let topic = request.header.fields.text("topic")?;
    let config = context.broker.topic(topic)?;
    let mut status =
        TopicStatus { topic_put_tps: context.broker.sent_to(topic).rate(MINUTE), ..TopicStatus::default() };
    let mut pager = Pager::new(request);
    for queue in 0..config.queue_count() {
        if !is_on_page(context, &mut pager, topic, queue) {
            continue;
        }
        let bounds = context.broker.bounds(topic, queue);
        let last_update_timestamp = time_before(context, topic, queue, bounds.end).await?;
        let offsets =
            QueueStatus { min_offset: bounds.start as i64, max_offset: bounds.end as i64, last_update_timestamp };
        status.offset_table.0.insert(context.queue(topic, queue), offsets);
    }
    Ok(pager.reply(&status))
}

pub(super) async fn topic_groups(context: &Context, request: &Command, viewer: &Viewer) -> Answer {
    let mut groups = context.broker.groups_reading(request.header.fields.text("topic")?);
    groups.retain(|group| viewer.knows(Resource::Group(group)));
    Ok(Command::success().json(&GroupNames { group_list: groups.into_iter().collect() }))
}

/// A group's members, and those of their subscriptions whose topics the viewer may know.
pub(super) async fn consumer_connections(context: &Context, request: &Command, viewer: &Viewer) -> Answer {
    let answer = membership::consumer_connections(context, request).await?;
    if viewer.sees_all() || answer.header.code != reply::SUCCESS {
        return Ok(answer);
    }
    let mut connections: ConsumerConnections = json::from_slice(&answer.body)?;
    connections.subscription_table.retain(|topic, _| viewer.knows(Resource::Topic(topic)));
    Ok(answer.json(&connections))
}

async fn progress_of(
    context: &Context,
    group: &str,
    queues: Vec<ogive_broker::QueueProgress>,
) -> Result<GroupProgress> {
    let mut progress = GroupProgress::default();
    for queue in queues {
        if queue.queue == 0 {
            progress.consume_tps += context.broker.consumption(group, &queue.topic).pulled.rate(MINUTE);
        }
        let committed = queue.committed.unwrap_or(0);
        let offsets = QueueProgress {
            broker_offset: queue.bounds.end as i64,
            consumer_offset: committed as i64,
            pull_offset: queue.pulled.unwrap_or(0).max(committed) as i64,
            last_timestamp: time_before(context, &queue.topic, queue.queue, committed).await?,
        };
        progress.offset_table.0.insert(context.queue(&queue.topic, queue.queue), offsets);
    }
    Ok(progress)
}

pub(super) async fn group_progress(context: &Context, request: &Command, viewer: &Viewer) -> Answer {
    let fields = &request.header.fields;
    let group = fields.text("consumerGroup")?;
    let mut queues = context.broker.progress(group, fields.get("topic"));
    queues.retain(|queue| viewer.knows(Resource::Topic(&queue.topic)));
    queues.sort_by(|a, b| (&a.topic, a.queue).cmp(&(&b.topic, b.queue)));
    let mut pager = Pager::new(request);
    queues.retain(|queue| is_on_page(context, &mut pager, &queue.topic, queue.queue));
    let progress = progress_of(context, group, queues).await?;
    Ok(pager.reply(&progress))
}

pub(super) async fn all_progress(context: &Context, request: &Command, viewer: &Viewer) -> Answer {
    let (broker, only_ordered) = (&context.broker, request.header.fields.optional("isOrder")?.unwrap_or(false));
    let mut all =
        AllProgress { broker_addr: context.gateway.address.text(context.store_host.ip()), ..AllProgress::default() };
    for group in broker.group_names().into_iter().filter(|group| viewer.knows(Resource::Group(group))) {
        let mut topics: BTreeSet<String> = broker.progress(&group, None).into_iter().map(|queue| queue.topic).collect();
        topics.retain(|topic| viewer.knows(Resource::Topic(topic)));
        let mut by_topic = Vec::new();
        for topic in topics.iter().filter(|topic| !only_ordered || broker.topic(topic).is_ok_and(|topic| topic.order)) {
            by_topic.push(progress_of(context, &group, broker.progress(&group, Some(topic))).await?);
        }
        for queue in by_topic.iter().flat_map(|topic| topic.offset_table.0.values()) {
            all.total_diff += queue.broker_offset - queue.consumer_offset;
            all.total_inflight_diff += queue.pull_offset - queue.consumer_offset;
        }
        all.consume_stats_list.push([(group, by_topic)].into());
    }
    Ok(Command::success().json(&all))
}

pub(super) async fn reset_offsets(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let (group, topic, time_ms) = (fields.text("group")?, fields.text("topic")?, fields.required("timestamp")?);
    let queue = unsigned(fields, "queueId")?.map(|queue| queue.try_into().unwrap_or(u32::MAX));
    let (target, force) = match unsigned(fields, "offset")?.filter(|_| queue.is_some()) {
        // Clients have no way to ask for force when they name an offset.
        Some(offset) => (Target::Offset(offset), true),
        None => (
            if time_ms == -1 { Target::End } else { Target::Time(time_ms) },
            fields.optional("isForce")?.unwrap_or(false),
        ),
    };
    let moved = context.broker.reset_offsets(&context.client, group, topic, queue, target, force).await?;
    let offsets = Offsets {
        offset_table: moved.iter().map(|&(queue, offset)| (context.queue(topic, queue), offset as i64)).collect(),
    };

    // Broadcasting members keep their own offsets, so each is told. Others are moved by their pulls, and must not be
    // told as well: the C++ client 1.2 hangs for good when it gets as many of these at once as it has threads.
    let push = Command::new(request::PUSH_OFFSETS).field("topic", topic).field("group", group);
    let push = push.field("timestamp", time_ms).field("isForce", force);
    let as_map = push.clone().json(&offsets);
    let as_list = push.json(&OffsetList::from(offsets.clone()));
    for member in context.broker.consumers(group) {
        if member.consumer.is_some_and(|consumer| consumer.broadcasting) {
            link::notify(&member.client, if member.language == Language::CPP.name() { &as_list } else { &as_map })?;
        }
    }
    Ok(Command::success().json(&offsets))
}
