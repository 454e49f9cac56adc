//! `ogive cluster drain`, of a broker group.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use ogive_client::admin::{Admin, Holdings, perm};

use crate::commands::topic;
use crate::failure::{Failure, note};
use crate::output::{Output, counted, progress, row};

pub const POLL: Duration = Duration::from_secs(1);
/// A wait outlasts a change of leader or a restart that takes up to this long.
pub const MAX_ABSENCE: Duration = Duration::from_secs(60);
/// A warning names this many topics.
const MAX_NAMED_TOPICS: usize = 10;

#[derive(clap::Args)]
pub struct Drain {
    /// The node of a joined cluster, or else the broker group, as `ogive cluster show` names it
    #[arg(value_name = "NODE|BROKER")]
    pub name: String,
    /// Wait until it holds nothing that is needed; the drain lasts either way
    #[arg(long)]
    pub wait: bool,
    /// End the drain, so that it is used again
    #[arg(long, conflicts_with = "wait")]
    pub undo: bool,
}

impl Drain {
    pub async fn run(self, admin: &Admin, output: Output) -> Result<()> {
        let name = &self.name;
        admin.set_drained(name, !self.undo).await?;
        if self.undo {
            return output.done(format!("{name} takes sends again"), row![broker: name, drained: false]);
        }

        warn_of_closed_topics(admin, name).await;
        let holdings = if self.wait { wait_until_done(admin, name).await? } else { admin.holdings(name).await? };
        show(output, name, &holdings)?;
        anyhow::ensure!(holdings.drained_for_ms.is_some(), "the drain of {name} was undone meanwhile");
        Ok(())
    }
}

/// It also ends if the drain is undone.
async fn wait_until_done(admin: &Admin, name: &str) -> Result<Holdings> {
    let bar = progress("left to consume", None);
    let mut holdings = match admin.holdings(name).await {
        Err(error) if error.is_transient() => look_again(admin, name, &bar).await?,
        holdings => holdings?,
    };
    while holdings.drained_for_ms.is_some() && !holdings.is_done() {
        bar.set_position(holdings.backlog + holdings.timers + holdings.transactions);
        holdings = look_again(admin, name, &bar).await?;
    }
    Ok(holdings)
}

/// Asks for the holdings after a pause, and keeps asking for a while if the shard is away.
async fn look_again(admin: &Admin, name: &str, bar: &ProgressBar) -> Result<Holdings> {
    let began = Instant::now();
    let mut is_away = false;
    loop {
        tokio::time::sleep(POLL).await;
        // A new `Admin` asks the name servers anew who leads.
        match admin.clone().partial().holdings(name).await {
            Err(error) if error.is_transient() && began.elapsed() < MAX_ABSENCE => {
                if !is_away {
                    let limit = MAX_ABSENCE.as_secs();
                    bar.suspend(|| {
                        note(format_args!("ogive: {name} is away ({error}); waiting up to {limit} s for it"))
                    });
                }
                is_away = true;
            }
            Err(error) => return Err(Failure::from(error).about(format_args!("gave up waiting for {name}")).into()),
            Ok(holdings) => {
                if is_away {
                    bar.suspend(|| note(format_args!("ogive: {name} is back")));
                }
                return Ok(holdings);
            }
        }
    }
}

async fn drained_shards(admin: &Admin) -> ogive_client::Result<BTreeSet<String>> {
    let mut drained = BTreeSet::new();
    for master in admin.masters().await? {
        let status = admin.broker_status(&master).await?;
        if status.get("drained").is_some_and(|drained| drained == "true") {
            drained.insert(master.name);
        }
    }
    Ok(drained)
}

/// The topics for which no shard but `name` takes sends.
async fn closed_topics(admin: &Admin, name: &str) -> ogive_client::Result<Vec<String>> {
    let everywhere = admin.clone().on_every_broker().partial();
    let topics = everywhere.topics().await?;
    let shards = everywhere.broker_groups().await?;
    let drained = drained_shards(&everywhere).await?;

    let mut closed = Vec::new();
    for (topic, mut configs) in topics {
        configs.retain(|_, config| config.perm & perm::WRITE != 0);
        let is_open_elsewhere = configs.keys().any(|shard| shard != name && !drained.contains(shard));
        if topic::is_for_producers(&topic, &shards) && configs.contains_key(name) && !is_open_elsewhere {
            closed.push(topic);
        }
    }
    Ok(closed)
}

/// The drain does not depend on this, so a failure is only a note too.
async fn warn_of_closed_topics(admin: &Admin, name: &str) {
    let mut closed = match closed_topics(admin, name).await {
        Ok(closed) => closed,
        Err(error) => return note(format_args!("ogive: cannot tell which topics only {name} has: {error}")),
    };
    if closed.is_empty() {
        return;
    }

    let count = counted(closed.len(), "topic");
    closed.truncate(MAX_NAMED_TOPICS);
    note(format_args!("ogive: no other broker takes sends for {count}, such as {}", closed.join(", ")));
    note(
        "next: `ogive topic create TOPIC --if-absent` copies one to the other brokers, and `ogive cluster drain BROKER \
         --undo` ends a drain",
    );
}

fn show(output: Output, name: &str, holdings: &Holdings) -> Result<()> {
    let head = row![
        broker: name,
        drained: holdings.drained_for_ms.is_some(),
        drained_for: holdings.drained_for_ms.map(Duration::from_millis),
        done: holdings.is_done(),
        recent_sends: holdings.recent_sends,
        backlog: holdings.backlog,
        leases: holdings.leases,
        timers: holdings.timers,
        transactions: holdings.transactions,
        dead_letters: holdings.dead_letters,
        unread: holdings.unread,
    ];
    let groups = holdings.groups.iter().map(|group| row![group: &group.group, backlog: group.backlog]);
    output.show(head, vec![("groups", groups.collect())])
}
