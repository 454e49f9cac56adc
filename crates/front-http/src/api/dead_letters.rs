//! Counting, redriving and purging dead letters.

use ogive_model::name;
use ogive_service::operations::{CountDeadLetters, PurgeDeadLetters, StartRedrive, StopRedrive};

use super::call::{Call, Handled};
use super::lists::Listed;
use super::schema::{Counted, GroupName, NoParameters, inputs, outputs};

inputs! {
    pub struct Redrive {
        group: String,
        /// Only the oldest this many.
        limit: Option<u64>,
        /// As fast as they can be stored unless given.
        per_second: Option<u32>,
    }
}

outputs! {
    pub struct DeadLetters {
        group: String,
        /// Where they are.
        topic: String,
        messages: u64,
        /// How many of them a redrive has yet to give back.
        redriving: u64,
        newest_ms: Option<i64>,
    }
}

pub async fn list(call: Call<CountDeadLetters>, _: NoParameters) -> Handled<Listed<DeadLetters>> {
    let mut items = Vec::new();
    for (queue, newest_ms) in call.run(CountDeadLetters { with_times: true }).await? {
        items.push(DeadLetters {
            topic: name::dead_letter_topic(&queue.group),
            group: queue.group,
            messages: queue.count,
            redriving: queue.redriving,
            newest_ms,
        });
    }
    Ok(Listed { total: items.len(), items })
}

pub async fn start_redrive(call: Call<StartRedrive>, redrive: Redrive) -> Handled<Counted> {
    let Redrive { group, limit, per_second } = redrive;
    Ok(Counted { messages: call.run(StartRedrive { group, limit, per_second }).await? })
}

pub async fn stop_redrive(call: Call<StopRedrive>, GroupName { group }: GroupName) -> Handled<Counted> {
    Ok(Counted { messages: call.run(StopRedrive { group }).await? })
}

pub async fn purge(call: Call<PurgeDeadLetters>, GroupName { group }: GroupName) -> Handled<Counted> {
    Ok(Counted { messages: call.run(PurgeDeadLetters { group, before_ms: None }).await? })
}
