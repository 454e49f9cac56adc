//! An operator's requests about dead letters.

use ogive_model::Result;
use ogive_protocol::body::{DeadLetterQueue, DeadLetterQueues};
use ogive_protocol::frame::Command;
use ogive_service::operations::{CountDeadLetters, PurgeDeadLetters, ReadDeadLetters, StartRedrive, StopRedrive};

use super::counted;
use super::page::Pager;
use crate::request::Request;

pub(super) fn count(request: &mut Request<'_>) -> Result<()> {
    let mut pager = Pager::new(request);
    request.call(CountDeadLetters { with_times: false }, move |queues| {
        let queues = queues.into_iter().map(|(queue, _)| DeadLetterQueue {
            group: queue.group,
            count: queue.count,
            redriving: queue.redriving,
            per_second: queue.per_second,
        });
        let queues = pager.cut(queues.collect(), |queue| queue.group.clone());
        pager.reply(&DeadLetterQueues { queues })
    })
}

pub(super) fn read(request: &mut Request<'_>) -> Result<()> {
    let read = ReadDeadLetters {
        group: request.text("group")?,
        skip: request.optional("skip")?.unwrap_or(0),
        limit: request.required("maxNum")?,
    };
    request.call(read, |messages| Command::success().body(messages))
}

pub(super) fn start_redrive(request: &mut Request<'_>) -> Result<()> {
    let start = StartRedrive {
        group: request.text("group")?,
        limit: request.optional("maxNum")?,
        per_second: request.optional("perSecond")?,
    };
    request.call(start, counted)
}

pub(super) fn stop_redrive(request: &mut Request<'_>) -> Result<()> {
    request.call(StopRedrive { group: request.text("group")? }, counted)
}

pub(super) fn purge(request: &mut Request<'_>) -> Result<()> {
    request.call(PurgeDeadLetters { group: request.text("group")?, before_ms: request.optional("timestamp")? }, counted)
}
