//! Tag, SQL92 and function filters as a pull applies them.

use base64::Engine;
use ogive_broker::{Filter, Outcome, Pull};
use ogive_model::message::property::TAG;
use ogive_model::message::{Message, system_flag};
use ogive_model::{ErrorKind, GroupSettings, Offset, Result};
use ogive_node::Dialect;

use crate::rig::{GROUP, Rig, TOPIC, collision, ends_after, found, held, kind, message, pull, to_queue};

const EXAMPLE: &str = include_str!("../../../../examples/function-filter/filter.wat");

fn filtered(rig: &Rig, dialect: Dialect, expression: &str, pull: Pull<'static>) -> Pull<'static> {
    Pull { filter: Filter::Given(rig.node().selector(dialect, expression).unwrap()), ..pull }
}

async fn bodies(rig: &Rig, pull: Pull<'_>) -> Vec<String> {
    rig.drain(pull).await.into_iter().map(|message| message.body).collect()
}

async fn attach(rig: &Rig, text: &str) -> Result<()> {
    let module = base64::engine::general_purpose::STANDARD.encode(wat::parse_str(text).unwrap());
    let attributes = [(format!("+filter.wasm.{TOPIC}"), module)].into();
    rig.groups().put(GroupSettings { attributes, ..GroupSettings::new(GROUP) }).await
}

#[tokio::test]
async fn equal_hashes_do_not_fool_a_tag_filter() {
    let rig = Rig::new().await;
    let (a, b) = collision(|tag| ogive_filter::tag_hash(Some(tag)));
    for tag in [&a, &b, &a] {
        rig.send(tag, &[(TAG, tag)]).await;
    }
    assert_eq!(bodies(&rig, filtered(&rig, Dialect::Tags, &b, pull(0, 0))).await, [b]);
}

#[tokio::test]
async fn a_selective_filter_finds_each_match_behind_long_runs_of_others() {
    let rig = Rig::new().await;
    for (skipped, body) in [(5000, "first"), (0, "second"), (2047, "third"), (31, "fourth")] {
        rig.send_many(0, skipped, &[(TAG, "noise"), ("level", "1")]).await;
        rig.send(body, &[(TAG, "rare"), ("level", "9")]).await;
    }
    for (dialect, expression) in [(Dialect::Tags, "rare || absent"), (Dialect::Sql, "level > 5")] {
        for (max_messages, max_bytes) in [(32, usize::MAX), (1, usize::MAX), (32, 1)] {
            let pull = filtered(&rig, dialect, expression, Pull { max_messages, max_bytes, ..pull(0, 0) });
            assert_eq!(bodies(&rig, pull).await, ["first", "second", "third", "fourth"]);
        }
    }
}

#[tokio::test]
async fn a_costly_condition_shortens_a_scan_and_loses_no_message() {
    let rig = Rig::with(|settings| settings.max_pull_messages = 40).await;
    rig.send_many(0, 40, &[("a", "true")]).await;
    let Outcome::Found(first) = rig.pull(pull(0, 0)).await.outcome else { panic!("nothing was found") };
    let operand_work = Message::decode(&mut &first[..]).unwrap().properties.len() + 64;
    // A worker takes 1 MiB of work, in pieces of up to 32 KiB. A reader takes more.
    let most_on_a_worker = (32 << 10) / operand_work;
    for (operands, count) in [(1, 40), (most_on_a_worker, 33), (most_on_a_worker + 1, 40)] {
        let condition = vec!["a"; operands].join(" OR ");
        let pull = filtered(&rig, Dialect::Sql, &condition, Pull { max_messages: 40, ..pull(0, 0) });
        assert_eq!((found(&rig.pull(pull.clone()).await).len(), bodies(&rig, pull).await.len()), (count, 40));
    }
    rig.send_many(1, 10, &[("a", "true"), ("padding", &"x".repeat(900))]).await;
    let pull = filtered(&rig, Dialect::Sql, &["a"; 10_000].join(" OR "), pull(1, 0));
    assert_eq!((found(&rig.pull(pull.clone()).await).len(), bodies(&rig, pull).await.len()), (4, 10));
}

#[tokio::test]
async fn a_held_pull_waits_on_through_messages_that_it_skips() {
    let rig = Rig::new().await;
    rig.send_many(0, 3, &[]).await;
    let skipped = rig.pull(filtered(&rig, Dialect::Tags, "rare", pull(0, 0))).await;
    assert_eq!((skipped.outcome, skipped.next), (Outcome::Skipped, Offset(3)));
    let waiting = rig.pull(filtered(&rig, Dialect::Tags, "rare", held(0, 0)));
    assert_eq!(found(&ends_after(waiting, rig.send("rare", &[(TAG, "rare")])).await), ["rare"]);
}

#[tokio::test]
async fn a_subscription_that_does_not_parse_refuses_its_pulls() {
    let rig = Rig::new().await;
    let mut consumer = rig.consumer("*");
    consumer.subscriptions.insert(TOPIC.into(), rig.node().subscription(Dialect::Sql, "level > 5 5", 1));
    let member = rig.join("a", Some(consumer)).await;
    assert_eq!(
        kind(rig.pull_as(&member, Pull { filter: Filter::Subscribed(1), ..pull(0, 0) }).await),
        ErrorKind::BadFilter
    );
}

#[tokio::test]
async fn a_function_filters_for_its_own_group_also_after_a_restart() {
    let mut rig = Rig::new().await;
    attach(&rig, EXAMPLE).await.unwrap();
    for (body, tag) in [("plain", "info"), ("very urgent", "info"), ("tagged", "alert")] {
        rig.send(body, &[(TAG, tag)]).await;
    }
    assert_eq!(bodies(&rig, filtered(&rig, Dialect::Tags, "info", pull(0, 0))).await, ["very urgent"]);
    rig.roll().await;
    rig.restart();
    assert_eq!(bodies(&rig, pull(0, 0)).await, ["very urgent", "tagged"]);
    assert_eq!(rig.bodies().await.len(), 3);
}

#[tokio::test]
async fn a_function_that_traps_or_never_ends_loses_no_message() {
    let skips = "(then (return (i32.const 0)))";
    assert!(EXAMPLE.contains(skips));
    for failure in ["(then (unreachable))", "(then (loop $forever (br $forever)))"] {
        let rig = Rig::new().await;
        attach(&rig, &EXAMPLE.replace(skips, failure)).await.unwrap();
        rig.send("plain", &[]).await;
        rig.send("urgent", &[]).await;
        assert_eq!(bodies(&rig, pull(0, 0)).await, ["plain", "urgent"]);
    }
}

#[tokio::test]
async fn a_body_that_does_not_inflate_is_delivered_unjudged() {
    let rig = Rig::new().await;
    attach(&rig, EXAMPLE).await.unwrap();
    let broken = Message { system_flag: system_flag::COMPRESSED, ..message(TOPIC, b"not zlib", "") };
    rig.send_message(&broken, to_queue(0)).await.unwrap();
    assert_eq!(bodies(&rig, pull(0, 0)).await, ["not zlib"]);
}

#[tokio::test]
async fn a_module_that_is_no_filter_is_refused() {
    assert_eq!(kind(attach(&Rig::new().await, "(module)").await), ErrorKind::Invalid);
}
