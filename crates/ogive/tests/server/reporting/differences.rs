//! Each broker group keeps its own topics, groups and users. The doctor compares them, and a new group gets copies.

use ogive_protocol::code::request;

use super::*;
use crate::compatibility::requests::static_topics::{mapping_on, put, put_static};

#[tokio::test]
async fn the_doctor_finds_what_differs_between_groups() {
    let cluster = Cluster::new();
    let _brokers = [cluster.broker("east").await, cluster.broker("west").await];
    cluster.ok("topic create audit --keep 365d");
    cluster.ok("group update billing --create");
    cluster.ok("user add shop --send audit");
    cluster.ok("group update only-here --create --broker east");
    assert_eq!(cluster.doctor("").1, [""; 0]);

    for (change, finding, mend) in [
        (
            "topic update audit --keep 1d --broker west",
            "different-topic: Topic audit differs between brokers: retention.age is 1d on west and 365d on east.",
            "topic update audit --keep 365d",
        ),
        (
            "topic update audit --queues 9 --broker west",
            "uneven-topic: Topic audit is spread unevenly: queues is 8 on east and 9 on west",
            "topic update audit --queues 9",
        ),
        ("topic create new --broker west", "absent-topic: Topic new is not on east.", "topic create new --if-absent"),
        (
            "group pause only-here --broker east",
            "different-group: Group only-here differs between brokers: paused is not set on west and true on east.",
            "group pause only-here",
        ),
        ("user disable shop --broker east", "status is disabled on east and enabled on west", "user enable shop"),
        (
            "user allow shop --view --broker east",
            "the grant for * is Allow Get, Allow List on east",
            "user revoke shop *",
        ),
        (
            "user password shop --broker east",
            "User shop differs between brokers: the password is",
            "user password shop",
        ),
        ("user add late --broker east", "different-user: User late differs", "user delete late --yes"),
    ] {
        cluster.ok(change);
        let (code, findings) = cluster.doctor("");
        assert_eq!(findings.len(), 1, "{change}: {findings:?}");
        assert_contains(&findings[0], finding);
        assert_eq!(code, i32::from(findings[0].starts_with("different")), "{change}");
        cluster.ok(mend);
    }
    assert_eq!(cluster.doctor("").1, [""; 0]);
}

#[tokio::test]
async fn a_static_topic_is_not_copied_and_a_plain_copy_of_it_takes_no_sends() {
    let cluster = Cluster::new();
    let [east, west] = [cluster.broker("east").await, cluster.broker("west").await];
    let north = cluster.broker("north").await;
    east.broker().await.ok(put_static(&mapping_on("east", 3, &[0, 2]))).await;
    west.broker().await.ok(put_static(&mapping_on("west", 3, &[1]))).await;
    assert_eq!(cluster.doctor("").1, [""; 0]);
    for flags in ["--if-absent", "--broker north"] {
        assert_contains(&cluster.run(&format!("topic create words {flags}")).notes, "topic words is static");
    }

    // As `mqadmin updateTopic` does.
    north.broker().await.ok(put(request::PUT_TOPIC, "words", 4)).await;
    cluster.await_route("words", &[("east", 6), ("north", 4), ("west", 6)]).await;
    let (code, findings) = cluster.doctor("");
    assert_eq!((code, findings.len()), (1, 1), "{findings:?}");
    assert_contains(&findings[0], "different-topic: Topic words is static, but plain on north.");
    cluster.ok("topic delete words --broker north --yes");
    cluster.await_route("words", &[("east", 6), ("west", 6)]).await;
    assert_eq!(cluster.doctor("").1, [""; 0]);
}

#[tokio::test]
async fn a_new_group_gets_the_settings_that_the_others_have() {
    let cluster = Cluster::new();
    let _west = cluster.broker("west").await;
    cluster.ok("topic create audit --queues 3 --keep 365d");
    cluster.ok("topic create ledger --keep forever");
    cluster.ok("group update billing --create --max-retries 3 --rate 7");
    let _east = cluster.broker("east").await;

    cluster.ok("topic create audit --if-absent --keep 1d");
    cluster.ok("topic create ledger --if-absent --broker east");
    cluster.ok("group pause billing");
    let brokers = cluster.shell.json("topic show audit")["brokers"].clone();
    assert_eq!(brokers[0]["broker"], "east");
    assert_eq!(brokers[0]["attributes"]["retention.age"], "365d");
    assert_eq!(cluster.doctor("").1, [""; 0]);

    cluster.ok("topic update audit --keep 1d --broker east");
    let _north = cluster.broker("north").await;
    assert_contains(&cluster.run("topic create audit --if-absent").notes, "differs in retention.age");
}
