//! How far queues reach and how far groups have come, and moving a group.

use ogive_broker::{Result, Target};
use ogive_protocol::body::{GroupNames, GroupProgress, Offsets, QueueProgress, QueueStatus, TopicStatus};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;

use super::consume::unsigned;
use super::{Answer, Context, link};

/// The store time of the message before `offset`, or zero.
async fn time_before(context: &Context, topic: &str, queue: u32, offset: u64) -> Result<i64> {
    let Some(last) = offset.checked_sub(1) else { return Ok(0) };
    Ok(context.broker.stored_ms(&context.client, topic, queue, last).await?.unwrap_or(0))
}

pub(super) async fn topic_status(context: &Context, request: &Command) -> Answer {
    let topic = request.header.fields.text("topic")?;
    let config = context.broker.topic(topic)?;
    let mut status = TopicStatus::default();
    for queue in 0..config.read_queue_nums.max(config.write_queue_nums) {
        let bounds = context.broker.bounds(topic, queue);
        let last_update_timestamp = time_before(context, topic, queue, bounds.end).await?;
        let offsets =
            QueueStatus { min_offset: bounds.start as i64, max_offset: bounds.end as i64, last_update_timestamp };
        status.offset_table.0.insert(context.queue(topic, queue), offsets);
    }
    Ok(Command::success().json(&status))
}

pub(super) async fn topic_groups(context: &Context, request: &Command) -> Answer {
    let groups = context.broker.groups_reading(request.header.fields.text("topic")?);
    Ok(Command::success().json(&GroupNames { group_list: groups.into_iter().collect() }))
}

pub(super) async fn group_progress(context: &Context, request: &Command) -> Answer {
    let fields = &request.header.fields;
    let mut progress = GroupProgress::default();
    for queue in context.broker.progress(fields.text("consumerGroup")?, fields.get("topic")) {
        let committed = queue.committed.unwrap_or(0);
        let offsets = QueueProgress {
            broker_offset: queue.bounds.end as i64,
            consumer_offset: committed as i64,
            pull_offset: queue.pulled.unwrap_or(0).max(committed) as i64,
            last_timestamp: time_before(context, &queue.topic, queue.queue, committed).await?,
        };
        progress.offset_table.0.insert(context.queue(&queue.topic, queue.queue), offsets);
    }
    Ok(Command::success().json(&progress))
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

    // Broadcasting members keep their own offsets, so each is told.
    let push = Command::new(request::PUSH_OFFSETS).field("topic", topic).field("group", group);
    let push = push.field("timestamp", time_ms).field("isForce", force).json(&offsets);
    for member in context.broker.consumers(group) {
        if member.consumer.is_some_and(|consumer| consumer.broadcasting) {
            link::notify(&member.client, &push)?;
        }
    }
    Ok(Command::success().json(&offsets))
}
