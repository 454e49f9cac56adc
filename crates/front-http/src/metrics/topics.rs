//! The metrics of what goes into each topic.

use ogive_model::message::MessageType;
use ogive_service::operations::{Histogram, Metrics, TopicCounts, TopicMetrics};

use super::page::{Buckets, Page, Written, flag};
use super::shard::STORAGE;

const SIZES: Buckets<6> = Buckets { bounds: TopicCounts::BYTES, per_unit: 1.0 };
const DELAYS: Buckets<6> = Buckets { bounds: TopicCounts::SECONDS, per_unit: 1.0 };

pub fn write(page: &mut Page<'_, '_>, metrics: &Metrics) -> Written {
    write_sends(page, &metrics.topics)?;
    write_timers(page, &metrics.topics)?;
    write_transactions(page, &metrics.topics)
}

/// The sizes of a topic's messages, for each type of which some were sent.
fn sizes_by_type(topic: &TopicMetrics) -> impl Iterator<Item = ([(&str, &str); 3], &Histogram<6>)> {
    let plain = match topic.message_type {
        Some(MessageType::Fifo) => "fifo",
        Some(MessageType::Priority) => "priority",
        _ => "normal",
    };
    let counts = &topic.counts;
    let by_type = [(plain, &counts.plain), ("delay", &counts.delayed), ("transaction", &counts.half)];
    by_type.into_iter().filter(|(_, sizes)| sizes.count > 0).map(|(kind, sizes)| {
        ([("topic", topic.topic.as_str()), ("message_type", kind), ("is_system", flag(topic.is_system))], sizes)
    })
}

fn write_sends(page: &mut Page<'_, '_>, topics: &[TopicMetrics]) -> Written {
    let sends = || topics.iter().flat_map(sizes_by_type);
    page.counters(
        "rocketmq_messages_in_total",
        "Messages that producers sent.",
        sends().map(|(labels, sizes)| (labels, sizes.count)),
    )?;
    page.counters(
        "rocketmq_throughput_in_total",
        "Bytes that producers sent.",
        sends().map(|(labels, sizes)| (labels, sizes.sum)),
    )?;
    page.histograms("rocketmq_message_size", "Sizes of sent messages, in bytes.", &SIZES, sends())
}

fn write_timers(page: &mut Page<'_, '_>, topics: &[TopicMetrics]) -> Written {
    let with_timers = || {
        let used = topics.iter().filter(|topic| topic.counts.delays.count + topic.counts.fired > 0);
        used.map(|topic| ((STORAGE, [("topic", topic.topic.as_str())]), &topic.counts))
    };
    page.counters(
        "rocketmq_timer_enqueue_total",
        "Timers that producers set.",
        with_timers().map(|(labels, counts)| (labels, counts.delays.count)),
    )?;
    page.counters(
        "rocketmq_timer_dequeue_total",
        "Timers that fired.",
        with_timers().map(|(labels, counts)| (labels, counts.fired)),
    )?;
    page.histograms(
        "rocketmq_delay_message_latency_seconds",
        "How far ahead producers set timers.",
        &DELAYS,
        with_timers().map(|(labels, counts)| (labels, &counts.delays)),
    )
}

fn write_transactions(page: &mut Page<'_, '_>, topics: &[TopicMetrics]) -> Written {
    let series = |value: fn(&TopicMetrics) -> u64| {
        let used =
            topics.iter().filter(|topic| topic.undecided + topic.counts.committed + topic.counts.rolled_back > 0);
        used.map(move |topic| ([("topic", topic.topic.as_str())], value(topic)))
    };
    page.gauges("rocketmq_half_messages", "Transactions that wait for a verdict.", series(|topic| topic.undecided))?;
    page.counters(
        "rocketmq_commit_messages_total",
        "Transactions that were committed.",
        series(|topic| topic.counts.committed),
    )?;
    page.counters(
        "rocketmq_rollback_messages_total",
        "Transactions that were rolled back.",
        series(|topic| topic.counts.rolled_back),
    )
}
