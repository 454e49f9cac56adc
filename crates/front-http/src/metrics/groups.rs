//! The metrics of what consumer groups are given, and of what they have yet to consume.

use ogive_model::name;
use ogive_service::operations::{BacklogMetrics, DeliveryMetrics, Histogram, Metrics, Reader};

use super::page::{Buckets, NO_LABELS, Page, Written, flag};

/// Apache has several queues of leases that wait to be revived. Here all count as the first.
const REVIVE_QUEUE: (&str, &str) = ("queue_id", "0");
const PUT_OK: (&str, &str) = ("put_status", "PUT_OK");
const SCAN_MILLISECONDS: Buckets<6> = Buckets { bounds: [1, 10, 100, 1000, 2000, 3000], per_unit: 1.0 };

type Label<'a> = (&'static str, &'a str);

pub fn write(page: &mut Page<'_, '_>, metrics: &Metrics) -> Written {
    write_deliveries(page, &metrics.deliveries)?;
    write_backlogs(page, &metrics.backlogs)?;
    write_leases(page, &metrics.deliveries)?;
    write_pop_buffer(page, metrics.leased)?;
    page.gauges(
        "ogive_dead_letters",
        "Dead letters that are kept.",
        metrics.dead_letters.iter().map(|(group, count)| ([("consumer_group", group.as_str())], *count)),
    )
}

fn labels(reader: &Reader) -> [Label<'_>; 3] {
    [("topic", &reader.topic), ("consumer_group", &reader.group), ("is_system", flag(reader.is_system))]
}

fn reads_retries(reader: &Reader) -> bool {
    reader.topic.starts_with(name::RETRY_PREFIX)
}

/// The first deliveries, or the retries, that a group was given of a topic.
struct Delivered<'a> {
    reader: &'a Reader,
    is_retry: bool,
    count: u64,
    bytes: u64,
}

impl<'a> Delivered<'a> {
    /// A pulled message is retried through its group's retry topic, and a popped one in its own topic.
    fn split(delivery: &'a DeliveryMetrics) -> Vec<Self> {
        let DeliveryMetrics { reader, delivered, popped, .. } = delivery;
        if reads_retries(reader) {
            return vec![Self { reader, is_retry: true, count: delivered.count, bytes: delivered.bytes }];
        }

        let count = delivered.count - popped.redelivered;
        let bytes = delivered.bytes - popped.redelivered_bytes;
        let mut parts = vec![Self { reader, is_retry: false, count, bytes }];
        if popped.leases > 0 {
            parts.push(Self { reader, is_retry: true, count: popped.redelivered, bytes: popped.redelivered_bytes });
        }
        parts
    }

    fn labels(&self) -> ([Label<'a>; 3], [Label<'a>; 1]) {
        (labels(self.reader), [("is_retry", flag(self.is_retry))])
    }
}

fn write_deliveries(page: &mut Page<'_, '_>, deliveries: &[DeliveryMetrics]) -> Written {
    let delivered = || deliveries.iter().flat_map(Delivered::split);
    page.counters(
        "rocketmq_messages_out_total",
        "Messages that consumers were given.",
        delivered().map(|part| (part.labels(), part.count)),
    )?;
    page.counters(
        "rocketmq_throughput_out_total",
        "Bytes that consumers were given.",
        delivered().map(|part| (part.labels(), part.bytes)),
    )?;
    page.counters(
        "rocketmq_send_to_dlq_messages_total",
        "Messages that became dead letters.",
        deliveries.iter().map(|delivery| (labels(&delivery.reader), delivery.dead)),
    )
}

fn write_backlogs(page: &mut Page<'_, '_>, backlogs: &[BacklogMetrics]) -> Written {
    let series = |value: fn(&BacklogMetrics) -> u64| {
        backlogs.iter().map(move |backlog| {
            let is_retry = [("is_retry", flag(reads_retries(&backlog.reader)))];
            ((labels(&backlog.reader), is_retry), value(backlog))
        })
    };
    page.gauges("rocketmq_consumer_lag_messages", "Messages that are not consumed.", series(|backlog| backlog.lag))?;
    page.gauges(
        "rocketmq_consumer_ready_messages",
        "Messages that no consumer has.",
        series(|backlog| backlog.lag - backlog.in_flight),
    )?;
    page.gauges(
        "rocketmq_consumer_inflight_messages",
        "Messages that a consumer has.",
        series(|backlog| backlog.in_flight),
    )?;
    page.gauges(
        "rocketmq_consumer_lag_latency_milliseconds",
        "Age of the oldest message that is not consumed.",
        series(|backlog| backlog.lag_age.as_millis() as u64),
    )?;
    page.gauges(
        "rocketmq_consumer_queueing_latency_milliseconds",
        "Age of the oldest message that was not delivered.",
        series(|backlog| backlog.undelivered_age.as_millis() as u64),
    )
}

fn write_leases(page: &mut Page<'_, '_>, deliveries: &[DeliveryMetrics]) -> Written {
    let mut logged = Vec::new();
    let mut in_effect = Vec::new();
    let mut redelivered = Vec::new();
    for DeliveryMetrics { reader, popped, .. } in deliveries {
        if popped.leases + popped.acknowledged == 0 {
            continue;
        }
        let group = ("consumer_group", reader.group.as_str());
        let topic = ("topic", reader.topic.as_str());
        for (kind, count) in [("CK", popped.leases), ("ACK", popped.acknowledged)] {
            let kind = ("revive_message_type", kind);
            logged.push(([group, topic, kind, PUT_OK], count));
            in_effect.push(([group, topic, REVIVE_QUEUE, kind], count));
        }
        redelivered.push(([group, topic, PUT_OK], popped.redelivered));
    }

    let help = "Leases (CK) and acknowledgements (ACK) that were logged.";
    page.counters("rocketmq_pop_revive_in_message_total", help, logged)?;
    let help = "Those that took effect, which each does as it is logged.";
    page.counters("rocketmq_pop_revive_out_message_total", help, in_effect)?;
    page.counters("rocketmq_pop_revive_retry_messages_total", "Popped messages that were delivered again.", redelivered)
}

/// Apache's figures of a buffer that Ogive does not have, for the dashboards that show them.
fn write_pop_buffer(page: &mut Page<'_, '_>, leased: u64) -> Written {
    page.gauge("rocketmq_pop_checkpoint_buffer_size", "Popped messages whose lease runs.", leased)?;
    let help = "Always zero: an acknowledgement moves the offset as it is logged.";
    page.gauge("rocketmq_pop_offset_buffer_size", help, 0_u64)?;
    for name in ["rocketmq_pop_revive_lag_milliseconds", "rocketmq_pop_revive_latency_milliseconds"] {
        let help = "Always zero: a message can be popped again as its lease ends.";
        page.gauges(name, help, [([REVIVE_QUEUE], 0_u64)])?;
    }
    page.histograms(
        "rocketmq_pop_buffer_scan_time_consume_milliseconds",
        "Always empty: nothing scans the leases.",
        &SCAN_MILLISECONDS,
        [(NO_LABELS, &Histogram::default())],
    )
}
