//! `ogive send`.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures_util::stream::{self, StreamExt};
use ogive_client::{Client, Durability, Message, Receipt};
use tokio::sync::mpsc;

use crate::failure::{Failure, note};
use crate::output::{Row, counted, progress, row};
use crate::{Common, MAX_INPUT_BYTES, pair, read_file, when};

/// Lines that are sent but not yet acknowledged.
const IN_FLIGHT: usize = 256;
/// Lines that are read but not yet sent.
const READ_AHEAD: usize = 32;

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
        if let Some(at) = self.at.filter(|at| *at < SystemTime::now()) {
            return Err(Failure::usage(format!("{} has passed", when::local(at)))
                .next("leave --at out to send it now")
                .into());
        }
        let body =
            self.file.as_deref().map(read_file).transpose()?.or(self.body.clone().map(OsString::into_encoded_bytes));
        let client = self.common.connect().await?;
        let Some(body) = body else { return self.send_lines(&client).await };
        let receipt = client.send(self.message(body)).await.map_err(Failure::from)?;
        let due = self.at.or_else(|| SystemTime::now().checked_add(self.delay?));
        let due = due.map(|due| format!(", due {}", when::local(due))).unwrap_or_default();
        self.common.output().done(format!("sent {} to {}{due}", receipt.id, self.topic), self.describe(&receipt))
    }

    fn message(&self, body: Vec<u8>) -> Message {
        let message = Message::new(&self.topic, body);
        let message = self.property.iter().fold(message, |message, (name, value)| message.property(name, value));
        let message = self.key.iter().fold(self.tag.iter().fold(message, Message::tag), Message::key);
        let message =
            self.delay.into_iter().fold(self.order_by.iter().fold(message, Message::order_by), Message::delay);
        self.at.into_iter().fold(message, Message::deliver_at)
    }

    fn describe(&self, receipt: &Receipt) -> Row {
        let Receipt { id, offset_id, queue, offset, durability, .. } = receipt;
        let doubt = match durability {
            Durability::Confirmed => None,
            Durability::FlushTimedOut => Some("the disk did not confirm it in time"),
            Durability::NoSlave => Some("no slave has a copy"),
            Durability::SlaveTimedOut => Some("the slave did not confirm it in time"),
        };
        doubt.iter().for_each(|doubt| note(format_args!("ogive: {id} is stored, but {doubt}")));
        let offset = Some(*offset).filter(|_| self.delay.is_none() && self.at.is_none());
        row![id: id, offset_id: offset_id, topic: &queue.topic, broker: &queue.broker_name, queue: queue.queue_id, offset: offset, warning: doubt]
    }

    /// Stops reading at the first failure, and still waits for the lines that are on their way.
    async fn send_lines(&self, client: &Client) -> Result<()> {
        let typed = io::stdin().is_terminal();
        if typed {
            note("Each line becomes a message. End with Ctrl-D.");
        }
        let (lines, mut read) = mpsc::channel(READ_AHEAD);
        std::thread::spawn(move || {
            if let Err(error) = read_lines(&lines) {
                _ = lines.blocking_send(Err(error));
            }
        });
        let (lines, stop) = stream::abortable(stream::poll_fn(|context| read.poll_recv(context)));
        let submitted = lines.then(async |line| {
            let (number, body) = line.map_err(|error| Failure::usage(format!("{error:#}")))?;
            Ok::<_, Failure>((number, client.submit(self.message(body)).await))
        });
        let sendings = submitted.map(async |submitted| {
            let (number, sending) = submitted?;
            sending.await.map_err(|error| Failure::from(error).about(format_args!("line {number}")))
        });
        // Apache may store the sends of one connection in any order.
        let mut outcomes = std::pin::pin!(sendings.buffered(if self.order_by.is_some() { 1 } else { IN_FLIGHT }));
        let bar = if typed || self.common.json { indicatif::ProgressBar::hidden() } else { progress("sent", None) };
        let (mut stored, mut failed, mut worst, mut printed) = (0_u64, 0_u64, None::<Failure>, Ok(()));
        while let Some(outcome) = outcomes.next().await {
            match outcome.map(|receipt| self.describe(&receipt)) {
                Ok(row) => {
                    stored += 1;
                    bar.inc(1);
                    // An output that is closed is no reason to leave the rest unsent.
                    if self.common.json && printed.is_ok() {
                        printed = self.common.output().done(String::new(), row);
                    }
                }
                Err(failure) => {
                    stop.abort();
                    failed += 1;
                    if worst.as_ref().is_none_or(|worst| failure.may_be_done() && !worst.may_be_done()) {
                        worst = Some(failure);
                    }
                }
            }
        }
        drop(bar);
        let sent = format!("sent {} to {}", counted(stored, "message"), self.topic);
        match worst {
            Some(failure) if stored == 0 && failed == 1 => Err(failure.into()),
            Some(failure) => {
                Err(failure.about(format_args!("{sent}, and stopped after {}", counted(failed, "failure"))).into())
            }
            None if self.common.json => printed,
            None => self.common.output().done(sent, Vec::new()),
        }
    }
}

/// Windows puts one before text. Cut at its newline bytes, UTF-16 would be nonsense.
fn drop_byte_order_mark(line: &mut Vec<u8>) -> Result<()> {
    match line[..] {
        [0xef, 0xbb, 0xbf, ..] => drop(line.drain(..3)),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            anyhow::bail!(
                "the input is UTF-16; pass it through `iconv -f UTF-16 -t UTF-8`, or send it whole with --file"
            )
        }
        _ => {}
    }
    Ok(())
}

fn read_lines(lines: &mpsc::Sender<Result<(u64, Vec<u8>)>>) -> Result<()> {
    let mut input = io::stdin().lock();
    for number in 1.. {
        let mut line = Vec::new();
        let size = (&mut input)
            .take(MAX_INPUT_BYTES + 1)
            .read_until(b'\n', &mut line)
            .context("cannot read standard input")?;
        anyhow::ensure!(size as u64 <= MAX_INPUT_BYTES, "line {number} is longer than {MAX_INPUT_BYTES} bytes");
        if number == 1 {
            drop_byte_order_mark(&mut line)?;
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        if size == 0 || (!line.is_empty() && lines.blocking_send(Ok((number, line))).is_err()) {
            break;
        }
    }
    Ok(())
}
