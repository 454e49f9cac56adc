//! `ogive dlq`.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::value_parser;
use ogive_client::Received;
use ogive_client::admin::{Admin, attribute};
use ogive_protocol::property::RETRY_TOPIC;

use crate::failure::note;
use crate::output::{Consent, Output, Row, counted, progress, row};
use crate::{message, when};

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

/// How many dead letters a group has, and how many of them are being redriven.
async fn counts(admin: &Admin, group: &str) -> Result<(u64, u64)> {
    let queues = admin.dead_letter_queues().await?.into_values().flatten().filter(|queue| queue.group == group);
    Ok(queues
        .fold((0, 0), |(all, left), queue| (queue.count.saturating_add(all), queue.redriving.saturating_add(left))))
}

fn summarize(letter: &Received) -> Row {
    let mut row = message::summarize(letter);
    row.splice(1..1, row![topic: letter.property(RETRY_TOPIC), retries: letter.retries()]);
    row
}

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::List { group: None, .. } => {
                let brokers = admin.dead_letter_queues().await?;
                let mut queues: Vec<_> = brokers
                    .iter()
                    .flat_map(|(broker, queues)| queues.iter().map(move |queue| (broker, queue)))
                    .collect();
                queues.sort_by_key(|(_, queue)| &queue.group);
                let rows = queues.into_iter().map(|(broker, queue)| {
                    row![group: &queue.group, broker: broker, letters: queue.count, redriving: queue.redriving, rate: queue.per_second]
                });
                output.list(rows.collect(), "There are no dead letters.")
            }
            Self::List { group: Some(group), limit } => {
                let (letters, (all, _)) = (admin.dead_letters(&group, limit).await?, counts(admin, &group).await?);
                if all > letters.len() as u64 {
                    note(format_args!("ogive: these are the oldest {} of {all}; --limit shows more", letters.len()));
                }
                let rows = letters.iter().map(if output.json { message::describe } else { summarize });
                output.list(rows.collect(), "The group has no dead letters.")
            }
            Self::Redrive { group, stop: true, .. } => {
                let left = admin.stop_redrive(&group).await?;
                let sentence = match left {
                    0 => format!("no redrive of group {group} is under way"),
                    _ => format!("stopped the redrive of group {group} with {} left", counted(left, "letter")),
                };
                output.done(sentence, row![group: &group, left: left])
            }
            Self::Redrive { group, rate, limit, wait, .. } => {
                let count = admin.redrive(&group, limit, rate).await?;
                let bar = wait.then(|| progress("redriving", usize::try_from(count).ok()));
                while let Some(bar) = &bar
                    && let (_, left @ 1..) = counts(admin, &group).await?
                {
                    bar.set_position(count.saturating_sub(left));
                    tokio::time::sleep(POLL).await;
                }
                drop(bar);
                let sentence = match (count, wait) {
                    (0, _) => format!("group {group} has no dead letters"),
                    (_, false) => format!("redriving {} to group {group}", counted(count, "letter")),
                    (_, true) => format!("the redrive of {} to group {group} has ended", counted(count, "letter")),
                };
                output.done(sentence, row![group: &group, letters: count])
            }
            Self::Purge { group, before, consent } => {
                if let (all @ 1.., _) = counts(admin, &group).await? {
                    consent.ask(match before {
                        Some(time) => {
                            format!("delete the dead letters of group {group} from before {}", when::local(time))
                        }
                        None => format!("delete the {} of group {group}", counted(all, "dead letter")),
                    })?;
                }
                let count = admin.purge_dead_letters(&group, before).await?;
                output.done(
                    format!("deleted {} of group {group}", counted(count, "dead letter")),
                    row![group: &group, letters: count],
                )
            }
        }
    }
}
