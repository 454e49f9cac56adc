//! `/metrics`, under Apache RocketMQ's names and labels. Nothing is kept for it: a scrape reads what the broker knows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{
    Broker, Consumption, Counts, Exchange, Histogram, PopCounts, Resource, Result, Stats, TopicReport, Viewer,
};
use ogive_protocol::{attribute, name};
use ogive_remoting::{Reason, Server, Usage};

use crate::Console;
use crate::api::{age, release};

type Labels<'a> = &'a [(&'a str, &'a str)];

const STORAGE: [(&str, &str); 2] = [("storage_type", "local"), ("storage_medium", "disk")];
/// Apache has several queues of leases that wait to be revived. Here all count as the first.
const REVIVE_QUEUE: (&str, &str) = ("queue_id", "0");
const SCAN_MILLISECONDS: [u64; 6] = [1, 10, 100, 1000, 2000, 3000];

/// Each name's kind and meaning. Those that begin with `ogive_` are not Apache's.
const FAMILIES: &str = "\
rocketmq_messages_in_total counter Messages that producers sent.
rocketmq_throughput_in_total counter Bytes that producers sent.
rocketmq_message_size histogram Sizes of sent messages, in bytes.
rocketmq_messages_out_total counter Messages that consumers were given.
rocketmq_throughput_out_total counter Bytes that consumers were given.
rocketmq_send_to_dlq_messages_total counter Messages that became dead letters.
rocketmq_consumer_lag_messages gauge Messages that are not consumed.
rocketmq_consumer_ready_messages gauge Messages that no consumer has.
rocketmq_consumer_inflight_messages gauge Messages that a consumer has.
rocketmq_consumer_lag_latency_milliseconds gauge Age of the oldest message that is not consumed.
rocketmq_consumer_queueing_latency_milliseconds gauge Age of the oldest message that was not delivered.
rocketmq_pop_revive_in_message_total counter Leases (CK) and acknowledgements (ACK) that were logged.
rocketmq_pop_revive_out_message_total counter Those that took effect, which each does as it is logged.
rocketmq_pop_revive_retry_messages_total counter Popped messages that were delivered again.
rocketmq_pop_checkpoint_buffer_size gauge Popped messages whose lease runs.
rocketmq_pop_offset_buffer_size gauge Always zero: an acknowledgement moves the offset as it is logged.
rocketmq_pop_revive_lag_milliseconds gauge Always zero: a message can be popped again as its lease ends.
rocketmq_pop_revive_latency_milliseconds gauge Always zero: a message can be popped again as its lease ends.
rocketmq_pop_buffer_scan_time_consume_milliseconds histogram Always empty: nothing scans the leases.
rocketmq_producer_connections gauge Connected producers.
rocketmq_consumer_connections gauge Connected consumers.
rocketmq_rpc_latency_milliseconds histogram Time from a request to its answer, since the first scrape.
rocketmq_storage_size_bytes gauge Size of the log.
rocketmq_storage_flush_behind_bytes gauge Written, and not yet on the disk.
rocketmq_storage_dispatch_behind_bytes gauge Written, and not yet visible to consumers.
rocketmq_storage_message_reserve_time_milliseconds gauge Age of the oldest stored message.
rocketmq_timer_enqueue_lag gauge Always zero: a timer is set as it is stored.
rocketmq_timer_enqueue_latency_milliseconds gauge Always zero: a timer is set as it is stored.
rocketmq_timer_dequeue_lag gauge Timers that are overdue, up to 10,000.
rocketmq_timer_dequeue_latency_milliseconds gauge How long the earliest timer is overdue.
rocketmq_timing_messages gauge Pending timers.
rocketmq_timer_enqueue_total counter Timers that producers set.
rocketmq_timer_dequeue_total counter Timers that fired.
rocketmq_delay_message_latency_seconds histogram How far ahead producers set timers.
rocketmq_half_messages gauge Transactions that wait for a verdict.
rocketmq_commit_messages_total counter Transactions that were committed.
rocketmq_rollback_messages_total counter Transactions that were rolled back.
rocketmq_topic_number gauge Topics.
rocketmq_consumer_group_number gauge Consumer groups.
rocketmq_broker_permission gauge brokerPermission.
rocketmq_processor_watermark gauge Writes that wait for the sequencer.
ogive_leader gauge 1 on the node that decides writes.
ogive_accepting_sends gauge 0 while the disk is too full, has stalled or has failed.
ogive_disk_used_ratio gauge Share of the log's disk that is in use.
ogive_disk_free_bytes gauge What is free on the log's disk.
ogive_disk_reserve_bytes gauge Sends are refused while less is free.
ogive_syncs_total counter Syncs of the log.
ogive_sync_seconds_total counter Time that they took.
ogive_dead_letters gauge Dead letters that are kept.
ogive_replica_healthy gauge 1 while a replica is in touch with this leader and keeps up.
ogive_memory_limit_bytes gauge memoryLimit: what clients may make this node hold.
ogive_memory_used_bytes gauge What they hold.
ogive_memory_waiting gauge Connections and calls that wait for memory.
ogive_memory_refused_requests_total counter Requests that were answered as busy for want of memory.
ogive_memory_closed_connections_total counter Connections that were closed because they held memory and had stalled.
ogive_connections gauge Open connections, on all ports for clients.
ogive_connections_limit gauge How many there may be.
ogive_unhandled_requests_total counter Requests that could not be parsed, or are not supported.
ogive_scrape_complete gauge 0 if the broker's own figures are missing from this scrape, in part or in whole.";

