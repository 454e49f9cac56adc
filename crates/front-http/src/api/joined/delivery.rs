//! Receiving from all of a topic's shards, and receipts that lead back to theirs.
//!
//! A receive that waited at several shards at once could be given messages by each, more than it may return. So it asks
//! them in turn without waiting, each for as many as are still wanted, and waits here between two rounds.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_model::{ErrorKind, Result, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::answer::{Answers, Object};
use super::asking::Asking;
use super::changes::conclude;
use super::merge;
use crate::api::Reply;
use crate::api::delivery::{MAX_RECEIPTS, MAX_WAIT_MS};

/// The pause between two rounds doubles from the first to the longest, which is how late a waiting receive can be.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// No further shard is asked once an answer has this size.
const ENOUGH_BYTES: usize = 4 << 20;
/// In a receipt, it stands before the shard's number. Unlike a name, that needs no escaping.
const SHARD_MARK: char = '.';

/// Adds the shard to the receipt in `item`.
fn mark_receipt(asking: &Asking<'_>, shard: &str, item: &mut Object) {
    let number = asking.cluster.mesh().map().and_then(|map| Some(map.shards.get(shard)?.number.0));
    if let (Some(Value::String(receipt)), Some(number)) = (item.get_mut("receipt"), number) {
        *receipt = format!("{receipt}{SHARD_MARK}{number}");
    }
}

/// A receipt's shard, and the receipt as that shard has given it.
fn split_receipt<'a>(asking: &Asking<'_>, receipt: &'a str) -> Result<(String, &'a str)> {
    let split = || {
        let (own, number) = receipt.split_once(SHARD_MARK)?;
        let number: u16 = number.parse().ok()?;
        let map = asking.cluster.mesh().map()?;
        let (shard, _) = map.shards.iter().find(|(_, entry)| entry.number.0 == number)?;
        Some((shard.clone(), own))
    };
    let Some((shard, own)) = split() else {
        return Err(ErrorKind::Invalid.because(format!("{receipt:?} is not a receipt of this cluster")));
    };
    ensure!(asking.named.as_ref().is_none_or(|named| *named == shard), Invalid, "{receipt:?} is a receipt of {shard}");
    Ok((shard, own))
}

/// Asks each shard once, until enough messages have come. A lone shard may hold the request for `wait`.
async fn round(asking: &Asking<'_>, mut shards: Vec<String>, wait: Duration) -> Result<(Answers, Vec<Object>), Reply> {
    let mut request = asking.request.clone();
    if asking.number::<u64>("waitMs").is_some_and(|wait_ms| wait_ms <= MAX_WAIT_MS) {
        request.set("waitMs", if shards.len() == 1 { wait.as_millis() } else { 0 });
    }
    let limit = asking.number::<usize>("limit").unwrap_or(1);
    asking.rotate(&mut shards);
    let has_any_leader = shards.iter().any(|shard| asking.cluster.is_led(shard));

    let mut answers = Answers::default();
    let mut messages = Vec::new();
    let mut bytes = 0;
    for shard in &shards {
        // Waiting for one election would hold up the other shards' messages, whose leases may be running.
        if has_any_leader && !asking.cluster.is_led(shard) {
            answers.add(shard, ErrorKind::Unavailable.because(format!("{shard} has no leader")).into());
            continue;
        }
        let reply = asking.ask(shard, request.clone()).await;
        bytes += reply.json().len();
        answers.add(shard, reply);
        if let Some(part) = answers.parts.last_mut() {
            for mut message in part.take_labelled("messages") {
                mark_receipt(asking, shard, &mut message);
                messages.push(message);
            }
        }
        if messages.is_empty() {
            continue;
        }
        if messages.len() >= limit || bytes >= ENOUGH_BYTES {
            break;
        }
        request.set("limit", limit - messages.len());
    }
    Ok((answers.any()?, messages))
}

pub(super) async fn receive(asking: &Asking<'_>) -> Result<Reply, Reply> {
    let deadline = Instant::now() + Duration::from_millis(asking.number("waitMs").unwrap_or(0).min(MAX_WAIT_MS));
    let mut pause = FIRST_PAUSE;
    loop {
        let shards = asking.targets(&asking.concerned()?);
        let (answers, messages) = round(asking, shards, deadline.saturating_duration_since(Instant::now())).await?;
        let goes_on = messages.is_empty()
            && Instant::now() < deadline
            && tokio::select! {
                biased;
                () = asking.api.server.last_calls() => false,
                () = sleep_until(deadline.min(Instant::now() + pause)) => true,
            };
        if !goes_on {
            // A shard that was not asked keeps its messages for the next receive, so nothing is left out.
            return Ok(answers.coverage(&[]).around(Object::from_iter([("messages".into(), messages.into())])));
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn receipts_by_shard<'a>(asking: &'a Asking<'_>) -> Result<BTreeMap<String, Vec<&'a str>>> {
    let list = asking.parameter("receipt").ok_or_else(|| ErrorKind::Invalid.because("give a receipt"))?;
    ensure!(list.split(',').count() <= MAX_RECEIPTS, Invalid, "one request takes at most {MAX_RECEIPTS} receipts");
    let mut by_shard = BTreeMap::<_, Vec<_>>::new();
    for receipt in list.split(',') {
        let (shard, own) = split_receipt(asking, receipt)?;
        by_shard.entry(shard).or_default().push(own);
    }
    Ok(by_shard)
}

pub(super) async fn by_receipts(asking: &Asking<'_>, takes_several: bool) -> Result<Reply, Reply> {
    let by_shard = receipts_by_shard(asking)?;
    if !takes_several && by_shard.len() > 1 {
        return Err(ErrorKind::Invalid.because("give one receipt").into());
    }
    let mut requests = Vec::new();
    for (shard, receipts) in by_shard {
        let mut request = asking.request.clone();
        request.set("receipt", receipts.join(","));
        requests.push((shard, request));
    }

    let mut answers = asking.ask_each(requests).await;
    // As on one shard, all that can be acknowledged is, and a receipt that is refused gives the answer its status.
    let is_refused = |(_, refusal): &(String, Reply)| refusal.status.is_client_error();
    if answers.failed.iter().all(is_refused)
        && let Some((_, refusal)) = answers.failed.pop().or_else(|| answers.absent.pop())
    {
        return Err(refusal);
    }
    for part in &mut answers.parts {
        mark_receipt(asking, &part.shard, &mut part.output);
    }
    conclude(asking, answers, &[], merge::first)
}
