//! Metrics and logs.

use ogive_protocol::code::pull_flag;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use serde_json::Value;

use crate::harness::{
    Home, Http, Server, assert_contains, eventually, heartbeat, messages, offset, pull, refusal, send,
};

/// The page without the labels that every line must have.
async fn scrape(http: &Http) -> String {
    let (status, page) = http.ask("GET /metrics", "").await;
    let common = r#"node_type="broker",cluster="DefaultCluster",node_id="broker-a""#;
    assert!(status == 200 && page.lines().all(|line| line.starts_with('#') || line.contains(common)), "{page}");
    page.replace(&format!("{common},"), "").replace(&format!("{{{common}}}"), "")
}

#[tokio::test]
async fn metrics_count_what_happened_under_apaches_names() {
    let server = Server::with(&[
        "--set",
        "metricsExporterType=PROM,metricsPromExporterPort=0,maxTransferCountOnMessageInMemory=2",
    ]);
    let http = server.http();
    let broker = server.broker().await;
    scrape(&http).await;
    for size in [10, 2000, 10] {
        broker.ok(send("orders", 0, "", vec![b'x'; size])).await;
    }
    broker.ok(send("orders", 1, "TIMER_DELAY_SEC\x01300", "later")).await;
    broker.ok(send("orders", 1, "TRAN_MSG\x01true\x02PGROUP\x01shop", "half")).await;
    broker.ok(heartbeat("one", "orders", "*")).await;
    let pulled = broker.ok(pull("orders", 0, 0, 0).field("subVersion", 1)).await;
    let back = Command::new(request::SEND_BACK).field("group", "readers").field("delayLevel", -1);
    broker.ok(back.field("offset", messages(&pulled)[0].stamp.position)).await;
    broker.ok(offset(request::COMMIT_OFFSET, "orders", 0).field("commitOffset", 1)).await;

    let sent = r#"topic="orders",message_type="normal",is_system="false""#;
    let read = r#"topic="orders",consumer_group="readers",is_system="false""#;
    let stored = r#"storage_type="local",storage_medium="disk""#;
    let expected = format!(
        r#"rocketmq_messages_in_total{{{sent}}} 3
        rocketmq_messages_in_total{{topic="orders",message_type="delay",is_system="false"}} 1
        rocketmq_message_size_bucket{{le="1024.0",{sent}}} 2
        rocketmq_message_size_bucket{{le="4096.0",{sent}}} 3
        rocketmq_messages_out_total{{{read},is_retry="false"}} 2
        rocketmq_throughput_out_total{{{read},is_retry="false"}} {}
        rocketmq_send_to_dlq_messages_total{{{read}}} 1
        rocketmq_consumer_lag_messages{{{read},is_retry="false"}} 2
        rocketmq_consumer_inflight_messages{{{read},is_retry="false"}} 1
        rocketmq_consumer_ready_messages{{{read},is_retry="false"}} 1
        protocol_type="remoting",consumer_group="readers",consume_mode="push",is_system="false"}} 1
        _count{{protocol_type="remoting",request_code="310",response_code="0",result="success",is_long_polling="false"}} 5
        rocketmq_timing_messages{{{stored}}} 1
        rocketmq_delay_message_latency_seconds_bucket{{le="60.0",{stored},topic="orders"}} 0
        rocketmq_delay_message_latency_seconds_bucket{{le="600.0",{stored},topic="orders"}} 1
        rocketmq_half_messages{{topic="orders"}} 1
        rocketmq_consumer_group_number 1
        ogive_dead_letters{{consumer_group="readers"}} 1
        ogive_leader 1"#,
        pulled.body.len()
    );
    let exporter = Http::at(server.printed_address("exporter")).with("Host: broker.example");
    for page in [scrape(&http).await, scrape(&exporter).await] {
        expected.lines().for_each(|line| assert_contains(&page, &format!("{}\n", line.trim())));
    }
    assert_eq!(exporter.ask("GET /api/topics", "").await.0, 404);

    let page = scrape(&http).await;
    let alerts = include_str!("../../../../examples/monitoring/alerts.yml");
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("rocketmq_") || word.starts_with("ogive_")).collect();
    assert!(names.len() > 8);
    names.iter().for_each(|name| assert_contains(&page, &format!("# TYPE {name} ")));
}

