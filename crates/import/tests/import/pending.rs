//! Delays, timers, transactions and leases.

use crate::apache::{Apache, START_MS, assert_names};

const TO_ORDERS: [(&str, &str); 2] = [("REAL_TOPIC", "orders"), ("REAL_QID", "2")];

impl Apache {
    pub fn delay(&mut self, body: &str, after_ms: i64) {
        self.store("SCHEDULE_TOPIC_XXXX", 2, body, &TO_ORDERS, START_MS + after_ms);
    }

    fn timer(&mut self, body: &str, after_ms: i64, more: &[(&str, &str)]) {
        let filed = (START_MS + after_ms).to_string();
        self.store("rmq_sys_wheel_timer", 0, body, &[&TO_ORDERS, more, &[("TIMER_OUT_MS", &filed)]].concat(), 0);
    }

    pub fn half(&mut self, body: &str) {
        self.store("RMQ_SYS_TRANS_HALF_TOPIC", 0, body, &[TO_ORDERS[0], TO_ORDERS[1], ("PGROUP", "shop")], 0);
    }
}

#[test]
fn delay_is_pending_unless_it_was_delivered() {
    let mut apache = Apache::with_topics(&["orders"]);
    apache.delay("noted as delivered", 0);
    apache.delay("delivered and not noted", 1);
    apache.delay("waiting", 9000);
    apache.store("SCHEDULE_TOPIC_XXXX", 2, "homeless", &[("REAL_TOPIC", "deleted")], 0);
    apache.send("orders", 2, "delivered and not noted");
    apache.write("config/delayOffset.json", r#"{"offsetTable":{3:1}}"#);

    assert_names(&apache.run().omissions, &["1 pending messages for deleted"]);
    assert_eq!(apache.imported().timers(), [("waiting".into(), 9000)]);
}

#[test]
fn delay_is_due_by_its_level_if_its_entry_has_no_time() {
    let mut apache = Apache::with_topics(&["orders"]);
    apache.store("SCHEDULE_TOPIC_XXXX", 2, "extended", &TO_ORDERS, i64::MIN + 20);
    apache.listing = false;
    apache.delay("unlisted", 0);
    apache.write("abort", "");

    apache.run();
    assert_eq!(apache.imported().timers(), [("extended".into(), 10_001), ("unlisted".into(), 10_002)]);
}

#[test]
fn timer_is_pending_once_unless_it_has_fired_or_was_recalled() {
    let mut apache = Apache::with_topics(&["orders"]);
    apache.timer("fired", 1000, &[]);
    apache.timer("rolled", 8000, &[]);
    apache.timer("exact", 6000, &[("TIMER_DELIVER_MS", &(START_MS + 6500).to_string())]);
    apache.timer("recalled", 7000, &[]);
    apache.timer("recalled by id alone", 7000, &[]);
    apache.timer("rolled", 8000, &[("TIMER_ROLL_TIMES", "1")]);
    apache.timer("recall", 7000, &[("TIMER_DEL_UNIQKEY", "orders+recalled")]);
    apache.timer("recall", 7000, &[("TIMER_DEL_UNIQKEY", "recalled by id alone")]);
    apache.timer("never read", 1000, &[]);
    apache.write("config/timercheck", [START_MS + 5000, 0, 8].map(i64::to_be_bytes).concat());

    assert_eq!(apache.run().timers, 3);
    let expected = [("never read", 2000), ("exact", 6500), ("rolled", 9000)];
    assert_eq!(apache.imported().timers(), expected.map(|(body, due)| (body.into(), due)));
}

#[test]
fn verdict_on_any_copy_settles_a_half_message() {
    let mut apache = Apache::with_topics(&["orders"]);
    for body in ["given up", "late verdict", "open", "late verdict", "open", "rolled back", "committed", "open"] {
        apache.half(body);
    }
    apache.send("RMQ_SYS_TRANS_OP_HALF_TOPIC", 0, "5,1,");
    apache.send("orders", 2, "committed");
    let offsets = r#"{"offsetTable":{"RMQ_SYS_TRANS_HALF_TOPIC@CID_RMQ_SYS_TRANS":{0:3}}}"#;
    apache.write("config/consumerOffset.json", offsets);

    let report = apache.run();
    assert_eq!((report.transactions, report.offsets, report.messages), (1, 0, 1));
}

#[test]
fn popping_group_goes_back_to_what_it_has_not_acknowledged() {
    let mut apache = Apache::with_topics(&["orders"]);
    apache.send_numbered("orders", 0, 9);
    for (tag, fields) in [
        ("ck", r#""so":0,"n":2"#),
        ("ck", r#""so":2,"n":5,"bm":1,"d":[0,1,2,4,5]"#),
        ("ack", r#""so":2,"ao":3"#),
        ("bAck", r#""so":2,"aol":[4,7]"#),
    ] {
        let body = format!(r#"{{"t":"orders","c":"billing","q":0,"pt":1,{fields}}}"#);
        apache.store("rmq_sys_REVIVE_LOG_DefaultCluster", 0, &body, &[("TAGS", tag)], 0);
    }
    let offsets = r#"{"offsetTable":{"orders@billing":{0:9},
        "rmq_sys_REVIVE_LOG_DefaultCluster@CID_RMQ_SYS_REVIVE_GROUP":{0:0}}}"#;
    apache.write("config/consumerOffset.json", offsets);

    assert_names(&apache.run().omissions, &["orders@billing in queue 0: it goes back from offset 9 to 6"]);
    assert_eq!(apache.imported().offset("billing", "orders", 0), Some(6));
}

#[test]
fn lease_that_is_still_a_timer_takes_its_group_back() {
    const LEASES: &str = "rmq_sys_REVIVE_LOG_DefaultCluster";
    let mut apache = Apache::with_topics(&["orders"]);
    apache.send_numbered("orders", 0, 9);
    let body = |fields| format!(r#"{{"t":"orders","c":"billing","q":0,"pt":1,{fields}}}"#);
    for (tag, fields) in [("ck", r#""so":2,"n":2"#), ("ack", r#""so":4,"ao":4"#)] {
        apache.store(LEASES, 0, &body(fields), &[("TAGS", tag)], 0);
    }
    for (after_ms, tag, fields) in [
        (1000, "ck", r#""so":0,"n":2"#),
        (6000, "bAck", r#""so":2,"aol":[2,3]"#),
        (6000, "ack", r#""so":4,"ao":5"#),
        (6000, "ck", r#""so":4,"n":5"#),
    ] {
        apache.timer(&body(fields), after_ms, &[("TAGS", tag), ("REAL_TOPIC", LEASES)]);
    }
    apache.timer(&body(r#""so":1,"n":1"#), 6000, &[("TAGS", "ck")]);
    apache.write("config/timercheck", [START_MS + 5000, 0, 5].map(i64::to_be_bytes).concat());
    apache.write("config/consumerOffset.json", r#"{"offsetTable":{"orders@billing":{0:9}}}"#);

    assert_eq!(apache.run().timers, 1);
    assert_eq!(apache.imported().offset("billing", "orders", 0), Some(6));
}
