//! `ogive dlq`.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::value_parser;
use ogive_client::Received;
use ogive_client::admin::{Admin, attribute};
use ogive_model::message::property::RETRY_TOPIC;

use super::message;
use crate::failure::note;
use crate::output::{Consent, Output, Row, counted, progress, row};
use crate::when;

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the groups that have dead letters, or one group's letters
    List {
        /// The group
        group: Option<String>,
        /// At most so many letters, the oldest
        #[arg(long, value_name = "N", default_value_t = 100, requires = "group")]
        limit: u32,
    },
    /// Give a group its dead letters again, and no other group
    Redrive {
        /// The group
        group: String,
        /// Messages a second on each broker [default: as fast as it can]
        #[arg(long, value_name = "N", value_parser = attribute::parse_rate)]
        rate: Option<u32>,
        /// Only so many on each broker, the oldest
        #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
        limit: Option<u64>,
        /// Wait until all are given back; the brokers go on either way
        #[arg(long)]
        wait: bool,
        /// End the redrive that is under way
        #[arg(long, conflicts_with_all = ["rate", "limit", "wait"])]
        stop: bool,
    },
    /// Delete a group's dead letters
    Purge {
        /// The group
        group: String,
        /// Only those that died before then: a time, or how long ago
        #[arg(long, value_name = "WHEN", value_parser = when::past)]
        before: Option<SystemTime>,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::List { group: None, .. } => list_groups(admin, output).await,
            Self::List { group: Some(group), limit } => list_letters(admin, output, &group, limit).await,
            Self::Redrive { group, stop: true, .. } => stop_redrive(admin, output, &group).await,
            Self::Redrive { group, rate, limit, wait, stop: false } => {
                let count = admin.redrive(&group, limit, rate).await?;
                if wait {
                    wait_for_redrive(admin, &group, count).await?;
                }
                let letters = counted(count, "letter");
                let sentence = if count == 0 {
                    format!("group {group} has no dead letters")
                } else if wait {
                    format!("the redrive of {letters} to group {group} has ended")
                } else {
                    format!("redriving {letters} to group {group}")
                };
                output.done(sentence, row![group: &group, letters: count])
            }
            Self::Purge { group, before, consent } => purge(admin, output, &group, before, &consent).await,
        }
    }
}

/// A group's dead letters on all brokers together.
#[derive(Default)]
struct Counts {
    all: u64,
    redriving: u64,
}

async fn counts(admin: &Admin, group: &str) -> Result<Counts> {
    let mut counts = Counts::default();
    for queue in admin.dead_letter_queues().await?.into_values().flatten() {
        if queue.group == group {
            counts.all = counts.all.saturating_add(queue.count);
            counts.redriving = counts.redriving.saturating_add(queue.redriving);
        }
    }
    Ok(counts)
}

async fn list_groups(admin: &Admin, output: Output) -> Result<()> {
    let brokers = admin.dead_letter_queues().await?;
    let mut queues = Vec::new();
    for (broker, of_broker) in &brokers {
        queues.extend(of_broker.iter().map(|queue| (broker, queue)));
    }
    queues.sort_by_key(|(_, queue)| &queue.group);

    let mut rows = Vec::new();
    for (broker, queue) in queues {
        rows.push(row![
            group: &queue.group,
            broker: broker,
            letters: queue.count,
            redriving: queue.redriving,
            rate: queue.per_second,
        ]);
    }
    output.list(rows, "There are no dead letters.")
}

async fn list_letters(admin: &Admin, output: Output, group: &str, limit: u32) -> Result<()> {
    let letters = admin.dead_letters(group, limit).await?;
    let all = counts(admin, group).await?.all;
    if all > letters.len() as u64 {
        note(format_args!("ogive: these are the oldest {} of {all}; --limit shows more", letters.len()));
    }
    let to_row = if output.json { message::describe } else { summarize };
    output.list(letters.iter().map(to_row).collect(), "The group has no dead letters.")
}

/// A message's summary, with the letter's topic and retries behind its id.
fn summarize(letter: &Received) -> Row {
    let mut row = message::summarize(letter);
    row.splice(1..1, row![topic: letter.property(RETRY_TOPIC), retries: letter.retries()]);
    row
}

async fn stop_redrive(admin: &Admin, output: Output, group: &str) -> Result<()> {
    let left = admin.stop_redrive(group).await?;
    let sentence = match left {
        0 => format!("no redrive of group {group} is under way"),
        _ => format!("stopped the redrive of group {group} with {} left", counted(left, "letter")),
    };
    output.done(sentence, row![group: group, left: left])
}

async fn wait_for_redrive(admin: &Admin, group: &str, total: u64) -> Result<()> {
    let bar = progress("redriving", usize::try_from(total).ok());
    loop {
        let left = counts(admin, group).await?.redriving;
        if left == 0 {
            return Ok(());
        }
        bar.set_position(total.saturating_sub(left));
        tokio::time::sleep(POLL).await;
    }
}

async fn purge(
    admin: &Admin,
    output: Output,
    group: &str,
    before: Option<SystemTime>,
    consent: &Consent,
) -> Result<()> {
    let all = counts(admin, group).await?.all;
    if all > 0 {
        consent.ask(match before {
            Some(time) => format!("delete the dead letters of group {group} from before {}", when::local(time)),
            None => format!("delete the {} of group {group}", counted(all, "dead letter")),
        })?;
    }

    let count = admin.purge_dead_letters(group, before).await?;
    let sentence = format!("deleted {} of group {group}", counted(count, "dead letter"));
    output.done(sentence, row![group: group, letters: count])
}
