//! `ogive group`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand, value_parser};
use ogive_client::Position;
use ogive_client::admin::attribute::{CONSUME_RATE, PAUSED};
use ogive_client::admin::{Admin, Connection, GroupConfig, Move, Progress};
use ogive_model::name;

use crate::failure::{Failure, note};
use crate::output::{Cell, Consent, Output, Row, counted, each, row};
use crate::{limits, when};

#[derive(Subcommand)]
pub enum Action {
    /// List the groups, and how far behind they are
    List {
        /// Also the brokers' own
        #[arg(short = 'a', long)]
        all: bool,
    },
    /// Show a group's settings, members and lag in each queue
    Show {
        /// Its name
        group: String,
    },
    /// Change some of a group's settings
    #[command(group(ArgGroup::new("change").required(true).multiple(true).args(["max_retries", "rate", "enabled", "broadcasting", "ordered", "create"])))]
    Update {
        /// Its name
        group: String,
        /// Retries before a message becomes a dead letter
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
        max_retries: Option<i32>,
        /// Give it at most so many messages a second on each broker, or off (Ogive only)
        #[arg(long, value_name = "N", value_parser = limits::rate)]
        rate: Option<String>,
        /// Whether its members may consume; if not, they get errors
        #[arg(long)]
        enabled: Option<bool>,
        /// Whether its members may broadcast
        #[arg(long)]
        broadcasting: Option<bool>,
        /// Whether those who pop or receive get the messages of one message group in their order
        #[arg(long)]
        ordered: Option<bool>,
        /// Create the group if it does not exist
        #[arg(long)]
        create: bool,
    },
    /// Give a group no messages for now; its members see no error (Ogive only)
    Pause {
        /// Its name
        group: String,
    },
    /// Give a paused group its messages again
    Resume {
        /// Its name
        group: String,
    },
    /// Move a group back, so that it reads messages again
    Reset {
        #[command(flatten)]
        scope: Scope,
        /// Where to: start, a time, or how long ago, like 1h
        #[arg(long, value_name = "WHEN", value_parser = when::position)]
        to: Position,
        /// Also move forward where the group is not that far yet, which skips messages
        #[arg(long)]
        force: bool,
    },
    /// Move a group past every message that waits for it
    Skip(Scope),
    /// Delete a group with its offsets, retries and dead letters
    Delete {
        /// Its name
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Scope {
    /// The group
    group: String,
    /// The topic
    topic: String,
    /// Only the queue of this number on each broker
    #[arg(long, value_name = "N")]
    queue: Option<i32>,
    /// Show what would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

/// What becomes of a queue in which the group is not yet as far as it is to be moved.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfBehind {
    Stay,
    SkipMessages,
}

impl Action {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        match self {
            Self::List { all } => list(admin, output, all).await,
            Self::Show { group } => show(admin, output, &group).await,
            Self::Update { group, max_retries, rate, enabled, broadcasting, ordered, create } => {
                if !create {
                    require(admin, &group).await?;
                }
                let change = |config: &mut GroupConfig| {
                    config.retry_max_times = max_retries.unwrap_or(config.retry_max_times);
                    config.consume_enable = enabled.unwrap_or(config.consume_enable);
                    config.consume_broadcast_enable = broadcasting.unwrap_or(config.consume_broadcast_enable);
                    config.consume_message_orderly = ordered.unwrap_or(config.consume_message_orderly);
                    limits::set(&mut config.attributes, CONSUME_RATE, &rate);
                };
                admin.update_group(&group, change).await?;
                output.done(format!("updated group {group}"), row![group: &group])
            }
            Self::Pause { group } => pause(admin, output, &group).await,
            Self::Resume { group } => resume(admin, output, &group).await,
            Self::Reset { scope, to, force } => {
                let if_behind = if force { IfBehind::SkipMessages } else { IfBehind::Stay };
                scope.move_to(admin, output, to, if_behind).await
            }
            Self::Skip(scope) => scope.move_to(admin, output, Position::End, IfBehind::SkipMessages).await,
            Self::Delete { group, consent } => delete(admin, output, &group, &consent).await,
        }
    }
}

/// Fails unless some broker has the group.
async fn require(admin: &Admin, group: &str) -> Result<()> {
    admin.group(group).await?;
    Ok(())
}

async fn pause(admin: &Admin, output: Output, group: &str) -> Result<()> {
    require(admin, group).await?;
    let change = |config: &mut GroupConfig| {
        config.attributes.insert(PAUSED.into(), "true".into());
    };
    admin.update_group(group, change).await?;
    output.done(format!("paused group {group}"), row![group: group])
}

async fn resume(admin: &Admin, output: Output, group: &str) -> Result<()> {
    let configs = admin.group(group).await?;
    if configs.values().any(|config| !config.consume_enable) {
        note(format_args!("ogive: the group is also disabled; `ogive group update {group} --enabled true` ends that"));
    }
    let change = |config: &mut GroupConfig| {
        config.attributes.remove(PAUSED);
    };
    admin.update_group(group, change).await?;
    output.done(format!("resumed group {group}"), row![group: group])
}

async fn delete(admin: &Admin, output: Output, group: &str, consent: &Consent) -> Result<()> {
    require(admin, group).await?;
    let online = admin.members(group).await?.len();
    if online > 0 {
        let cause = format!("group {group} has {} online", counted(online, "member"));
        bail!(Failure::failed(cause).next("stop its consumers first, or they will create it again"));
    }

    consent.ask(format!("delete group {group} with its offsets, retries and dead letters"))?;
    admin.delete_group(group).await?;
    output.done(format!("deleted group {group}"), row![group: group])
}

/// Whether brokers or their tools make a group of this name for themselves.
pub fn is_internal(group: &str) -> bool {
    name::is_of_tools(group)
        || group == "FILTERSRV_CONSUMER"
        || ["CID_ONS", "CID_SYS_"].iter().any(|own| group.starts_with(own))
}

/// A group's progress, without a retry topic in which nothing waits.
async fn progress(admin: &Admin, group: &str) -> ogive_client::Result<Vec<Progress>> {
    let mut queues = admin.progress(group, None).await?;
    queues.retain(|at| at.lag() > 0 || !at.queue.topic.starts_with(name::RETRY_PREFIX));
    Ok(queues)
}

/// How long the oldest unread message has waited. A topic that may not be read does not tell.
async fn behind(admin: &Admin, at: &Progress) -> ogive_client::Result<Option<Duration>> {
    match admin.waiting_since(at).await {
        Err(ogive_client::Error::Refused { .. }) => Ok(None),
        since => Ok(since?.map(when::since)),
    }
}

fn lag(queues: &[Progress]) -> u64 {
    queues.iter().map(Progress::lag).fold(0, u64::saturating_add)
}

async fn list(admin: &Admin, output: Output, with_internal: bool) -> Result<()> {
    let mut groups = admin.groups().await?;
    if !with_internal {
        groups.retain(|name, _| !is_internal(name));
    }
    let rows = each("reading groups", groups.keys(), |name| summarize(admin, name)).await?;
    output.list(rows, "There are no groups. A consumer makes its own when it starts.")
}

async fn summarize(admin: &Admin, group: &str) -> ogive_client::Result<Row> {
    let queues = progress(admin, group).await?;
    let mut longest_wait = None;
    for at in &queues {
        longest_wait = longest_wait.max(behind(admin, at).await?);
    }
    let mut topics: Vec<_> = queues.iter().map(|at| &at.queue.topic).collect();
    topics.dedup();
    let members = admin.members(group).await?;
    Ok(row![group: group, members: members.len(), lag: lag(&queues), behind: longest_wait, topics: Cell::list(topics)])
}

async fn show(admin: &Admin, output: Output, group: &str) -> Result<()> {
    let configs = admin.group(group).await?;
    let members = admin.members(group).await?;
    let queues = progress(admin, group).await?;
    let waits = each("reading queues", &queues, |at| behind(admin, at)).await?;

    let head = row![group: group, lag: lag(&queues), behind: waits.iter().flatten().copied().max()];
    let brokers = configs.iter().map(|(broker, config)| describe_config(broker, config)).collect();
    let members = members.iter().map(describe_member).collect();
    let queues = queues.iter().zip(waits).map(|(at, wait)| describe_progress(at, wait)).collect();
    output.show(head, vec![("brokers", brokers), ("members", members), ("queues", queues)])
}

fn describe_config(broker: &str, config: &GroupConfig) -> Row {
    row![
        broker: broker,
        enabled: config.consume_enable,
        paused: config.attributes.get(PAUSED).is_some_and(|value| value == "true"),
        rate: config.attributes.get(CONSUME_RATE).and_then(|rate| rate.parse::<u32>().ok()),
        max_retries: config.retry_max_times,
        broadcasting: config.consume_broadcast_enable,
        ordered: config.consume_message_orderly,
    ]
}

fn describe_member(member: &Connection) -> Row {
    row![member: &member.client_id, address: &member.client_addr, language: &member.language]
}

fn describe_progress(at: &Progress, wait: Option<Duration>) -> Row {
    row![
        topic: &at.queue.topic,
        broker: &at.queue.broker_name,
        queue: at.queue.queue_id,
        committed: at.committed,
        end: at.end,
        lag: at.lag(),
        behind: wait,
    ]
}

impl Scope {
    async fn move_to(self, admin: &Admin, output: Output, position: Position, if_behind: IfBehind) -> Result<()> {
        let plan = self.plan(admin, position, if_behind).await?;
        let rows: Vec<Row> = plan.iter().map(describe_move).collect();
        if self.dry_run {
            note("This is a dry run: nothing is changed.");
        }
        if self.dry_run || plan.is_empty() {
            return output.list(rows, "No queue moves.");
        }

        if !self.consent.yes {
            Output::preview(&rows);
        }
        let total = |count: fn(&Move) -> u64| counted(plan.iter().map(count).fold(0, u64::saturating_add), "message");
        let group = &self.group;
        self.consent.ask(format!("have group {group} read {} again and skip {}", total(again), total(skipped)))?;
        carry_out(admin, output, group, &plan).await
    }

