use std::time::Duration;

use futures_util::TryStreamExt;
use ogive_client::admin::TopicConfig;
use ogive_client::{Client, ClientBuilder, Consumer, ConsumerBuilder, Delivery, Message, Position, Received};

use crate::harness::Server;

/// Only a test that fails waits this long. Apache's first retry alone takes 10 s.
const PATIENCE: Duration = Duration::from_secs(90);
const QUICK: &str = "flushDiskType=ASYNC_FLUSH,enablePropertyFilter=true,recallMessageEnable=true,\
                     messageDelayLevel=1s,transactionTimeOut=500,transactionCheckInterval=500,\
                     mappedFileSizeCommitLog=16777216";

/// A client, with a topic and a group that no other test uses.
pub struct Scene {
    pub client: Client,
    pub topic: String,
    pub group: String,
    pub address: String,
    _server: Option<Server>,
}

impl Scene {
    pub async fn new(queues: u32) -> Self {
        if let Ok(address) = std::env::var("OGIVE_TEST_NAMESRV") {
            return Self::at(&address, queues).await;
        }
        let server = Server::with(&["--set", QUICK]);
        let scene = Self::at(&server.name_server_address().to_string(), queues).await;
        Self { _server: Some(server), ..scene }
    }

    /// With 0 queues the topic is not created.
    pub async fn at(address: &str, queues: u32) -> Self {
        let client = builder(address).connect().await.unwrap();
        let name = fastrand::u64(..);
        let scene = Self {
            client,
            topic: format!("t{name}"),
            group: format!("g{name}"),
            address: address.into(),
            _server: None,
        };
        if queues > 0 {
            scene.client.admin().create_topic(&TopicConfig::new(&scene.topic, queues)).await.unwrap();
        }
        scene
    }

    pub fn message(&self, body: impl ToString) -> Message {
        Message::new(&self.topic, body.to_string())
    }

    pub async fn send(&self, bodies: impl IntoIterator<Item: ToString>) {
        for body in bodies {
            self.client.send(self.message(body)).await.unwrap();
        }
    }

    pub fn member(&self) -> ConsumerBuilder {
        let member = self.client.consumer(&self.group).subscribe(&self.topic, "*");
        member.start_at(Position::First).retry_pause(Duration::from_millis(10))
    }

    pub async fn read(&self, topic: &str) -> Consumer {
        self.client.reader().subscribe(topic, "*").start_at(Position::First).start().await.unwrap()
    }

    /// The group's offset in each queue.
    pub async fn committed(&self) -> Vec<u64> {
        let progress = self.client.admin().progress(&self.group, Some(&self.topic)).await.unwrap();
        progress.iter().map(|queue| queue.committed).collect()
    }

    /// Waits until each queue ends here, because Apache indexes a message only after it has acknowledged it.
    pub async fn stored(&self, ends: &[u64]) {
        let extents = async || self.client.admin().extents(&self.topic).await.unwrap();
        eventually(async || extents().await.iter().map(|extent| extent.end).eq(ends.iter().copied())).await;
    }
}

pub fn builder(address: &str) -> ClientBuilder {
    Client::builder(address).timeout(Duration::from_secs(20))
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub fn text(message: &Received) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}

pub fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

pub fn sorted(mut bodies: Vec<String>) -> Vec<String> {
    bodies.sort_by_key(|body| (body.len(), body.clone()));
    bodies
}

pub async fn next(consumer: &mut Consumer) -> Delivery {
    soon(consumer.try_next()).await.unwrap().unwrap()
}

/// The next bodies, acknowledged.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    for _ in 0..count {
        let delivery = next(consumer).await;
        bodies.push(text(&delivery));
        delivery.ack();
    }
    bodies
}
