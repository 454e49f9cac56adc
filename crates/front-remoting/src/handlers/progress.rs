//! How far queues reach and how far groups have come, and moving a group.

use ogive_model::{Offset, Result};
use ogive_protocol::body::{self, AllProgress, GroupNames, Offsets, QueueStatus, TimeSpans, TopicStatus};
use ogive_protocol::frame::Command;
use ogive_service::operations::{
    GetAllProgress, GetGroupProgress, GetTimeSpans, GetTopicBounds, GroupProgress, ListTopicReaders, ResetOffsets,
    Target,
};

use super::page::{queue_page, queue_page_reply};
use crate::request::{Client, Request};

pub(super) fn topic_status(request: &mut Request<'_>) -> Result<()> {
    let topic = request.text("topic")?;
    let client = request.client.clone();
    request.call(GetTopicBounds { topic: topic.clone(), page: queue_page(request)? }, move |found| {
        let mut status = TopicStatus { topic_put_tps: found.rate, ..TopicStatus::default() };
        for queue in &found.queues {
            let offsets = QueueStatus {
                min_offset: queue.bounds.start.0 as i64,
                max_offset: queue.bounds.end.0 as i64,
                last_update_timestamp: queue.last_stored_ms.unwrap_or(0),
            };
            status.offset_table.0.insert(client.queue(&topic, queue.queue), offsets);
        }
        let last = if found.has_more { found.queues.last() } else { None };
        queue_page_reply(&status, last.map(|last| (topic.as_str(), last.queue)))
    })
}

pub(super) fn topic_groups(request: &mut Request<'_>) -> Result<()> {
    request.call(ListTopicReaders { topic: request.text("topic")? }, |groups| {
        Command::success().json(&GroupNames { group_list: groups.into_iter().collect() })
    })
}

fn describe(client: &Client, progress: &GroupProgress) -> body::GroupProgress {
    let mut described = body::GroupProgress { consume_tps: progress.rate, ..body::GroupProgress::default() };
    for (queue, consumed_ms) in &progress.queues {
        let committed = queue.committed.unwrap_or(Offset::ZERO);
        let offsets = body::QueueProgress {
            broker_offset: queue.bounds.end.0 as i64,
            consumer_offset: committed.0 as i64,
            pull_offset: queue.pulled.map_or(committed, |pulled| pulled.max(committed)).0 as i64,
            last_timestamp: consumed_ms.unwrap_or(0),
        };
        described.offset_table.0.insert(client.queue(&queue.topic, queue.queue), offsets);
    }
    described
}

pub(super) fn group_progress(request: &mut Request<'_>) -> Result<()> {
    let get = GetGroupProgress {
        group: request.text("consumerGroup")?,
        topic: request.optional_text("topic"),
        page: queue_page(request)?,
    };
    let client = request.client.clone();
    request.call(get, move |progress| {
        let last = if progress.has_more { progress.queues.last() } else { None };
        queue_page_reply(&describe(&client, &progress), last.map(|(last, _)| (last.topic.as_str(), last.queue)))
    })
}

pub(super) fn all_progress(request: &mut Request<'_>) -> Result<()> {
    let client = request.client.clone();
    request.call(GetAllProgress { only_ordered_topics: request.flag("isOrder")? }, move |groups| {
        let broker_addr = client.service().address().text(client.store_host.ip());
        let mut all = AllProgress { broker_addr, ..AllProgress::default() };
        for (group, by_topic) in groups {
            let by_topic: Vec<_> = by_topic.iter().map(|progress| describe(&client, progress)).collect();
            for queue in by_topic.iter().flat_map(|topic| topic.offset_table.0.values()) {
                all.total_diff += queue.broker_offset - queue.consumer_offset;
                all.total_inflight_diff += queue.pull_offset - queue.consumer_offset;
            }
            all.consume_stats_list.push([(group, by_topic)].into());
        }
        Command::success().json(&all)
    })
}

pub(super) fn time_spans(request: &mut Request<'_>) -> Result<()> {
    let group = request.text("group")?;
    let topic = request.text("topic")?;
    let client = request.client.clone();
    request.call(GetTimeSpans { group, topic: topic.clone() }, move |spans| {
        let now_ms = client.service().now_ms();
        let spans = spans.into_iter().map(|span| body::TimeSpan {
            message_queue: client.queue(&topic, span.queue),
            min_time_stamp: span.first_ms.unwrap_or(-1),
            max_time_stamp: span.last_ms.unwrap_or(-1),
            consume_time_stamp: span.consumed_ms.or(span.first_ms).unwrap_or(-1),
            delay_time: span.next_ms.map_or(0, |next_ms| now_ms.saturating_sub(next_ms).max(0)),
        });
        Command::success().json(&TimeSpans { consume_time_span_set: spans.collect() })
    })
}

pub(super) fn reset_offsets(request: &mut Request<'_>) -> Result<()> {
    let group = request.text("group")?;
    let topic = request.text("topic")?;
    let time_ms = request.required("timestamp")?;
    let queue = request.optional_queue()?;
    let (target, force) = match request.unsigned("offset")? {
        // Clients have no way to ask for force when they name an offset.
        Some(offset) if queue.is_some() => (Target::Offset(Offset(offset)), true),
        _ if time_ms == -1 => (Target::End, request.flag("isForce")?),
        _ => (Target::Time(time_ms), request.flag("isForce")?),
    };
    let client = request.client.clone();
    request.call(ResetOffsets { group, topic: topic.clone(), queue, target, force }, move |moved| {
        let offsets = moved.into_iter().map(|(queue, offset)| (client.queue(&topic, queue), offset.0 as i64));
        Command::success().json(&Offsets { offset_table: offsets.collect() })
    })
}
