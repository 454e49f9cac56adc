//! Timers and transactions: a producer's recall or verdict, and an operator's lists and changes.

use ogive_model::message::{OffsetId, system_flag};
use ogive_model::{ErrorKind, Result};
use ogive_protocol::body::{self, PendingTimers, UndecidedTransactions};
use ogive_protocol::frame::Command;
use ogive_protocol::recall::RecallHandle;
use ogive_service::operations::{
    CancelTimer, EndTransaction, FindTransaction, ListTimers, ListTransactions, PendingTimer, Recall, ResumeChecks,
    Undecided, Verdict,
};

use super::page::Pager;
use crate::request::Request;

pub(super) fn recall(request: &mut Request<'_>) -> Result<()> {
    let topic = request.text("topic")?;
    let handle = RecallHandle::parse(&request.text("recallHandle")?);
    let Some(RecallHandle { shard, unique_id, .. }) = handle.filter(|handle| handle.topic == topic) else {
        return Err(ErrorKind::TooLate.because(format!("the recall handle is not one of topic {topic} on this broker")));
    };
    let reply = Command::success().field("msgId", &unique_id);
    request.call(Recall { topic, shard, unique_id }, |()| reply)
}

pub(super) fn cancel_timer(request: &mut Request<'_>) -> Result<()> {
    request.command(CancelTimer { topic: request.text("topic")?, id: request.text("msgId")? })
}

fn describe_timer(timer: PendingTimer) -> body::PendingTimer {
    body::PendingTimer {
        topic: timer.topic,
        queue_id: timer.queue,
        unique_id: timer.unique_id,
        offset_id: timer.offset_id,
        due_ms: timer.due_ms,
        tag: timer.tag,
        keys: timer.keys,
    }
}

pub(super) fn timers(request: &mut Request<'_>) -> Result<()> {
    let mut pager = Pager::new(request);
    let list = ListTimers { topic: request.optional_text("topic"), limit: request.required("maxNum")? };
    request.call(list, move |listed| {
        let timers = listed.items.into_iter().map(describe_timer).collect();
        let timers = pager.cut(timers, |timer| format!("{:020} {}", timer.due_ms, timer.offset_id));
        pager.reply(&PendingTimers { timers, is_cut_short: listed.is_cut_short })
    })
}

pub(super) fn end_transaction(request: &mut Request<'_>) -> Result<()> {
    let verdict = match request.required("commitOrRollback")? {
        system_flag::COMMITTED => Some(Verdict::Commit),
        system_flag::ROLLED_BACK => Some(Verdict::Rollback),
        0 => None,
        other => return Err(ErrorKind::Invalid.because(format!("commitOrRollback is {other}, not 0, 8 or 12"))),
    };
    request.command(EndTransaction {
        position: request.required("commitLogOffset")?,
        producer_group: request.text("producerGroup")?,
        ids: ["msgId", "transactionId"].iter().filter_map(|name| request.optional_text(name)).collect(),
        verdict,
    })
}

pub(super) fn resume_checks(request: &mut Request<'_>) -> Result<()> {
    request.command(ResumeChecks { position: request.required::<OffsetId>("msgId")?.position })
}

fn describe_transaction(open: Undecided) -> body::Undecided {
    body::Undecided {
        topic: open.topic,
        queue_id: open.queue,
        producer_group: open.producer_group,
        unique_id: open.unique_id,
        offset_id: open.offset_id,
        position: open.position.0,
        stored_ms: open.stored_ms,
        checks: open.checks,
        given_up: open.given_up,
    }
}

pub(super) fn transactions(request: &mut Request<'_>) -> Result<()> {
    let topic = request.optional_text("topic");
    if let Some(topic) = topic.clone()
        && let Some(id) = request.optional_text("msgId")
    {
        return request.call(FindTransaction { topic, id }, |found| {
            let transactions = found.into_iter().map(describe_transaction).collect();
            Command::success().json(&UndecidedTransactions { transactions })
        });
    }
    let mut pager = Pager::new(request);
    request.call(ListTransactions { topic, limit: request.required("maxNum")? }, move |listed| {
        let transactions = listed.items.into_iter().map(describe_transaction).collect();
        let transactions = pager.cut(transactions, |open| format!("{:020}", open.position));
        pager.reply(&UndecidedTransactions { transactions })
    })
}
