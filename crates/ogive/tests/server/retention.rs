//! An operator limits, purges and redrives at a shell.

use std::time::Duration;

use futures_util::TryStreamExt;
use ogive_client::{Client, Position};

use crate::harness::{PATIENCE, Shell, eventually};

#[tokio::test]
async fn limits() {
    let mut shell = Shell::new();
    shell.run("topic create orders --queues 1 --keep '2 weeks' --keep-size 20GiB --expire-after 1h30m --rate 5000");
    shell.quietly("send orders", b"0\n1\n2\n3\n4\n");
    shell.run(
        "topic show orders
         topic update orders --keep 30
         topic update orders --keep-size 20
         topic update orders --rate 0
         topic update orders --keep-until-consumed
         topic update orders --keep-until-consumed --keep off --keep-size off --expire-after off --rate off --yes
         tail orders --group billing --from start --count 2 --raw",
    );
    eventually("two were consumed", async || shell.json("topic show orders")["messages"] == 3).await;
    shell.run(
        "topic purge orders --before 1h --yes
         topic purge orders
         topic purge orders --yes
         topic purge order --yes
         topic update orders --keep-until-consumed=off
         topic show orders",
    );
    shell.check("limits");
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters() {
    let mut shell = Shell::new();
    shell.quietly("topic create orders --queues 1", b"");
    shell.quietly("send orders --tag paid", b"0\n1\n2\n3\n4\n");
    let settings = Client::builder(shell.server.name_server_address().to_string()).timeout(PATIENCE);
    let client = settings.connect().await.unwrap();
    let mut member =
        client.consumer("billing").subscribe("orders", "*").start_at(Position::First).start().await.unwrap();
    let mut next =
        async || tokio::time::timeout(Duration::from_secs(90), member.try_next()).await.unwrap().unwrap().unwrap();
    for _ in 0..5 {
        next().await.dead_letter().await.unwrap();
    }
    let began = std::time::Instant::now();
    shell.run(
        "dlq list
         dlq list billing --limit 2
         dlq list biling
         dlq redrive billing --limit 3 --rate 2 --wait
         dlq redrive billing --stop
         dlq purge billing
         dlq purge billing --yes
         dlq redrive billing
         dlq list --json",
    );
    assert!(began.elapsed() >= Duration::from_millis(450), "two pass at once, and the third takes half a second");
    for body in ["0", "1", "2"] {
        let again = next().await;
        assert_eq!((again.topic(), &again.body()[..], again.retries()), ("orders", body.as_bytes(), 0));
        again.ack();
    }
    shell.check("dead_letters");
}
