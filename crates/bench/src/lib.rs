//! A load generator for any broker that speaks RocketMQ's Remoting protocol.
//!
//! It usually shares a machine with the broker that it measures, so it drives every connection from one thread,
//! copies requests from a template and writes many at once.

mod audit;
mod clock;
mod connection;
mod consumer;
mod crowd;
mod meter;
mod producer;
mod report;
mod template;
mod topic;
mod workload;

use std::io::{Write, stdout};

use anyhow::{Context, ensure};
use clap::value_parser;

use crate::workload::Workload;

/// This keeps the audit, at eight bytes a message, under 2 GiB.
const MAX_MESSAGES: u32 = 200_000_000;

/// Measures a running broker, Ogive or Apache RocketMQ, on topics that it creates and removes.
#[derive(Debug, clap::Args)]
pub struct Bench {
    /// What to measure
    #[arg(value_enum, value_name = "WORKLOAD", default_values = ["send", "latency"])]
    workloads: Vec<Workload>,
    /// Name servers, separated by semicolons. The first master that they list is measured
    #[arg(short = 'n', long, env = "NAMESRV_ADDR", default_value = "127.0.0.1:9876", value_name = "ADDRESSES")]
    namesrv: String,
    /// Bytes in a message's body
    #[arg(long, default_value_t = 1024, value_name = "BYTES", value_parser = value_parser!(u32).range(8..=4 << 20))]
    size: u32,
    /// Connections that send
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    connections: u32,
    /// Unanswered sends on each connection. `latency` has no such limit
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    in_flight: u32,
    /// Queues in the topic
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    queues: u32,
    /// Messages in one request of `send`
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    batch: u32,
    /// Messages that one pull asks for
    #[arg(long, default_value_t = 32, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pull: u32,
    /// Stop sending after this many messages [default: 50,000 timers, otherwise 1,000,000 unless --seconds is given]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_MESSAGES)))]
    count: Option<u32>,
    /// Stop sending after this long [default: 3 unless --count is given]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Messages a second in `latency`
    #[arg(long, default_value_t = 5000, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    rate: u32,
    /// How far ahead the first of `timers` is due. All must have been sent by then
    #[arg(long, default_value_t = 5, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..=86_400))]
    lead: u32,
    /// The broker's process on this machine, to report its CPU time and memory too (Linux)
    #[arg(long)]
    pid: Option<u32>,
    /// The broker's data folder, whose files `cold` drops from the page cache
    #[arg(long, value_name = "FOLDER")]
    data: Option<std::path::PathBuf>,
    /// Print one JSON object a line instead of a table
    #[arg(long)]
    json: bool,
}

impl Bench {
    /// Runs the workloads and prints their figures. Fails if any request was refused or any message went astray.
    pub fn run(self) -> anyhow::Result<()> {
        clock::wake_promptly();
        let mut needs_heading = !self.json;
        let mut has_problems = false;
        for workload in &self.workloads {
            let rows = workload.run(&self).with_context(|| format!("the {} workload failed", workload.name()))?;
            for row in rows {
                if needs_heading {
                    let shows_broker = self.pid.is_some();
                    writeln!(stdout(), "{}", report::heading(shows_broker))?;
                    needs_heading = false;
                }
                let line = if self.json { serde_json::to_string(&row)? } else { row.to_string() };
                writeln!(stdout(), "{line}")?;
                has_problems |= !row.problems.is_empty();
            }
        }
        ensure!(!has_problems, "some requests were refused or some messages did not come back as they were sent");
        Ok(())
    }
}