/// Prometheus's text format, in which all lines of a name stand together.
#[derive(Clone)]
struct Page {
    /// The labels that every line has.
    common: String,
    /// Lines about topics and groups that it may not know are left out.
    viewer: Viewer,
    lines: BTreeMap<&'static str, String>,
}

fn push_labels(text: &mut String, labels: Labels<'_>) {
    for (label, value) in labels {
        _ = write!(text, ",{label}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    }
}

impl Page {
    fn line(&mut self, name: &'static str, suffix: &str, labels: Labels<'_>, value: impl Display) {
        let is_hidden = |&(label, value): &(&str, &str)| match label {
            "topic" => !self.viewer.knows(Resource::Topic(value)),
            "consumer_group" => !self.viewer.knows(Resource::Group(value)),
            _ => false,
        };
        if labels.iter().any(is_hidden) {
            return;
        }
        let lines = self.lines.entry(name).or_default();
        _ = write!(lines, "{name}{suffix}{{{}", self.common);
        push_labels(lines, labels);
        _ = writeln!(lines, "}} {value}");
    }

    fn put(&mut self, name: &'static str, labels: Labels<'_>, value: impl Display) {
        self.line(name, "", labels, value);
    }

    /// One of the name's units is `unit` of the histogram's.
    fn histogram<const N: usize>(
        &mut self,
        name: &'static str,
        labels: Labels<'_>,
        (bounds, unit): ([u64; N], f64),
        histogram: &Histogram<N>,
    ) {
        let mut below = 0;
        for (bound, count) in bounds.iter().zip(histogram.buckets) {
            below += count;
            let bound = format!("{:.1}", *bound as f64 / unit);
            self.line(name, "_bucket", &[labels, &[("le", &bound)]].concat(), below);
        }
        self.line(name, "_bucket", &[labels, &[("le", "+Inf")]].concat(), histogram.count);
        self.line(name, "_count", labels, histogram.count);
        self.line(name, "_sum", labels, histogram.sum as f64 / unit);
    }

    fn finish(self) -> String {
        let mut text = String::new();
        for family in FAMILIES.lines() {
            if let [name, kind, help] = family.splitn(3, ' ').collect::<Vec<_>>()[..]
                && let Some(lines) = self.lines.get(name)
            {
                _ = write!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}");
            }
        }
        text
    }
}

fn flag(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

/// Whatever state the broker is in, this gives a page within `patience`, which then says that it is not complete.
pub async fn render(console: &Arc<Console>, viewer: Viewer, patience: Duration) -> String {
    let settings = console.node.broker.settings();
    let mut common = "node_type=\"broker\"".to_owned();
    push_labels(&mut common, &[("cluster", &settings.cluster), ("node_id", &settings.name)]);
    let empty = Page { common, viewer, lines: BTreeMap::new() };
    let gather = async {
        let turn = console.scraping.clone().acquire_owned().await;
        let console = console.clone();
        let mut page = empty.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let is_complete = broker(&mut page, &console).is_ok();
            (page, is_complete)
        });
        work.await.ok()
    };
    let gathered = tokio::time::timeout(patience, gather).await.ok().flatten();
    let (mut page, is_complete) = gathered.unwrap_or((empty, false));
    if let Some(server) = console.server.get() {
        memory(&mut page, server);
    }
    for (label, reason) in [("malformed", Reason::Malformed), ("unsupported", Reason::Unsupported)] {
        page.put("ogive_unhandled_requests_total", &[("reason", label)], console.node.unhandled.count(reason));
    }
    page.put("ogive_scrape_complete", &[], u8::from(is_complete));
    page.finish()
}

