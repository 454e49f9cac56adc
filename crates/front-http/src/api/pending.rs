//! Messages that are not in their queues yet: timers and open transactions.

use ogive_model::Position;
use ogive_model::message::OffsetId;
use ogive_service::operations::{CancelTimer, DecideTransaction, ListTimers, ListTransactions, PendingTimer, Verdict};

use super::call::{Call, Handled};
use super::lists::{Listed, MAX_PAGE, checked_limit};
use super::schema::{Done, inputs, outputs};

inputs! {
    pub struct First {
        /// Every topic unless given. If given, or if you may not see every topic, `total` counts only those listed.
        topic: Option<String>,
        /// 50 unless given, and at most 1,000.
        limit: Option<usize>,
    }

    pub struct Cancel {
        topic: String,
        /// The message's unique id.
        id: String,
    }

    pub struct Decide {
        topic: String,
        position: u64,
        /// False rolls it back.
        commit: bool,
    }
}

outputs! {
    pub struct Timer {
        topic: String,
        id: String,
        position: u64,
        /// In a joined cluster, its shard.
        #[serde(skip_serializing_if = "Option::is_none")]
        broker: Option<String>,
        due_ms: i64,
        tag: String,
        keys: String,
    }

    #[schemars(rename = "TimerList")]
    pub struct Timers {
        /// How many there are, beyond `limit`.
        total: usize,
        items: Vec<Timer>,
        /// Only the broker's earliest 200,000 timers were searched, and later ones may belong in the list.
        is_cut_short: bool,
    }

    pub struct Transaction {
        topic: String,
        id: String,
        position: u64,
        /// In a joined cluster, its shard.
        #[serde(skip_serializing_if = "Option::is_none")]
        broker: Option<String>,
        producer_group: String,
        stored_ms: i64,
        /// How often a producer was asked about it.
        checks: u32,
        /// Producers are no longer asked.
        given_up: bool,
    }
}

impl From<PendingTimer> for Timer {
    #[expect(clippy::expect_used, reason = "the shard has made the id")]
    fn from(timer: PendingTimer) -> Self {
        let PendingTimer { topic, unique_id, offset_id, due_ms, tag, keys, .. } = timer;
        let offset_id: OffsetId = offset_id.parse().expect("a timer has an offset id");
        Self { topic, id: unique_id, position: offset_id.position.0, broker: None, due_ms, tag, keys }
    }
}

pub async fn timers(call: Call<ListTimers>, First { topic, limit }: First) -> Handled<Timers> {
    let listed = call.run(ListTimers { topic, limit: checked_limit(limit, MAX_PAGE)? }).await?;
    let items = listed.items.into_iter().map(Timer::from);
    Ok(Timers { total: listed.total, items: items.collect(), is_cut_short: listed.is_cut_short })
}

pub async fn cancel_timer(call: Call<CancelTimer>, Cancel { topic, id }: Cancel) -> Handled<Done> {
    call.run(CancelTimer { topic, id }).await?;
    Ok(Done {})
}

pub async fn transactions(call: Call<ListTransactions>, First { topic, limit }: First) -> Handled<Listed<Transaction>> {
    let listed = call.run(ListTransactions { topic, limit: checked_limit(limit, MAX_PAGE)? }).await?;
    let items = listed.items.into_iter().map(|open| Transaction {
        topic: open.topic,
        id: open.unique_id,
        position: open.position.0,
        broker: None,
        producer_group: open.producer_group,
        stored_ms: open.stored_ms,
        checks: open.checks,
        given_up: open.given_up,
    });
    Ok(Listed { total: listed.total, items: items.collect() })
}

pub async fn decide(call: Call<DecideTransaction>, Decide { topic, position, commit }: Decide) -> Handled<Done> {
    let verdict = if commit { Verdict::Commit } else { Verdict::Rollback };
    call.run(DecideTransaction { topic, position: Position(position), verdict }).await?;
    Ok(Done {})
}
