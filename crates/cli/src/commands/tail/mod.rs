//! `ogive tail`.

mod ends;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use ogive_client::admin::Admin;
use ogive_client::{Client, Consumer, ConsumerBuilder, Delivery, Error, Filter, Position, Received};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use self::ends::{Assignment, Ends};
use super::message;
use crate::common::Common;
use crate::failure::{Failure, note, unless_partial};
use crate::output::{self, json_line, object, printable};
use crate::when;

/// The most messages in one write. It is below what stops the pulls of one queue.
const BATCH: usize = 512;
const BATCH_BYTES: usize = 8 << 20;
/// How long a message waits for those of other queues, which may be older.
const SORTING_DELAY: Duration = Duration::from_millis(50);
/// How often to look whether the end is reached while nothing passes the filter.
const IDLE_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Tail {
    /// The topic. If it does not exist yet, it is waited for
    topic: String,
    /// Where to begin: start, a time, or how long ago, like 1h [default: end]
    #[arg(long, value_name = "WHEN", value_parser = when::position, allow_hyphen_values = true)]
    from: Option<Position>,
    /// Only messages with this tag; may be repeated
    #[arg(short = 't', long)]
    tag: Vec<String>,
    /// Only messages whose properties satisfy this, like "region = 'eu'"
    #[arg(long, value_name = "CONDITION", conflicts_with = "tag")]
    sql: Option<String>,
    /// End after this many messages
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// End once what is there now has been printed. It begins at the start unless given --from
    #[arg(short = 'e', long)]
    no_follow: bool,
    /// Accepted for the sake of habit: following is the default
    #[arg(short = 'f', long, hide = true, conflicts_with = "no_follow")]
    follow: bool,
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
        let admin = client.admin().partial();
        if !self.no_follow {
            note_missing(&admin).await;
            return self.read(&client, None).await;
        }
        let result = self.read_to_ends(&client, &admin).await;
        unless_partial(result, &admin.missing())
    }

    async fn read_to_ends(&self, client: &Client, admin: &Admin) -> Result<()> {
        let mut ends = Ends::new(admin, &self.topic).await?;
        self.read(client, Some(&mut ends)).await?;
        ends.check()
    }

    fn start(&self) -> Position {
        self.from.unwrap_or(if self.no_follow { Position::First } else { Position::End })
    }

    fn consumer_settings(&self, client: &Client) -> ConsumerBuilder {
        let settings = match &self.group {
            Some(group) => client.consumer(group),
            None => client.reader(),
        };
        let filter = match &self.sql {
            Some(condition) => Filter::sql(condition),
            None => Filter::tags(&self.tag.join("||")),
        };
        settings.subscribe(&self.topic, filter).start_at(self.start())
    }

    async fn read(&self, client: &Client, ends: Option<&mut Ends<'_>>) -> Result<()> {
        let (announce, assignment) = watch::channel(Assignment::default());
        let settings = self.consumer_settings(client).on_queues(move |_, all, mine| {
            announce.send_replace(Assignment::new(all, mine));
        });
        let mut consumer = settings.start().await?;

        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        if let Err(absent @ Error::NoTopic(_)) = client.queues(&self.topic).await {
            note(format_args!("ogive: {absent} yet; waiting for it"));
        } else if self.start() == Position::End && self.group.is_none() && io::stderr().is_terminal() {
            note("Waiting for new messages; --from start shows the old ones too. End with Ctrl-C.");
        }

        let result = tokio::select! {
            result = self.print(&mut consumer, ends, &assignment) => result,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        consumer.shutdown().await?;
        result
    }

    async fn print(
        &self,
        consumer: &mut Consumer,
        mut ends: Option<&mut Ends<'_>>,
        assignment: &watch::Receiver<Assignment>,
    ) -> Result<()> {
        let prints_exact_bodies = self.raw && !io::stdout().is_terminal();
        let mut left = self.count.unwrap_or(usize::MAX);
        while left > 0 {
            if let Some(ends) = &mut ends {
                ends.look_for_missing().await?;
                if ends.are_reached(consumer, &assignment.borrow()) {
                    break;
                }
            }
            let mut batch = gather(consumer).await?;
            batch.truncate(left);
            left -= batch.len();

            let mut lines = Vec::new();
            for message in &batch {
                if prints_exact_bodies {
                    lines.extend_from_slice(message.body());
                    lines.push(b'\n');
                } else {
                    lines.extend_from_slice(self.line(message).as_bytes());
                }
            }
            // A reader that pauses, as a pager does, must stop neither the heartbeats nor Ctrl-C.
            tokio::task::spawn_blocking(move || output::write(&lines)).await??;
            for delivery in batch {
                delivery.ack();
            }
        }
        Ok(())
    }

    fn line(&self, message: &Received) -> String {
        if self.common.json {
            return json_line(&object(message::describe(message)));
        }
        let head = if self.raw { String::new() } else { head(message) };
        printable(head.as_bytes()) + &printable(message.body()) + "\n"
    }
}

/// What a line shows before the body: the time, the tag and the keys.
fn head(message: &Received) -> String {
    let mut head = format!("{}  ", when::local(message.stored_at()));
    if let Some(tag) = message.tag() {
        head += &format!("[{tag}] ");
    }
    for key in message.keys() {
        head += &format!("{key}: ");
    }
    head
}

/// A tail that follows reads a shard as soon as it is back, so one that is away now is only worth a note.
async fn note_missing(admin: &Admin) {
    if admin.masters().await.is_ok() && !admin.missing().is_empty() {
        note(format_args!("ogive: for now, {}", Failure::partial(&admin.missing())));
    }
}

/// What comes from any queue within a moment, in the order in which it was stored. It may be nothing.
async fn gather(consumer: &mut Consumer) -> Result<Vec<Delivery>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    let mut deadline = Instant::now() + IDLE_POLL;
    while batch.len() < BATCH
        && bytes < BATCH_BYTES
        && let Ok(next) = timeout_at(deadline, consumer.next_batch(1)).await
    {
        if batch.is_empty() {
            deadline = Instant::now() + SORTING_DELAY;
        }
        let next = next?;
        bytes += next.iter().map(|message| message.body().len()).sum::<usize>();
        batch.extend(next);
    }
    batch.sort_by_cached_key(|message| (message.stored_at(), message.offset_id()));
    Ok(batch)
}
