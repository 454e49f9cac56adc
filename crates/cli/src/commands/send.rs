//! `ogive send`.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::{self, StreamExt};
use indicatif::ProgressBar;
use ogive_client::admin::TopicConfig;
use ogive_client::{Client, Durability, Error, Message, Receipt};
use ogive_model::name::TEMPLATE_TOPIC;
use tokio::sync::mpsc;

use crate::common::Common;
use crate::failure::{Failure, note};
use crate::input::{MAX_INPUT_BYTES, pair, read_file};
use crate::output::{Row, counted, progress, row};
use crate::when;

/// The most lines that are sent but not yet acknowledged.
const IN_FLIGHT: usize = 256;
/// The most lines that are read but not yet sent.
const READ_AHEAD: usize = 32;
/// As many as a send asks for on each shard when it creates its topic.
const NEW_TOPIC_QUEUES: u32 = 4;

#[derive(clap::Args)]
pub struct Send {
    /// The topic. A broker creates it if it may
    topic: String,
    /// The body [default: one message for each line of standard input that is not empty]
    body: Option<OsString>,
    /// Send a file as one message; `-` is all of standard input
    #[arg(short = 'f', long, conflicts_with = "body")]
    file: Option<PathBuf>,
    /// The tag, by which consumers can filter
    #[arg(short = 't', long)]
    tag: Option<String>,
    /// A key, by which `ogive message find` finds the message; may be repeated
    #[arg(short = 'k', long)]
    key: Vec<String>,
    /// A property; may be repeated
    #[arg(short = 'p', long, value_name = "NAME=VALUE", value_parser = pair)]
    property: Vec<(String, String)>,
    /// Deliver it after this long, like 10m
    #[arg(long, value_name = "DURATION", value_parser = when::duration)]
    delay: Option<Duration>,
    /// Deliver it at this time, like "tomorrow 09:00"
    #[arg(long, value_name = "DATE", value_parser = when::date, conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// Keep it in order with the other messages that are sent with this text
    #[arg(long, value_name = "TEXT")]
    order_by: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Send {
    pub async fn run(self) -> Result<()> {
        if let Some(at) = self.at
            && at < SystemTime::now()
        {
            bail!(Failure::usage(format!("{} has passed", when::local(at))).next("leave --at out to send it now"));
        }
        let body = match &self.file {
            Some(path) => Some(read_file(path)?),
            None => self.body.clone().map(OsString::into_encoded_bytes),
        };

        let client = self.common.connect().await?;
        match body {
            Some(body) => self.send_one(&client, body).await,
            None => self.send_lines(&client).await,
        }
    }

    /// Has a joined cluster place a new topic, if sends may create one. Sends alone would pick their queues among all
    /// shards, so that `--order-by` would lead elsewhere once the topic has its route.
    async fn place_new_topic(&self, client: &Client) -> ogive_client::Result<()> {
        let Err(Error::NoTopic(_)) = client.queues(&self.topic).await else { return Ok(()) };
        let admin = client.admin().partial();
        if admin.is_joined().await? {
            client.queues(TEMPLATE_TOPIC).await?;
            admin.create_topic(&TopicConfig::new(&self.topic, NEW_TOPIC_QUEUES)).await?;
        }
        Ok(())
    }

    async fn send_one(&self, client: &Client, body: Vec<u8>) -> Result<()> {
        // A user who may only send still can, and the send tells of any other failure.
        _ = self.place_new_topic(client).await;
        let receipt = client.send(self.message(body)).await.map_err(Failure::from)?;
        note_weak_durability(&receipt);

        let mut sentence = format!("sent {} to {}", receipt.id, self.topic);
        if let Some(due_at) = self.due_at() {
            sentence += &format!(", due {}", when::local(due_at));
        }
        self.common.output().done(sentence, self.describe(&receipt))
    }

    fn due_at(&self) -> Option<SystemTime> {
        match self.delay {
            Some(delay) => SystemTime::now().checked_add(delay),
            None => self.at,
        }
    }

    fn message(&self, body: Vec<u8>) -> Message {
        let mut message = Message::new(&self.topic, body);
        for (name, value) in &self.property {
            message = message.property(name, value);
        }
        if let Some(tag) = &self.tag {
            message = message.tag(tag);
        }
        for key in &self.key {
            message = message.key(key);
        }
        if let Some(text) = &self.order_by {
            message = message.order_by(text);
        }
        if let Some(delay) = self.delay {
            message = message.delay(delay);
        }
        if let Some(time) = self.at {
            message = message.deliver_at(time);
        }
        message
    }

    fn describe(&self, receipt: &Receipt) -> Row {
        // A delayed message gets its offset only when it is due.
        let is_delayed = self.delay.is_some() || self.at.is_some();
        let offset = if is_delayed { None } else { Some(receipt.offset) };
        row![
            id: &receipt.id,
            offset_id: &receipt.offset_id,
            topic: &receipt.queue.topic,
            broker: &receipt.queue.broker_name,
            queue: receipt.queue.queue_id,
            offset: offset,
            warning: durability_warning(receipt),
        ]
    }

    /// Stops reading at the first failure, and still waits for the lines that are on their way.
    async fn send_lines(&self, client: &Client) -> Result<()> {
        let is_typed = io::stdin().is_terminal();
        if is_typed {
            note("Each line becomes a message. End with Ctrl-D.");
        }
        let mut lines = read_lines_in_background();
        let first = lines.recv().await;
        if let Some(Ok(_)) = first {
            // A user who may only send still can, and the sends tell of any other failure.
            _ = self.place_new_topic(client).await;
        }
        let lines = stream::iter(first).chain(stream::poll_fn(|context| lines.poll_recv(context)));
        let (lines, stop_reading) = stream::abortable(lines);

        // Lines are submitted one after another, so that they keep their order, and then awaited together.
        let submitted = lines.then(async |line| {
            let Line { number, body } = line.map_err(|error| Failure::usage(format!("{error:#}")))?;
            Ok::<_, Failure>((number, client.submit(self.message(body)).await))
        });
        let sendings = submitted.map(async |submitted| {
            let (number, sending) = submitted?;
            sending.await.map_err(|error| Failure::from(error).about(format_args!("line {number}")))
        });
        // Apache may store the sends of one connection in any order.
        let in_flight = if self.order_by.is_some() { 1 } else { IN_FLIGHT };
        let mut outcomes = std::pin::pin!(sendings.buffered(in_flight));

        let bar = if is_typed || self.common.json { ProgressBar::hidden() } else { progress("sent", None) };
        let mut tally = Tally::default();
        let mut printed = Ok(());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(receipt) => {
                    note_weak_durability(&receipt);
                    tally.stored += 1;
                    bar.inc(1);
                    // An output that is closed is no reason to leave the rest unsent.
                    if self.common.json && printed.is_ok() {
                        printed = self.common.output().done(String::new(), self.describe(&receipt));
                    }
                }
                Err(failure) => {
                    stop_reading.abort();
                    tally.add_failure(failure);
                }
            }
        }
        drop(bar);

