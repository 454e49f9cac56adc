//! What a shard has answered, and what the client is told of the shards behind its answer.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use ogive_model::ErrorKind;
use serde_json::{Map, Value, json};

use super::BROKER;
use crate::api::Reply;
use crate::api::schema::outputs;

/// A route's output, or one item of it.
pub type Object = Map<String, Value>;

outputs! {
    /// The shards behind an answer of a joined cluster.
    #[derive(Default)]
    pub struct Coverage {
        /// The answer leaves out something that the request concerns.
        pub is_partial: bool,
        /// The shards that it covers.
        pub brokers: Vec<String>,
        /// Those that were not asked. The parameter `broker` names one.
        pub others: Vec<String>,
        /// Those that were asked in vain, each with the reason.
        pub unreached: BTreeMap<String, String>,
    }
}

impl Coverage {
    /// The answer that has `output` and this.
    pub(super) fn around(mut self, mut output: Object) -> Reply {
        self.is_partial |= !self.others.is_empty() || !self.unreached.is_empty();
        output.insert("coverage".into(), json!(self));
        Reply::ok(&output)
    }
}

/// The output of a route on one shard.
pub struct Part {
    pub shard: String,
    pub output: Object,
}

impl Part {
    /// Takes the list of this name out of the output.
    pub fn take_items(&mut self, list: &str) -> Vec<Object> {
        let Some(Value::Array(items)) = self.output.remove(list) else { return Vec::new() };
        items.into_iter().filter_map(|item| if let Value::Object(item) = item { Some(item) } else { None }).collect()
    }

    /// The same, and each item names the shard.
    pub fn take_labelled(&mut self, list: &str) -> Vec<Object> {
        let mut items = self.take_items(list);
        for item in &mut items {
            item.insert(BROKER.into(), self.shard.as_str().into());
        }
        items
    }
}

/// The output in a reply, or else the refusal.
pub(super) fn output_of(reply: Reply) -> Result<Object, Reply> {
    if !reply.status.is_success() {
        return Err(reply);
    }
    let unreadable = |error| ErrorKind::Failed.because(format!("a shard's answer cannot be read: {error}")).into();
    serde_json::from_slice(reply.json()).map_err(unreadable)
}

/// The sentence in a refusal.
pub(super) fn reason_of(refusal: &Reply) -> String {
    let body: Value = serde_json::from_slice(refusal.json()).unwrap_or_default();
    body.get("message").and_then(Value::as_str).map_or_else(|| refusal.status.to_string(), Into::into)
}

/// The answers of several shards to one request.
#[derive(Default)]
pub(super) struct Answers {
    pub parts: Vec<Part>,
    /// The refusals of those that do not have what the request is about.
    pub absent: Vec<(String, Reply)>,
    pub failed: Vec<(String, Reply)>,
}

impl Answers {
    pub fn add(&mut self, shard: &str, reply: Reply) {
        match output_of(reply) {
            Ok(output) => self.parts.push(Part { shard: shard.into(), output }),
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => self.absent.push((shard.into(), refusal)),
            Err(refusal) => self.failed.push((shard.into(), refusal)),
        }
    }

    /// Passes if any shard has an output. Otherwise a shard that has failed may have had one, so its refusal comes first.
    pub fn any(mut self) -> Result<Self, Reply> {
        if !self.parts.is_empty() {
            return Ok(self);
        }
        self.failed.sort_by_key(|(_, refusal)| refusal.status);
        let first = self.failed.into_iter().chain(self.absent).next();
        Err(first.map_or_else(|| ErrorKind::Unavailable.because("no shard was asked").into(), |(_, refusal)| refusal))
    }

    /// What they cover of the shards that are `concerned`.
    pub fn coverage(&self, concerned: &[String]) -> Coverage {
        let brokers: Vec<_> = self.parts.iter().map(|part| part.shard.clone()).collect();
        let unreached: BTreeMap<_, _> =
            self.failed.iter().map(|(shard, refusal)| (shard.clone(), reason_of(refusal))).collect();
        let was_asked = |shard: &String| {
            brokers.contains(shard) || unreached.contains_key(shard) || self.absent.iter().any(|(own, _)| own == shard)
        };
        let others = concerned.iter().filter(|shard| !was_asked(shard)).cloned().collect();
        Coverage { is_partial: false, brokers, others, unreached }
    }
}