    async fn plan(&self, admin: &Admin, position: Position, if_behind: IfBehind) -> Result<Vec<Move>> {
        let Self { group, topic, .. } = self;
        require(admin, group).await?;
        let mut plan = admin.plan_reset(group, topic, position).await?;
        if let Some(only) = self.queue {
            plan.retain(|step| step.queue.queue_id == only);
        }
        if plan.is_empty() {
            let next = format!("`ogive topic show {topic}` shows them");
            bail!(Failure::not_found(format!("topic {topic} has no such queue")).next(next));
        }

        let forward = plan.iter().filter(|step| skipped(step) > 0).count();
        if if_behind == IfBehind::Stay && forward > 0 {
            plan.retain(|step| skipped(step) == 0);
            let queues = counted(forward, "queue");
            note(format_args!("ogive: the group is not that far in {queues}, which only --force moves"));
        }
        Ok(plan)
    }
}

/// Tries every move, lists those that were made, and fails if that is not all.
async fn carry_out(admin: &Admin, output: Output, group: &str, plan: &[Move]) -> Result<()> {
    let results = each("moving queues", plan, async |step| Ok(admin.reset(group, step).await)).await?;
    let mut rows = Vec::new();
    let mut unmoved = Vec::new();
    let mut cause = None;
    for (step, result) in plan.iter().zip(results) {
        match result {
            Ok(()) => rows.push(describe_move(step)),
            Err(error) => {
                unmoved.push(format!("{} of {}", step.queue.queue_id, step.queue.broker_name));
                cause.get_or_insert(error);
            }
        }
    }

    let Some(cause) = cause else { return output.list(rows, "") };
    if rows.is_empty() {
        return Err(cause.into());
    }
    output.list(rows, "")?;
    Err(Failure::from(cause).about(format_args!("this leaves out the queues {}", unmoved.join(", "))).into())
}

/// How many messages a move has the group read again.
fn again(step: &Move) -> u64 {
    step.from.saturating_sub(step.to)
}

fn skipped(step: &Move) -> u64 {
    step.to.saturating_sub(step.from)
}

fn describe_move(step: &Move) -> Row {
    row![
        broker: &step.queue.broker_name,
        queue: step.queue.queue_id,
        from: step.from,
        to: step.to,
        again: again(step),
        skipped: skipped(step),
    ]
}
