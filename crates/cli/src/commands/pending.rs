//! `ogive timer` and `ogive transaction`: the messages that are stored but not delivered yet.

use anyhow::{Result, bail};
use clap::{Args, Subcommand, value_parser};
use ogive_client::Verdict;
use ogive_client::admin::{Admin, Timer, Undecided};

use super::topic;
use crate::failure::{Failure, note};
use crate::output::{Cell, Consent, Output, Row, row};

/// The most that a listing asks a broker for.
const MAX_LISTED: u32 = 10_000;

#[derive(Subcommand)]
pub enum TimerAction {
    /// List the delayed messages, the earliest first
    List(Listing),
    /// Discard a delayed message before it is due
    Cancel(Chosen),
}

#[derive(Subcommand)]
pub enum TransactionAction {
    /// List the transactions that have no verdict, the oldest first
    List(Listing),
    /// Have a transaction's message delivered
    Commit(Chosen),
    /// Have a transaction's message discarded
    Rollback(Chosen),
}

#[derive(Args)]
pub struct Listing {
    /// Only those of this topic
    topic: Option<String>,
    /// At most this many
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_LISTED)))]
    limit: u32,
}

impl Listing {
    /// The topic to keep to, which must exist.
    async fn topic(&self, admin: &Admin) -> Result<Option<&str>> {
        if let Some(topic) = &self.topic {
            topic::require(admin, topic).await?;
        }
        Ok(self.topic.as_deref())
    }

    fn print(&self, output: Output, rows: Vec<Row>, if_empty: &str) -> Result<()> {
        if rows.len() == self.limit as usize {
            note(format_args!("ogive: there may be more than these {}; --limit shows them", self.limit));
        }
        output.list(rows, if_empty)
    }
}

#[derive(Args)]
pub struct Chosen {
    /// The message's topic
    topic: String,
    /// The message's id
    id: String,
    #[command(flatten)]
    consent: Consent,
}

impl TimerAction {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::List(listing) => {
                let timers = admin.timers(listing.topic(admin).await?, listing.limit).await?;
                listing.print(output, timers.iter().map(describe_timer).collect(), "No message is delayed.")
            }
            Self::Cancel(Chosen { topic, id, consent }) => {
                consent.ask(format!("discard the delayed message {id}"))?;
                admin.cancel_timer(&topic, &id).await?;
                output.done(format!("cancelled {id}"), row![topic: &topic, id: &id])
            }
        }
    }
}

fn describe_timer(timer: &Timer) -> Row {
    // A broker gives an empty text for a tag or keys that a message lacks.
    let tag = timer.tag.as_ref().filter(|tag| !tag.is_empty());
    let keys = Cell::list(timer.keys.as_deref().unwrap_or_default().split_whitespace());
    row![topic: &timer.topic, id: &timer.id, due: timer.due_at, tag: tag, keys: keys, broker: &timer.broker]
}

impl TransactionAction {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::List(listing) => {
                let open = admin.transactions(listing.topic(admin).await?, listing.limit).await?;
                listing.print(output, open.iter().map(describe_transaction).collect(), "Every transaction is decided.")
            }
            Self::Commit(chosen) => decide(admin, output, chosen, Verdict::Commit).await,
            Self::Rollback(chosen) => decide(admin, output, chosen, Verdict::Rollback).await,
        }
    }
}

fn describe_transaction(transaction: &Undecided) -> Row {
    row![
        topic: &transaction.topic,
        id: &transaction.id,
        producer_group: &transaction.producer_group,
        stored: transaction.stored_at,
        checks: transaction.checks,
        given_up: transaction.given_up,
        broker: &transaction.broker,
    ]
}

async fn decide(admin: &Admin, output: Output, chosen: Chosen, verdict: Verdict) -> Result<()> {
    let Chosen { topic, id, consent } = chosen;
    let Some(transaction) = admin.transaction(&topic, &id).await? else {
        let cause = format!("topic {topic} has no undecided transaction {id}");
        bail!(Failure::not_found(cause).next("`ogive transaction list` shows them"));
    };

    let (effect, done) = match verdict {
        Verdict::Commit => ("deliver", "committed"),
        Verdict::Rollback => ("discard", "rolled back"),
    };
    consent.ask(format!("{effect} message {id}, whatever its producer has done"))?;
    admin.decide(&transaction, verdict).await?;
    output.done(format!("{done} {id}"), row![topic: &topic, id: &id])
}