/// This may wait for the disk.
fn broker(page: &mut Page, console: &Console) -> Result<()> {
    let broker = &*console.node.broker;
    let system = broker.system_topics();
    topics(page, broker, &system);
    groups(page, broker, &system);
    connections(page, broker);
    for replica in console.replicas().iter().filter(|_| broker.leads()) {
        page.put("ogive_replica_healthy", &[("replica", &replica.name)], u8::from(replica.is_healthy()));
    }
    page.put("ogive_leader", &[], u8::from(broker.leads()));
    page.put("ogive_accepting_sends", &[], u8::from(console.write_fault().is_none()));
    store(page, broker)
}

fn memory(page: &mut Page, server: &Server) {
    let Usage { limit_bytes, used_bytes, waiting, refused, closed } = server.budget().usage();
    page.put("ogive_memory_limit_bytes", &[], limit_bytes);
    page.put("ogive_memory_used_bytes", &[], used_bytes);
    page.put("ogive_memory_waiting", &[], waiting);
    page.put("ogive_memory_refused_requests_total", &[], refused);
    page.put("ogive_memory_closed_connections_total", &[], closed);
    page.put("ogive_connections", &[], server.open_connections());
    page.put("ogive_connections_limit", &[], server.max_connections());
}

fn topics(page: &mut Page, broker: &Broker, system: &[String]) {
    let undecided = broker.undecided_by_topic();
    for TopicReport { config, counts, messages, .. } in broker.topic_reports(None) {
        let (name, topic) = (&config.topic_name, ("topic", config.topic_name.as_str()));
        let plain = match config.attributes.get(attribute::MESSAGE_TYPE).map(String::as_str) {
            Some("FIFO") => "fifo",
            Some("PRIORITY") => "priority",
            _ => "normal",
        };
        for (kind, sizes) in [(plain, counts.plain), ("delay", counts.delayed), ("transaction", counts.half)] {
            let labels = [topic, ("message_type", kind), ("is_system", flag(system.contains(name)))];
            if sizes.count > 0 {
                page.put("rocketmq_messages_in_total", &labels, sizes.count);
                page.put("rocketmq_throughput_in_total", &labels, sizes.sum);
                page.histogram("rocketmq_message_size", &labels, (Counts::BYTES, 1.0), &sizes);
            }
        }
        if counts.delays.count + counts.fired > 0 {
            let labels = [&STORAGE[..], &[topic]].concat();
            page.put("rocketmq_timer_enqueue_total", &labels, counts.delays.count);
            page.put("rocketmq_timer_dequeue_total", &labels, counts.fired);
            page.histogram("rocketmq_delay_message_latency_seconds", &labels, (Counts::SECONDS, 1.0), &counts.delays);
        }
        let open = undecided.get(name).copied().unwrap_or(0);
        if open + counts.committed + counts.rolled_back > 0 {
            page.put("rocketmq_half_messages", &[topic], open);
            page.put("rocketmq_commit_messages_total", &[topic], counts.committed);
            page.put("rocketmq_rollback_messages_total", &[topic], counts.rolled_back);
        }
        if let Some(group) = name.strip_prefix(name::DEAD_LETTER_PREFIX) {
            page.put("ogive_dead_letters", &[("consumer_group", group)], messages);
        }
    }
}

