//! Reading from one shard or from all. What a read leaves out, its answer names.

use axum::http::StatusCode;
use ogive_model::ErrorKind;
use ogive_model::cluster::CATALOG;
use serde_json::Value;

use super::BROKER;
use super::answer::{Answers, Coverage, Part, output_of};
use super::asking::Asking;
use super::merge::{self, Merge};
use crate::api::{ApiRequest, Reply};

/// The parameters of a search that mean something in one shard only.
const PLACES: [&str; 4] = ["queue", "offset", "after", "before"];

/// The answer of the first of `shards` that has one.
async fn first_answer(asking: &Asking<'_>, mut shards: Vec<String>) -> Result<Answers, Reply> {
    asking.led_first(&mut shards);
    let mut answers = Answers::default();
    for shard in shards {
        let reply = asking.ask(&shard, asking.request.clone()).await;
        let is_final = reply.status != StatusCode::NOT_FOUND;
        answers.add(&shard, reply);
        if is_final {
            break;
        }
    }
    answers.any()
}

fn merged(asking: &Asking<'_>, answers: Answers, concerned: &[String], merge: Merge) -> Reply {
    answers.coverage(concerned).around(merge(&asking.request, answers.parts))
}

pub(super) async fn of_one(asking: &Asking<'_>) -> Result<Reply, Reply> {
    let concerned = asking.concerned()?;
    let answers = first_answer(asking, asking.targets(&concerned)).await?;
    Ok(merged(asking, answers, &concerned, merge::first))
}

pub(super) async fn of_all(asking: &Asking<'_>, merge: Merge) -> Result<Reply, Reply> {
    let concerned = asking.concerned()?;
    let answers = asking.ask_all(asking.targets(&concerned), &asking.request).await.any()?;
    Ok(merged(asking, answers, &concerned, merge))
}

pub(super) async fn search(asking: &Asking<'_>) -> Result<Reply, Reply> {
    let names_a_place = PLACES.iter().any(|name| asking.parameter(name).is_some());
    if asking.parameter("key").is_some() && !names_a_place {
        return of_all(asking, merge::messages).await;
    }
    let concerned = asking.concerned()?;
    let answers = first_answer(asking, asking.targets(&concerned)).await?;
    Ok(merged(asking, answers, &concerned, merge::messages))
}

/// The order of a list follows from sums over the shards, so each gives its whole list, and the page is cut here.
pub(super) async fn list(asking: &Asking<'_>, merge: Merge) -> Result<Reply, Reply> {
    if asking.named.is_some() {
        return of_one(asking).await;
    }
    let concerned = asking.concerned()?;
    let whole = ApiRequest { wants_whole_list: true, ..asking.request.clone() };
    let (answers, names) = tokio::join!(asking.ask_all(concerned.clone(), &whole), asking.ask_catalog(whole.clone()));
    let mut names = Part { shard: CATALOG.into(), output: output_of(names)? };

    let mut coverage = answers.coverage(&concerned);
    let mut parts = answers.parts;
    coverage.is_partial = parts.iter().chain([&names]).any(is_cut_short);
    // Each shard has a system topic of its own name, which only that shard knows to be one.
    let mut items = names.take_items("items");
    items.retain(|item| !concerned.iter().any(|shard| shard == merge::text(item, "name")));
    names.output.insert("items".into(), items.into());
    parts.push(names);
    let request = asking.request.clone();
    Ok(asking.api.service.inspect(move |_| Ok(coverage.around(merge(&request, parts)))).await?)
}

fn is_cut_short(list: &Part) -> bool {
    let given = list.output.get("items").and_then(Value::as_array).map_or(0, Vec::len);
    list.output.get("total").and_then(Value::as_u64) > Some(given as u64)
}

/// For a request whose position or queue is one shard's.
pub(super) fn only_shard(asking: &Asking<'_>) -> Result<String, Reply> {
    match asking.targets(&asking.concerned()?).as_slice() {
        [shard] => Ok(shard.clone()),
        shards => {
            let shards = shards.join(", ");
            let text = format!("each shard has its own positions and queues: give {BROKER}, which is one of {shards}");
            Err(ErrorKind::Invalid.because(text).into())
        }
    }
}

pub(super) async fn at_position(asking: &Asking<'_>) -> Result<Reply, Reply> {
    let shard = only_shard(asking)?;
    let mut output = output_of(asking.ask(&shard, asking.request.clone()).await)?;
    if let Some(Value::Object(message)) = output.get_mut("message") {
        message.insert(BROKER.into(), shard.as_str().into());
    }
    Ok(Coverage { brokers: vec![shard], ..Coverage::default() }.around(output))
}
