//! `ogive import`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ogive_cli::failure::note;
use ogive_cli::output::{Output, progress};
use ogive_cli::row;
use ogive_import::{Progress, Report};
use ogive_node::Settings;
use ogive_store::Options;

use super::cells::{size, time};
use super::failover;

/// Moving the bar reads the clock, so it is not done for every message.
const MESSAGES_A_STEP: u64 = 1024;

#[derive(Args)]
pub struct Import {
    /// Apache's storePathRootDir, which is only read
    #[arg(long, value_name = "APACHE_STORE")]
    from: PathBuf,
    /// Its storePathCommitLog, if that was set; separate several folders with commas
    #[arg(long, value_name = "FOLDERS", value_delimiter = ',')]
    commitlog: Vec<PathBuf>,
    /// The new data folder: an empty one, or that of an import which was interrupted
    #[arg(long, value_name = "FOLDER", env = "OGIVE_DATA")]
    data: PathBuf,
    /// The broker's new address, if it changes. It is part of each message's offset id
    #[arg(long, value_name = "IP:PORT")]
    advertise: Option<SocketAddr>,
    /// Make the folder for these nodes with automatic failover, as n0-HOST:PORT;…; then copy it to each
    #[arg(long, value_name = "NODES")]
    peers: Option<String>,
    /// Go on past messages that cannot be read, and name them
    #[arg(long)]
    skip_damaged: bool,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let peers = match &self.peers {
            Some(text) => failover::peers(text)?,
            None => Vec::new(),
        };
        let import = ogive_import::Import {
            from: self.from,
            log_folders: self.commitlog,
            to: Options { replicated: !peers.is_empty(), ..Options::new(self.data) },
            store_host: self.advertise,
            skip_damaged: self.skip_damaged,
            peers,
        };

        let bar = progress("importing messages", Some(0));
        let report = import.run(|Progress { done, total }| {
            if done % MESSAGES_A_STEP == 0 || done == total {
                bar.set_length(total);
                bar.set_position(done);
            }
        })?;
        drop(bar);

        show(&report, Output { json: self.json })?;
        warn_of_expiry(&report);
        Ok(())
    }
}

fn show(report: &Report, output: Output) -> Result<()> {
    let counts = row! {
        topics: report.topics,
        groups: report.groups,
        messages: report.messages,
        dead_letters: report.dead_letters,
        offsets: report.offsets,
        timers: report.timers,
        transactions: report.transactions,
        oldest: report.oldest_ms.map(time),
        bytes: size(report.bytes),
    };
    let omissions = report.omissions.iter().map(|what| row! { not_carried: what }).collect();
    output.show(counts, vec![("omissions", omissions)])
}

fn warn_of_expiry(report: &Report) {
    if let Some(oldest_ms) = report.oldest_ms
        && let Ok(age) = time(oldest_ms).elapsed()
        && age > Settings::default().retention
    {
        let hours = age.as_secs().div_ceil(3600);
        note(format_args!("the oldest message is {hours} hours old: a lower fileReservedTime deletes it at once"));
    }
}