fn groups(page: &mut Page, broker: &Broker, system: &[String]) {
    let labels = |group: &str, topic: &str| {
        let is_system = name::is_of_tools(group) || system.iter().any(|own| own == topic);
        [("topic", topic.to_owned()), ("consumer_group", group.to_owned()), ("is_system", flag(is_system).into())]
    };
    for (group, topic, consumption) in broker.consumptions() {
        let labels = labels(&group, &topic);
        let labels = labels.each_ref().map(|(label, value)| (*label, value.as_str()));
        deliveries(page, &labels, &topic, &consumption);
        page.put("rocketmq_send_to_dlq_messages_total", &labels, consumption.dead);
        leases(page, &group, &topic, consumption.popped);
    }
    let mut leased = 0;
    // A sum over the nodes of a group must count each backlog once.
    for mut backlog in if broker.leads() { broker.backlogs(None, None) } else { Vec::new() } {
        broker.date(&mut backlog);
        let (labels, is_retry) =
            (labels(&backlog.group, &backlog.topic), backlog.topic.starts_with(name::RETRY_PREFIX));
        let labels = labels.iter().map(|(label, value)| (*label, value.as_str()));
        let labels: Vec<_> = labels.chain([("is_retry", flag(is_retry))]).collect();
        let next_ms = backlog.queues.iter().filter_map(|queue| queue.next_ms).min();
        page.put("rocketmq_consumer_lag_messages", &labels, backlog.lag());
        page.put("rocketmq_consumer_ready_messages", &labels, backlog.lag() - backlog.in_flight());
        page.put("rocketmq_consumer_inflight_messages", &labels, backlog.in_flight());
        page.put("rocketmq_consumer_lag_latency_milliseconds", &labels, age(broker, backlog.oldest_ms()));
        page.put("rocketmq_consumer_queueing_latency_milliseconds", &labels, age(broker, next_ms));
        if backlog.pops {
            leased += backlog.in_flight();
        }
    }
    page.put("rocketmq_pop_checkpoint_buffer_size", &[], leased);
    page.put("rocketmq_pop_offset_buffer_size", &[], 0);
    page.put("rocketmq_pop_revive_lag_milliseconds", &[REVIVE_QUEUE], 0);
    page.put("rocketmq_pop_revive_latency_milliseconds", &[REVIVE_QUEUE], 0);
    let no_scans = Histogram::default();
    page.histogram("rocketmq_pop_buffer_scan_time_consume_milliseconds", &[], (SCAN_MILLISECONDS, 1.0), &no_scans);
}

/// A pulled message is retried through its group's retry topic, and a popped one in its own topic.
fn deliveries(page: &mut Page, labels: Labels<'_>, topic: &str, consumption: &Consumption) {
    let mut put = |is_retry, count, bytes| {
        let labels = [labels, &[("is_retry", flag(is_retry))]].concat();
        page.put("rocketmq_messages_out_total", &labels, count);
        page.put("rocketmq_throughput_out_total", &labels, bytes);
    };
    let all = consumption.pulled.total;
    let PopCounts { leases, redelivered, redelivered_bytes, .. } = consumption.popped;
    if topic.starts_with(name::RETRY_PREFIX) {
        return put(true, all.count, all.bytes);
    }
    put(false, all.count - redelivered, all.bytes - redelivered_bytes);
    if leases > 0 {
        put(true, redelivered, redelivered_bytes);
    }
}

fn leases(page: &mut Page, group: &str, topic: &str, counts: PopCounts) {
    if counts.leases + counts.acknowledged == 0 {
        return;
    }
    let group = ("consumer_group", group);
    let topic = ("topic", topic);
    let stored = ("put_status", "PUT_OK");
    for (kind, count) in [("CK", counts.leases), ("ACK", counts.acknowledged)] {
        let kind = ("revive_message_type", kind);
        page.put("rocketmq_pop_revive_in_message_total", &[group, topic, kind, stored], count);
        page.put("rocketmq_pop_revive_out_message_total", &[group, topic, REVIVE_QUEUE, kind], count);
    }
    page.put("rocketmq_pop_revive_retry_messages_total", &[group, topic, stored], counts.redelivered);
}