#[tokio::test]
async fn retries_and_leases_are_counted() {
    let server = Server::plain();
    let broker = server.broker().await;
    broker.ok(send("orders", 0, "", "done")).await;
    broker.ok(send("orders", 0, "", "failed once")).await;
    let pop = offset(request::POP, "orders", 0).field("maxMsgNums", 2).field("initMode", 0);
    let pop = pop.field("invisibleTime", 600_000);
    let first = broker.ok(pop.clone()).await;
    let handle = format!("0 {}", first.header.fields.get("popTime").unwrap());
    let about = |code, nth: u64| offset(code, "orders", 0).field("offset", nth).field("extraInfo", &handle);
    broker.ok(about(request::ACKNOWLEDGE, 0)).await;
    broker.ok(about(request::ACKNOWLEDGE, 0)).await;
    broker.ok(about(request::CHANGE_INVISIBLE_TIME, 1).field("invisibleTime", 0)).await;
    broker.ok(send("orders", 0, "", "new")).await;
    let second = broker.ok(pop).await;
    let [again, new] = messages(&second)[..] else { panic!("{:?}", messages(&second)) };
    broker.ok(send("%RETRY%readers", 0, "", "sent back")).await;
    broker.ok(pull("%RETRY%readers", 0, 0, pull_flag::SUBSCRIPTION)).await;

    let read = r#"topic="orders",consumer_group="readers",is_system="false""#;
    let popped = r#"consumer_group="readers",topic="orders""#;
    let expected = format!(
        r#"rocketmq_messages_out_total{{{read},is_retry="false"}} 3
        rocketmq_messages_out_total{{{read},is_retry="true"}} 1
        rocketmq_throughput_out_total{{{read},is_retry="false"}} {}
        rocketmq_throughput_out_total{{{read},is_retry="true"}} {}
        rocketmq_messages_out_total{{topic="%RETRY%readers",consumer_group="readers",is_system="false",is_retry="true"}} 1
        rocketmq_pop_revive_in_message_total{{{popped},revive_message_type="CK",put_status="PUT_OK"}} 3
        rocketmq_pop_revive_in_message_total{{{popped},revive_message_type="ACK",put_status="PUT_OK"}} 1
        rocketmq_pop_revive_out_message_total{{{popped},queue_id="0",revive_message_type="ACK"}} 1
        rocketmq_pop_revive_retry_messages_total{{{popped},put_status="PUT_OK"}} 1
        rocketmq_pop_checkpoint_buffer_size 2
        rocketmq_pop_revive_lag_milliseconds{{queue_id="0"}} 0"#,
        first.body.len() + new.size(),
        again.size()
    );
    let page = scrape(&server.http()).await;
    expected.lines().for_each(|line| assert_contains(&page, &format!("{}\n", line.trim())));
}

#[test]
fn unknown_exporter_is_refused() {
    assert_contains(&refusal(Home::new().plain().args(["--set", "metricsExporterType=STATSD"])), "DISABLE, PROM");
}

#[tokio::test]
async fn json_logs_are_one_object_a_line() {
    let server = Server::with(&["--log-format", "json"]);
    let one = server.broker().await;
    let two = server.broker().await;
    one.ok(heartbeat("one", "orders", "a")).await;
    two.ok(heartbeat("two\n\"}", "orders", "b")).await;
    eventually("the conflict is logged", async || server.log().contains("conflict")).await;
    let lines: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last = lines.last().unwrap();
    assert!(last["level"] == "WARN" && last["timestamp"].is_string(), "{last}");
    assert_contains(last["message"].as_str().unwrap(), "subscription conflict");
}
