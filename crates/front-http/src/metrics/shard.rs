//! The metrics of the shard as a whole: its clients, its replicas, its log and its disk.

use ogive_node::{Protocol, Settings};
use ogive_service::health::ReplicaHealth;
use ogive_service::operations::{ClientKind, LogMetrics, Metrics};

use super::page::{Page, Written, flag};
use crate::version::release;

/// The labels of Apache's metrics of the store, which tell its tiers apart.
pub const STORAGE: [(&str, &str); 2] = [("storage_type", "local"), ("storage_medium", "disk")];

pub fn write(page: &mut Page<'_, '_>, metrics: &Metrics, settings: &Settings) -> Written {
    write_clients(page, &metrics.clients)?;
    page.gauge("ogive_leader", "1 on the node that decides writes.", u32::from(metrics.leads))?;
    let help = "0 while the disk is too full, has stalled or has failed.";
    page.gauge("ogive_accepting_sends", help, u32::from(metrics.accepts_sends))?;
    let replicas = metrics
        .replicas
        .iter()
        .map(|replica| ([("replica", replica.name.as_str())], u32::from(replica.health == ReplicaHealth::Healthy)));
    page.gauges("ogive_replica_healthy", "1 while a replica is in touch with this leader and keeps up.", replicas)?;

    if let Some(log) = &metrics.log {
        write_storage(page, log)?;
        write_disk(page, log, settings)?;
        page.gauge("rocketmq_topic_number", "Topics.", log.stats.topics as u64)?;
        page.gauge("rocketmq_consumer_group_number", "Consumer groups.", log.stats.groups as u64)?;
        page.gauge("rocketmq_broker_permission", "brokerPermission.", settings.permission.0)?;
        let queued = [([("processor", "send")], log.stats.queued_writes as u64)];
        page.gauges("rocketmq_processor_watermark", "Writes that wait for the sequencer.", queued)?;
    }
    Ok(())
}

/// The value of the label `protocol_type`.
pub fn protocol_type(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Remoting => "remoting",
        Protocol::Grpc => "grpc",
        Protocol::Http => "http",
    }
}

fn write_clients(page: &mut Page<'_, '_>, clients: &[(ClientKind, usize)]) -> Written {
    let mut producers = Vec::new();
    let mut consumers = Vec::new();
    for (kind, count) in clients {
        let version = match release(kind.version) {
            Some(release) => format!("v{}", release.replace('.', "_")),
            None => "unknown".into(),
        };
        let program = [("language", kind.language.to_lowercase()), ("version", version)];
        let labels = (program, [("protocol_type", protocol_type(kind.protocol))]);
        match &kind.consumes {
            None => producers.push((labels, *count as u64)),
            Some((group, mode)) => {
                let is_system = flag(ogive_model::name::is_of_tools(group));
                let of_group = [("consumer_group", group.as_str()), ("consume_mode", mode), ("is_system", is_system)];
                consumers.push(((labels, of_group), *count as u64));
            }
        }
    }
    page.gauges("rocketmq_producer_connections", "Connected producers.", producers)?;
    page.gauges("rocketmq_consumer_connections", "Connected consumers.", consumers)
}

fn write_storage(page: &mut Page<'_, '_>, log: &LogMetrics) -> Written {
    let positions = &log.stats.positions;
    let totals = &log.stats.totals;
    let mut gauge = |name, help, value: u64| page.gauges(name, help, [(STORAGE, value)]);

    gauge("rocketmq_storage_size_bytes", "Size of the log.", totals.bytes)?;
    let unflushed_bytes = positions.written.beyond(positions.flushed);
    gauge("rocketmq_storage_flush_behind_bytes", "Written, and not yet on the disk.", unflushed_bytes)?;
    let uncommitted_bytes = positions.written.beyond(positions.committed);
    gauge("rocketmq_storage_dispatch_behind_bytes", "Written, and not yet visible to consumers.", uncommitted_bytes)?;
    let oldest_ms = log.oldest_age.as_millis() as u64;
    gauge("rocketmq_storage_message_reserve_time_milliseconds", "Age of the oldest stored message.", oldest_ms)?;

    gauge("rocketmq_timer_enqueue_lag", "Always zero: a timer is set as it is stored.", 0)?;
    gauge("rocketmq_timer_enqueue_latency_milliseconds", "Always zero: a timer is set as it is stored.", 0)?;
    gauge("rocketmq_timer_dequeue_lag", "Timers that are overdue, up to 10,000.", log.overdue_timers as u64)?;
    let overdue_ms = log.overdue_by.as_millis() as u64;
    gauge("rocketmq_timer_dequeue_latency_milliseconds", "How long the earliest timer is overdue.", overdue_ms)?;
    gauge("rocketmq_timing_messages", "Pending timers.", totals.timers as u64)
}

fn write_disk(page: &mut Page<'_, '_>, log: &LogMetrics, settings: &Settings) -> Written {
    let space = &log.stats.space;
    page.gauge("ogive_disk_used_ratio", "Share of the log's disk that is in use.", space.used_share())?;
    page.gauge("ogive_disk_free_bytes", "What is free on the log's disk.", space.free_bytes)?;
    let reserve_bytes = settings.reserve_bytes(space.total_bytes());
    page.gauge("ogive_disk_reserve_bytes", "Sends are refused while less is free.", reserve_bytes)?;

    // This counter has microseconds in place of bytes.
    let syncs = log.stats.activity.syncs.total;
    page.counter("ogive_syncs_total", "Syncs of the log.", syncs.count)?;
    page.counter("ogive_sync_seconds_total", "Time that they took.", syncs.bytes as f64 / 1e6)
}