fn connections(page: &mut Page, broker: &Broker) {
    let producers = broker.all_producers().into_iter().map(|(_, member, _)| (String::new(), member));
    let consumers = broker.group_names().into_iter();
    let consumers =
        consumers.flat_map(|group| broker.consumers(&group).into_iter().map(move |own| (group.clone(), own)));
    let mut sockets = BTreeMap::<_, BTreeSet<_>>::new();
    for (group, member) in producers.chain(consumers) {
        let mode = member.consumer.map(|own| own.mode());
        // The gRPC endpoint names no release of Remoting for its clients.
        let protocol = if member.version == 0 { "grpc" } else { "remoting" };
        let kind = (group, mode, member.language, member.version, protocol);
        sockets.entry(kind).or_default().insert(member.client.link.address());
    }
    for ((group, mode, language, version, protocol), sockets) in sockets {
        let version = release(version).map_or("unknown".into(), |release| format!("v{}", release.replace('.', "_")));
        let language = language.to_lowercase();
        let labels = [("language", language.as_str()), ("version", &version), ("protocol_type", protocol)];
        let Some(mode) = mode else {
            page.put("rocketmq_producer_connections", &labels, sockets.len());
            continue;
        };
        let more = [
            ("consumer_group", group.as_str()),
            ("consume_mode", mode),
            ("is_system", flag(name::is_of_tools(&group))),
        ];
        page.put("rocketmq_consumer_connections", &[labels, more].concat(), sockets.len());
    }
    for (Exchange { request, reply, is_held }, latencies) in broker.latencies() {
        let (request, reply) = (request.to_string(), reply.to_string());
        let labels = [("protocol_type", "remoting"), ("request_code", &request), ("response_code", &reply)];
        let labels = [&labels[..], &[("result", "success"), ("is_long_polling", flag(is_held))]].concat();
        page.histogram("rocketmq_rpc_latency_milliseconds", &labels, (Exchange::MICROSECONDS, 1000.0), &latencies);
    }
}

fn store(page: &mut Page, broker: &Broker) -> Result<()> {
    let Stats { activity, topics, groups, queued_writes, positions, totals, space, .. } = broker.stats()?;
    let (overdue, due_ms) = broker.overdue_timers()?;
    for (name, value) in [
        ("rocketmq_storage_size_bytes", totals.bytes),
        ("rocketmq_storage_flush_behind_bytes", positions.written.saturating_sub(positions.flushed)),
        ("rocketmq_storage_dispatch_behind_bytes", positions.written.saturating_sub(positions.committed)),
        ("rocketmq_storage_message_reserve_time_milliseconds", age(broker, totals.earliest_ms)),
        ("rocketmq_timer_enqueue_lag", 0),
        ("rocketmq_timer_enqueue_latency_milliseconds", 0),
        ("rocketmq_timer_dequeue_lag", overdue as u64),
        ("rocketmq_timer_dequeue_latency_milliseconds", age(broker, due_ms)),
        ("rocketmq_timing_messages", totals.timers as u64),
    ] {
        page.put(name, &STORAGE, value);
    }
    page.put("rocketmq_topic_number", &[], topics);
    page.put("rocketmq_consumer_group_number", &[], groups);
    page.put("rocketmq_broker_permission", &[], broker.settings().permission);
    page.put("rocketmq_processor_watermark", &[("processor", "send")], queued_writes);
    page.put("ogive_disk_used_ratio", &[], space.used_share());
    page.put("ogive_disk_free_bytes", &[], space.free_bytes);
    page.put("ogive_disk_reserve_bytes", &[], broker.settings().reserve_bytes(space));
    page.put("ogive_syncs_total", &[], activity.syncs.total.count);
    page.put("ogive_sync_seconds_total", &[], activity.syncs.total.bytes as f64 / 1e6);
    Ok(())
}
