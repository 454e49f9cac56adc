//! The metrics of the process, which can be read whatever state its shard is in.

use std::collections::BTreeMap;
use std::sync::Arc;

use ogive_node::Settings;
use ogive_remoting::{Reason, Server, Usage};
use ogive_service::Service;
use ogive_service::meter::{Ending, Exchange, LATENCY_BOUNDS_US};
use ogive_service::operations::Histogram;

use super::page::{Buckets, Page, Written, flag};
use super::shard::protocol_type;

const LATENCIES: Buckets<9> = Buckets { bounds: LATENCY_BOUNDS_US, per_unit: 1000.0 };

pub struct NodeFigures {
    pub settings: Arc<Settings>,
    latencies: BTreeMap<Exchange, Histogram<9>>,
    memory: Usage,
    connections: usize,
    max_connections: usize,
    malformed_requests: u64,
    unsupported_requests: u64,
}

impl NodeFigures {
    pub fn read(service: &Service, server: &Server) -> Self {
        Self {
            settings: Arc::clone(&service.node().settings()),
            latencies: service.meter().latencies(),
            memory: server.budget().usage(),
            connections: server.open_connections(),
            max_connections: server.max_connections(),
            malformed_requests: service.unhandled().count(Reason::Malformed),
            unsupported_requests: service.unhandled().count(Reason::Unsupported),
        }
    }

    pub fn write(&self, page: &mut Page<'_, '_>) -> Written {
        write_latencies(page, &self.latencies)?;
        self.write_memory(page)?;
        page.gauge("ogive_connections", "Open connections, on all ports for clients.", self.connections as u64)?;
        page.gauge("ogive_connections_limit", "How many there may be.", self.max_connections as u64)?;
        page.counters(
            "ogive_unhandled_requests_total",
            "Requests that could not be parsed, or are not supported.",
            [
                ([("reason", "malformed")], self.malformed_requests),
                ([("reason", "unsupported")], self.unsupported_requests),
            ],
        )
    }

    fn write_memory(&self, page: &mut Page<'_, '_>) -> Written {
        let Usage { limit_bytes, used_bytes, waiting, refused, closed } = self.memory;
        let help = "memoryLimit: what clients may make this node hold.";
        page.gauge("ogive_memory_limit_bytes", help, limit_bytes as u64)?;
        page.gauge("ogive_memory_used_bytes", "What they hold.", used_bytes as u64)?;
        page.gauge("ogive_memory_waiting", "Connections and calls that wait for memory.", waiting as u64)?;
        let help = "Requests that were answered as busy for want of memory.";
        page.counter("ogive_memory_refused_requests_total", help, refused)?;
        let help = "Connections that were closed because they held memory and had stalled.";
        page.counter("ogive_memory_closed_connections_total", help, closed)
    }
}

/// The labels that every line has.
pub fn common_labels(node_type: &str, settings: &Settings, node_id: &str) -> [(&'static str, String); 3] {
    [("node_type", node_type.into()), ("cluster", settings.cluster.clone()), ("node_id", node_id.into())]
}

pub fn write_latencies(page: &mut Page<'_, '_>, latencies: &BTreeMap<Exchange, Histogram<9>>) -> Written {
    page.histograms(
        "rocketmq_rpc_latency_milliseconds",
        "Time from a request to its answer, since the first scrape.",
        &LATENCIES,
        latencies.iter().map(|(exchange, latencies)| (labels_of(exchange), latencies)),
    )
}

fn labels_of(exchange: &Exchange) -> [(&'static str, String); 5] {
    // These are Apache's words.
    let result = match exchange.ending {
        Ending::Success => "success",
        Ending::OneWay => "oneway",
        Ending::Failure => "process_request_failed",
    };
    [
        ("protocol_type", protocol_type(exchange.protocol).into()),
        ("request_code", exchange.request.to_string()),
        ("response_code", exchange.reply.to_string()),
        ("result", result.into()),
        ("is_long_polling", flag(exchange.is_held).into()),
    ]
}