        let sentence = tally.conclude(&self.topic)?;
        if self.common.json { printed } else { self.common.output().done(sentence, Vec::new()) }
    }
}

fn durability_warning(receipt: &Receipt) -> Option<&'static str> {
    match receipt.durability {
        Durability::Confirmed => None,
        Durability::FlushTimedOut => Some("the disk did not confirm it in time"),
        Durability::NoSlave => Some("no slave has a copy"),
        Durability::SlaveTimedOut => Some("the slave did not confirm it in time"),
    }
}

fn note_weak_durability(receipt: &Receipt) {
    if let Some(warning) = durability_warning(receipt) {
        note(format_args!("ogive: {} is stored, but {warning}", receipt.id));
    }
}

/// What has become of the lines so far.
#[derive(Default)]
struct Tally {
    stored: u64,
    failed: u64,
    /// The first failure whose message may be stored all the same, or else the first of all.
    worst: Option<Failure>,
}

impl Tally {
    fn add_failure(&mut self, failure: Failure) {
        self.failed += 1;
        if self.worst.as_ref().is_none_or(|worst| failure.may_be_done() && !worst.may_be_done()) {
            self.worst = Some(failure);
        }
    }

    /// The sentence that says how many were sent, if all were.
    fn conclude(self, topic: &str) -> Result<String, Failure> {
        let sent = format!("sent {} to {topic}", counted(self.stored, "message"));
        let Some(failure) = self.worst else { return Ok(sent) };
        if self.stored == 0 && self.failed == 1 {
            return Err(failure);
        }
        Err(failure.about(format_args!("{sent}, and stopped after {}", counted(self.failed, "failure"))))
    }
}

struct Line {
    number: u64,
    body: Vec<u8>,
}

/// Gives the lines of standard input that are not empty. An error is the last that it gives.
fn read_lines_in_background() -> mpsc::Receiver<Result<Line>> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    std::thread::spawn(move || {
        if let Err(error) = read_lines(&sender) {
            // Nobody listens once a send has failed.
            _ = sender.blocking_send(Err(error));
        }
    });
    receiver
}

fn read_lines(lines: &mpsc::Sender<Result<Line>>) -> Result<()> {
    let mut input = io::stdin().lock();
    for number in 1.. {
        let mut body = Vec::new();
        let mut bounded = (&mut input).take(MAX_INPUT_BYTES + 1);
        let size = bounded.read_until(b'\n', &mut body).context("cannot read standard input")?;
        if size == 0 {
            break;
        }
        ensure!(size as u64 <= MAX_INPUT_BYTES, "line {number} is longer than {MAX_INPUT_BYTES} bytes");

        if number == 1 {
            drop_byte_order_mark(&mut body)?;
        }
        drop_line_ending(&mut body);
        if body.is_empty() {
            continue;
        }
        let is_wanted = lines.blocking_send(Ok(Line { number, body })).is_ok();
        if !is_wanted {
            break;
        }
    }
    Ok(())
}

/// Windows puts one before text. UTF-16 is refused, since it would be nonsense when cut at its newline bytes.
fn drop_byte_order_mark(line: &mut Vec<u8>) -> Result<()> {
    const UTF_8_MARK: &[u8] = "\u{FEFF}".as_bytes();
    if line.starts_with(&[0xff, 0xfe]) || line.starts_with(&[0xfe, 0xff]) {
        bail!("the input is UTF-16; pass it through `iconv -f UTF-16 -t UTF-8`, or send it whole with --file");
    }
    if line.starts_with(UTF_8_MARK) {
        line.drain(..UTF_8_MARK.len());
    }
    Ok(())
}

fn drop_line_ending(line: &mut Vec<u8>) {
    if line.ends_with(b"\r\n") {
        line.truncate(line.len() - 2);
    } else if line.ends_with(b"\n") {
        line.pop();
    }
}
