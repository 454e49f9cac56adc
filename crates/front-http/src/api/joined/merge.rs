//! Making one output of those that several shards have given for a route.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ogive_model::cluster::CATALOG;
use serde_json::Value;

use super::answer::{Object, Part};
use crate::api::ApiRequest;
use crate::api::lists::DEFAULT_LIMIT;

/// A shard has accepted the request, so its parameters are sound.
pub type Merge = fn(&ApiRequest, Vec<Part>) -> Object;

/// What becomes of a field that several shards give for one item.
#[derive(Clone, Copy)]
enum Fold {
    Sum,
    Highest,
    Any,
}

impl Fold {
    fn of(self, one: &Value, other: &Value) -> Value {
        match self {
            Self::Sum => match (one.as_u64(), other.as_u64()) {
                (Some(one), Some(other)) => one.saturating_add(other).into(),
                _ => (one.as_f64().unwrap_or(0.0) + other.as_f64().unwrap_or(0.0)).into(),
            },
            Self::Highest if other.as_f64() > one.as_f64() => other.clone(),
            Self::Highest => one.clone(),
            Self::Any => (one.as_bool() == Some(true) || other.as_bool() == Some(true)).into(),
        }
    }
}

type Folds = &'static [(&'static str, Fold)];

/// Any other field keeps the value that it has.
fn fold(into: &mut Object, other: &Object, folds: Folds) {
    for (field, fold) in folds {
        if let (Some(own), Some(other)) = (into.get_mut(*field), other.get(*field)) {
            *own = fold.of(own, other);
        }
    }
}

fn fold_outputs(parts: Vec<Part>, folds: Folds) -> Object {
    let mut outputs = parts.into_iter().map(|part| part.output);
    let mut whole = outputs.next().unwrap_or_default();
    for output in outputs {
        fold(&mut whole, &output, folds);
    }
    whole
}

/// One item for each value of `key`, in that order.
fn fold_items(parts: Vec<Part>, key: &str, folds: Folds) -> Vec<Object> {
    let mut by_key = BTreeMap::new();
    for item in parts.into_iter().flat_map(|mut part| part.take_items("items")) {
        match by_key.entry(text(&item, key).to_owned()) {
            Entry::Vacant(free) => _ = free.insert(item),
            Entry::Occupied(mut known) => fold(known.get_mut(), &item, folds),
        }
    }
    by_key.into_values().collect()
}

pub(super) fn text<'a>(item: &'a Object, field: &str) -> &'a str {
    item.get(field).and_then(Value::as_str).unwrap_or_default()
}

fn compare(one: &Object, other: &Object, field: &str) -> Ordering {
    let number = |item: &Object| item.get(field).and_then(Value::as_f64).unwrap_or(0.0);
    number(one).total_cmp(&number(other))
}

fn count(request: &ApiRequest, parameter: &str) -> Option<usize> {
    request.parameters.get(parameter)?.parse().ok()
}

fn limit(request: &ApiRequest) -> usize {
    count(request, "limit").unwrap_or(DEFAULT_LIMIT)
}

fn listed(total: usize, items: Vec<Object>) -> Object {
    Object::from_iter([("total".into(), total.into()), ("items".into(), items.into())])
}

/// The page that the request asks for, of items that are sorted by name.
fn page(request: &ApiRequest, mut items: Vec<Object>) -> Object {
    if let Some(field) = request.parameters.get("sort").filter(|field| *field != "name") {
        items.sort_by(|one, other| compare(other, one, field));
    }
    let total = items.len();
    listed(total, items.into_iter().skip(count(request, "skip").unwrap_or(0)).take(limit(request)).collect())
}

/// The first items of all lists together, by the time in `field`.
fn earliest(request: &ApiRequest, mut parts: Vec<Part>, field: &str) -> Object {
    let mut items: Vec<_> = parts.iter_mut().flat_map(|part| part.take_labelled("items")).collect();
    items.sort_by(|one, other| compare(one, other, field));
    items.truncate(limit(request));
    let mut output = fold_outputs(parts, &[("total", Fold::Sum), ("isCutShort", Fold::Any)]);
    output.insert("items".into(), items.into());
    output
}

pub fn first(_: &ApiRequest, parts: Vec<Part>) -> Object {
    fold_outputs(parts, &[])
}

pub fn counted(_: &ApiRequest, parts: Vec<Part>) -> Object {
    fold_outputs(parts, &[("messages", Fold::Sum)])
}

pub fn topics(request: &ApiRequest, parts: Vec<Part>) -> Object {
    let mut shards = BTreeMap::<String, Vec<String>>::new();
    for part in parts.iter().filter(|part| part.shard != CATALOG) {
        let items = part.output.get("items").and_then(Value::as_array).into_iter().flatten();
        for name in items.filter_map(|item| item.get("name")?.as_str()) {
            shards.entry(name.into()).or_default().push(part.shard.clone());
        }
    }
    let folds = &[("messages", Fold::Sum), ("rate", Fold::Sum), ("groups", Fold::Highest), ("lag", Fold::Sum)];
    let mut items = fold_items(parts, "name", folds);
    for item in &mut items {
        let own = shards.remove(text(item, "name")).unwrap_or_default();
        item.insert("brokers".into(), own.into());
    }
    page(request, items)
}

pub fn groups(request: &ApiRequest, parts: Vec<Part>) -> Object {
    let folds = &[
        ("paused", Fold::Any),
        ("members", Fold::Highest),
        ("topics", Fold::Highest),
        ("rate", Fold::Sum),
        ("lag", Fold::Sum),
        ("lagMs", Fold::Highest),
        ("deadLetters", Fold::Sum),
    ];
    page(request, fold_items(parts, "name", folds))
}

pub fn dead_letters(_: &ApiRequest, parts: Vec<Part>) -> Object {
    let folds = &[("messages", Fold::Sum), ("redriving", Fold::Sum), ("newestMs", Fold::Highest)];
    let items = fold_items(parts, "group", folds);
    listed(items.len(), items)
}

pub fn timers(request: &ApiRequest, parts: Vec<Part>) -> Object {
    earliest(request, parts, "dueMs")
}

pub fn transactions(request: &ApiRequest, parts: Vec<Part>) -> Object {
    earliest(request, parts, "storedMs")
}

/// One shard's messages keep their order. Those of several go by their store times.
pub fn messages(request: &ApiRequest, mut parts: Vec<Part>) -> Object {
    let mut messages: Vec<_> = parts.iter_mut().flat_map(|part| part.take_labelled("messages")).collect();
    if parts.len() > 1 {
        let is_forward = request.parameters.contains_key("sinceMs");
        messages.sort_by(|one, other| {
            let order = compare(one, other, "storedMs");
            if is_forward { order } else { order.reverse() }
        });
    }
    messages.truncate(limit(request));
    Object::from_iter([("messages".into(), messages.into())])
}

/// Each shard numbers its queues from 0, so `offsets` is empty unless there is just one.
pub fn offsets(_: &ApiRequest, parts: Vec<Part>) -> Object {
    let mut by_shard = Object::new();
    for mut part in parts {
        by_shard.insert(part.shard, part.output.remove("offsets").unwrap_or_default());
    }
    let only = by_shard.values().next().filter(|_| by_shard.len() == 1).cloned();
    let offsets = only.unwrap_or_else(|| Object::new().into());
    Object::from_iter([("offsets".into(), offsets), ("offsetsByBroker".into(), by_shard.into())])
}
