//! Changing several shards. Success means that each of them has made the change.

use axum::http::StatusCode;
use ogive_model::{ErrorKind, ensure};
use serde_json::Value;

use super::answer::{Answers, reason_of};
use super::asking::Asking;
use super::merge::{self, Merge};
use super::reads::only_shard;
use crate::api::Reply;

/// The shards to change. While one is known to be down, none is changed.
fn reachable(asking: &Asking<'_>, concerned: &[String]) -> ogive_model::Result<Vec<String>> {
    let targets = asking.targets(concerned);
    for shard in &targets {
        ensure!(!asking.cluster.gateway(shard).is_down(), Unavailable, "{shard} has no leader, so nothing was changed");
    }
    Ok(targets)
}

/// Refuses unless all shards that have the request's subject have made the change.
pub(super) fn conclude(
    asking: &Asking<'_>,
    answers: Answers,
    concerned: &[String],
    merge: Merge,
) -> Result<Reply, Reply> {
    // A shard that may have made the change comes first, so that no status says that nothing has happened.
    let is_unsure = answers.failed.iter().any(|(_, refusal)| refusal.status == StatusCode::INTERNAL_SERVER_ERROR);
    let answers = if is_unsure { answers } else { answers.any()? };
    if answers.failed.is_empty() {
        return Ok(answers.coverage(concerned).around(merge(&asking.request, answers.parts)));
    }
    let done: Vec<_> = answers.parts.iter().map(|part| part.shard.as_str()).collect();
    let done = if done.is_empty() { "no shard".into() } else { done.join(", ") };
    let failed = answers.failed.iter().map(|(shard, refusal)| format!("{shard} ({})", reason_of(refusal)));
    let failed = Vec::from_iter(failed).join(", ");
    Err(ErrorKind::Failed.because(format!("done on {done}, but not confirmed by {failed}")).into())
}

pub(super) async fn on_all(asking: &Asking<'_>, merge: Merge) -> Result<Reply, Reply> {
    let concerned = asking.concerned()?;
    let answers = asking.ask_all(reachable(asking, &concerned)?, &asking.request).await;
    conclude(asking, answers, &concerned, merge)
}

pub(super) async fn where_found(asking: &Asking<'_>) -> Result<Reply, Reply> {
    let concerned = asking.concerned()?;
    let mut answers = asking.ask_all(reachable(asking, &concerned)?, &asking.request).await;
    let not_found = answers.failed.extract_if(.., |(_, refusal)| refusal.status == StatusCode::CONFLICT);
    answers.absent.splice(..0, not_found);
    conclude(asking, answers, &concerned, merge::first)
}

pub(super) async fn reset(asking: &Asking<'_>) -> Result<Reply, Reply> {
    if asking.parameter("queue").is_some() {
        only_shard(asking)?;
    }
    on_all(asking, merge::offsets).await
}

/// The shards are asked in turn, each for what the earlier ones have left of the limit.
pub(super) async fn redrive(asking: &Asking<'_>) -> Result<Reply, Reply> {
    let concerned = asking.concerned()?;
    let shards = reachable(asking, &concerned)?;
    let mut request = asking.request.clone();
    if let Some(per_second) = asking.number::<u32>("perSecond") {
        request.set("perSecond", (per_second as usize).div_ceil(shards.len()));
    }
    let Some(limit) = asking.number::<u64>("limit") else {
        return conclude(asking, asking.ask_all(shards, &request).await, &concerned, merge::counted);
    };

    let mut answers = Answers::default();
    for shard in &shards {
        let begun: u64 =
            answers.parts.iter().filter_map(|part| part.output.get("messages").and_then(Value::as_u64)).sum();
        let is_used_up = begun >= limit && !answers.parts.is_empty();
        if is_used_up || !answers.failed.is_empty() {
            break;
        }
        request.set("limit", limit.saturating_sub(begun));
        answers.add(shard, asking.ask(shard, request.clone()).await);
    }
    conclude(asking, answers, &concerned, merge::counted)
}
