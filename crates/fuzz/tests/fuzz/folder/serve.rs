//! Reading and doing all that a folder's contents allow.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use ogive_broker::{Filter, Key, Outcome, Pull, Verdict};
use ogive_faulty_disk::FaultyDisk;
use ogive_filter::Selector;
use ogive_model::message::{Message, checksum};
use ogive_model::{ErrorKind, Result};

use super::forge::Checksums;
use super::rig::{Rig, pop};

/// A pull that finds its messages gone tries again for a second, which here would never pass.
const MAX_POLLS: usize = 100;

/// Fails if the shard does not open, and otherwise says whether all could be read and done.
pub fn serve(disk: &FaultyDisk, checksums: Checksums) -> Result<bool> {
    let rig = Rig::open(disk)?;
    Ok(rig.runtime.block_on(async {
        let mut is_whole = true;
        for read in read_messages(&rig).await {
            match read {
                Ok(messages) if checksums == Checksums::AsGiven => assert_undamaged(&messages),
                Ok(_) => {}
                Err(_) => is_whole = false,
            }
        }
        is_whole &= settle_pending(&rig).await.is_ok();
        for seconds in [1000, 1, 1] {
            is_whole &= rig.pass(seconds).await;
        }
        is_whole
    }))
}

/// The messages that each way of reading gives.
async fn read_messages(rig: &Rig) -> Vec<Result<Vec<u8>>> {
    let Rig { shard, connection, .. } = rig;
    let mut reads = Vec::new();
    for (topic, queue) in [("kept", 0), ("kept", 1), ("brief", 0)] {
        if shard.topics().get(topic).is_ok() {
            reads.push(pull(rig, topic, queue).await);
        }
    }
    let popped = shard.pops().pop(connection, pop("p", "kept"), pending()).await;
    reads.push(popped.map(|popped| popped.messages));
    reads.push(shard.lookup().find(connection, "kept", Key::Either("k".into()), 0..=i64::MAX, 9).await);
    reads
}

async fn pull(rig: &Rig, topic: &str, queue: u32) -> Result<Vec<u8>> {
    let offset = rig.shard.lookup().bounds(topic, queue).start;
    let request = Pull {
        group: "g",
        topic,
        queue,
        offset,
        max_messages: 32,
        max_bytes: usize::MAX,
        commit: Some(offset),
        hold: Duration::ZERO,
        filter: Filter::Given(Selector::All),
    };
    let mut pull = pin!(rig.shard.pulls().pull(&rig.connection, request, pending()));
    let mut polls = 0;
    let pulled = poll_fn(|context| {
        polls += 1;
        if polls > MAX_POLLS {
            return Poll::Ready(Err(ErrorKind::Failed.because("it makes no progress")));
        }
        pull.as_mut().poll(context)
    });
    match pulled.await?.outcome {
        Outcome::Found(messages) => Ok(messages),
        _ => Ok(Vec::new()),
    }
}

/// Lists the timers, and commits a transaction.
async fn settle_pending(Rig { shard, connection, .. }: &Rig) -> Result<()> {
    let timers = shard.pending().timers(connection, None, 9, |_| true).await;
    for half in shard.pending().transactions(connection, None, 1, |_| true).await? {
        shard.transactions().decide(connection, half.position, "p", &[], Verdict::Commit).await?;
    }
    timers.map(drop)
}

fn assert_undamaged(mut messages: &[u8]) {
    while !messages.is_empty() {
        let stored = &messages[8..12];
        let message = Message::decode(&mut messages).unwrap();
        assert_eq!(stored, checksum(message.body).to_be_bytes(), "damage is delivered");
    }
}
