//! Three groups read one topic from any replica: by tags, by an SQL92 condition, and through a function filter.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_model::message::property;
use ogive_model::{Offset, attribute};
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Reach, Reader, Received, requests};
use crate::cluster::World;
use crate::time::{one_in, pause, pick};

const BY_TAGS: Check =
    Check::of_guarantee("filters: tags select exactly their messages", "its tag equals one of the listed");
const BY_CONDITION: Check =
    Check::of_guarantee("filters: SQL92 selects exactly its messages", "the condition is true for its properties");
const BY_FUNCTION: Check =
    Check::of_guarantee("filters: a function skips only what it returns 0 for", "only if the module returns 0");

pub const WORKLOAD: Workload = Workload {
    name: "filters",
    checks: &[&BY_TAGS, &BY_CONDITION, &BY_FUNCTION],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

/// The first two have the same hash in Java.
const TAGS: [&str; 6] = ["Aa", "BB", "paid", "Paid", "shipped", "new"];
/// It skips tags of two letters, and traps on those of three.
const MODULE: &str = r#"(module
  (memory (export "memory") 1)
  (func (export "keep") (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32)
    (if (i32.eq (local.get 1) (i32.const 3)) (then (unreachable)))
    (i32.ne (local.get 1) (i32.const 2))))"#;

struct Filter {
    check: &'static Check,
    group: &'static str,
    kind: &'static str,
    expression: &'static str,
    selects: fn(&Received) -> bool,
}

const FILTERS: [Filter; 3] = [
    Filter {
        check: &BY_TAGS,
        group: "by-tags",
        kind: "TAG",
        expression: "Aa || paid",
        selects: |message| matches!(message.tag(), Some("Aa" | "paid")),
    },
    Filter {
        check: &BY_CONDITION,
        group: "by-condition",
        kind: "SQL92",
        expression: "total > 60 OR TAGS IN ('BB', 'new')",
        selects: |message| {
            let total = message.property("total").map(|total| total.parse::<u32>().unwrap());
            total > Some(60) || matches!(message.tag(), Some("BB" | "new"))
        },
    },
    Filter {
        check: &BY_FUNCTION,
        group: "by-function",
        kind: "TAG",
        expression: "*",
        selects: |message| !matches!(message.tag(), Some("Aa" | "BB")),
    },
];

async fn run(world: &'static World) {
    let client = with_new_topic(world, "filtered", 1, "").await;
    let module = STANDARD.encode(wat::parse_str(MODULE).unwrap());
    let attribute = format!("{}{}", attribute::FUNCTION_PREFIX, client.topic.name);
    client.insist(&requests::put_group(&requests::group_with("by-function", &attribute, &module))).await;

    let next = || {
        let mut draft = Draft::new(client.topic);
        if !one_in(7) {
            draft = draft.with(property::TAG, pick(&TAGS));
        }
        if !one_in(5) {
            draft = draft.with("total", fastrand::u32(..100));
        }
        draft
    };
    let read = |nth: usize| read(Client::new(world, client.topic), &FILTERS[nth]);
    join!(client.produce(200..1200, next), read(0), read(1), read(2));
}

async fn read(client: Client, filter: &Filter) {
    let mut reader = Reader::new(filter.group, client.topic.name, 0);
    let mut selected = BTreeSet::<Offset>::new();
    while client.world.is_troubled() {
        let pull = reader.request().field("expressionType", filter.kind).field("subscription", filter.expression);
        if let Some(pulled) = client.pull(Reach::AnyReplica, &pull).await {
            selected.extend(pulled.messages.iter().map(|message| message.place.offset));
            reader.next.offset = pulled.next;
        }
        pause(0..3000).await;
    }

    let check = filter.check;
    for message in client.read_topic(client.topic.name, 1).await {
        if message.place < reader.next {
            let was_given = selected.contains(&message.place.offset);
            check!(check, was_given == (filter.selects)(&message), "given: {was_given}, for {message:?}");
        }
    }
}
