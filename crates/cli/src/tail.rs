//! `ogive tail`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use ogive_client::{Consumer, Delivery, Error, Filter, Position, Received};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::note;
use crate::output::{self, json_line, object, printable};
use crate::{Common, message, when};

/// Messages in one write.
const BATCH: u64 = 256;

#[derive(clap::Args)]
pub struct Tail {
    /// The topic. If it does not exist yet, it is waited for
    topic: String,
    /// Where to begin: start, a time, or how long ago, like 1h [default: end]
    #[arg(long, value_name = "WHEN", value_parser = when::position)]
    from: Option<Position>,
    /// Only messages with this tag; may be repeated
    #[arg(short = 't', long)]
    tag: Vec<String>,
    /// Only messages whose properties satisfy this, like "region = 'eu'"
    #[arg(long, value_name = "CONDITION", conflicts_with = "tag")]
    sql: Option<String>,
    /// End after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Join this consumer group, and commit what is printed. --from counts only where it has no offset
    #[arg(short = 'g', long)]
    group: Option<String>,
    /// Print only the bodies, one a line: unchanged, unless the output is a terminal
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    common: Common,
}

impl Tail {
    pub async fn run(self) -> Result<()> {
        let client = self.common.connect().await?;
        let filter = self.sql.as_ref().map_or_else(|| Filter::tags(&self.tag.join("||")), Filter::sql);
        let settings = self.group.as_ref().map_or_else(|| client.reader(), |group| client.consumer(group));
        let mut consumer =
            settings.subscribe(&self.topic, filter).start_at(self.from.unwrap_or(Position::End)).start().await?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        if let Err(absent @ Error::NoTopic(_)) = client.queues(&self.topic).await {
            note(format_args!("ogive: {absent} yet; waiting for it"));
        } else if self.from.is_none() && self.group.is_none() && io::stderr().is_terminal() {
            note("Waiting for new messages; --from start shows the old ones too. End with Ctrl-C.");
        }
        let result = tokio::select! {
            result = self.print(&mut consumer) => result,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        consumer.shutdown().await?;
        result
    }

    async fn print(&self, consumer: &mut Consumer) -> Result<()> {
        let (mut left, unchanged) = (self.count.unwrap_or(u64::MAX), self.raw && !io::stdout().is_terminal());
        while left > 0 {
            let batch = consumer.next_batch(left.min(BATCH) as usize).await?;
            left -= batch.len() as u64;
            let line = |message: &Delivery| {
                if unchanged { [message.body(), &b"\n"[..]].concat() } else { self.line(message).into() }
            };
            let lines: Vec<u8> = batch.iter().flat_map(line).collect();
            // A reader that pauses, as a pager does, must stop neither the heartbeats nor Ctrl-C.
            tokio::task::spawn_blocking(move || output::write(&lines)).await??;
            batch.into_iter().for_each(Delivery::ack);
        }
        Ok(())
    }

    fn line(&self, message: &Received) -> String {
        if self.common.json {
            return json_line(&object(message::describe(message)));
        }
        let mut head = format!("{}  ", when::local(message.stored_at()));
        head.extend(message.tag().map(|tag| format!("[{tag}] ")));
        head.extend(message.keys().map(|key| format!("{key}: ")));
        printable(if self.raw { b"" } else { head.as_bytes() }) + &printable(message.body()) + "\n"
    }
}
