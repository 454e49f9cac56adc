//! Topics, messages and progress.

use std::fs;

use ogive_model::Offset;
use ogive_model::message::Message;

use crate::apache::{Apache, LOG_FILE_BYTES, START_MS, assert_names, contents, numbered};

#[test]
fn messages_keep_their_offsets_times_and_properties_and_the_store_is_unchanged() {
    for dledger in [false, true] {
        let mut apache = Apache::with_topics(&["orders", "%DLQ%billing"]);
        apache.dledger = dledger;
        for body in numbered(0..130) {
            apache.send("orders", 0, &body);
            apache.send("orders", 3, &body);
        }
        apache.send("%DLQ%billing", 0, "dead");
        apache
            .write("config/subscriptionGroup.json", r#"{"subscriptionGroupTable":{"billing":{},"TOOLS_CONSUMER":{}}}"#);
        apache.write("config/consumerOffset.json", r#"{"offsetTable":{"orders@billing":{0:100,1:-1,3:999}}}"#);
        apache.import.store_host = Some("10.0.0.9:7".parse().unwrap());
        let before = contents(&apache.path(""));
        let mut last = None;

        let report = apache.import.run(|progress| last = Some((progress.done, progress.total))).unwrap();
        assert_eq!((report.topics, report.groups, report.messages, report.dead_letters), (2, 1, 261, 1));
        assert_eq!((last, report.oldest_ms, report.omissions), (Some((261, 261)), Some(START_MS + 1), vec![]));
        assert_eq!(contents(&apache.path("")), before);
        let imported = apache.imported();
        assert_eq!([0, 3].map(|queue| imported.bodies("orders", queue)), [numbered(0..130), numbered(0..130)]);
        assert_eq!([0, 1, 3].map(|queue| imported.offset("billing", "orders", queue)), [Some(100), None, Some(130)]);
        imported.read("orders", 3, 5, |record| {
            let message = Message::decode(&mut record.payload()).unwrap();
            assert_eq!((message.stamp.offset, message.stamp.position), (Offset(5), record.position()));
            assert_eq!((message.stamp.stored_ms, message.born_ms, message.flag), (START_MS + 12, START_MS, 7));
            assert_eq!((message.property("UNIQ_KEY"), message.property("KEYS")), (Some("m5"), Some("a b")));
            assert_eq!(message.store_host.to_string(), "10.0.0.9:7");
        });
    }
}

#[test]
fn queue_goes_on_from_where_expiry_left_it() {
    let mut apache = Apache::with_topics(&["orders"]);
    apache.send_numbered("orders", 1, 3);
    let positions = apache.send_numbered("orders", 0, 90);
    let expired = positions.iter().filter(|position| **position < LOG_FILE_BYTES).count() as u64;
    fs::remove_file(apache.path(&format!("commitlog/{:020}", 0))).unwrap();

    assert_eq!(apache.run().messages, 90 - expired);
    // Without its indexes too.
    fs::remove_dir_all(apache.import.to.folder.join("index")).unwrap();
    let imported = apache.imported();
    assert_eq!((imported.bounds("orders", 0), imported.bounds("orders", 1)), (expired..90, 3..3));
    assert_eq!(imported.bodies("orders", 0), numbered(expired..90));
}

#[test]
fn deleted_topic_does_not_come_back_even_after_a_crash() {
    let mut apache = Apache::with_topics(&["orders"]);
    apache.send_numbered("orders", 0, 5);
    fs::remove_dir_all(apache.path("consumequeue/orders")).unwrap();
    apache.ends.clear();
    apache.send("orders", 0, "new");
    apache.listing = false;
    apache.send("deleted", 0, "gone");
    apache.write("abort", "");

    assert_eq!(apache.run().messages, 1);
    assert_eq!(apache.imported().bodies("orders", 0), ["new"]);
}

#[test]
fn log_may_lie_elsewhere_in_several_folders() {
    let mut apache = Apache::with_topics(&["orders"]);
    apache.send_numbered("orders", 0, 60);
    fs::rename(apache.path("commitlog"), apache.path("../one")).unwrap();
    assert_names(&[apache.refusal()], &["--commitlog"]);

    fs::create_dir(apache.path("../two")).unwrap();
    let second = |folder| apache.path(&format!("../{folder}/{LOG_FILE_BYTES:020}"));
    fs::rename(second("one"), second("two")).unwrap();
    apache.import.log_folders = vec![apache.path("../one"), apache.path("../two")];
    apache.run();
    assert_eq!(apache.imported().bodies("orders", 0), numbered(0..60));
}

#[test]
fn what_cannot_be_carried_is_named() {
    let long = "t".repeat(128);
    let mut apache = Apache::with_topics(&["orders", &long, "%RETRY%billing_orders"]);
    apache.topics.get_mut("orders").unwrap().attributes.insert("cleanup.policy".into(), "COMPACTION".into());
    apache.save_topics();
    apache.send("%LMQ%light", 0, "light");
    apache.send("%RETRY%billing_orders", 0, "again");
    apache.write("config/consumerOffset.json.bak", r#"{"offsetTable":{"%RETRY%billing_orders@billing":{0:0}}}"#);
    apache.write("config/consumerOffset.json", r#"{"offsetT"#);
    apache.write("config/subscriptionGroup.json", r#"{"forbiddenTable":{"billing":{"orders":4}}}"#);
    apache.write("config/topicQueueMapping.json", r#"{"topicQueueMappingTable":{"fixed":{}}}"#);
    apache.write("config/users/CURRENT", "");
    apache.write("batchconsumequeue/batched/0/0", "");

    let named = [
        "cleanup.policy=COMPACTION",
        "not 128",
        "1 messages of %LMQ%light",
        "consumerOffset.json.bak was read",
        "1 messages in %RETRY%billing_orders",
        "billing is forbidden to read orders",
        "static topic fixed",
        "users",
        "batch queues of topic batched",
    ];
    let omissions = apache.run().omissions;
    assert_names(&omissions, &named);
    assert_eq!(omissions.len(), named.len());
}
