//! Measures the client's own CPU time for sending and for consuming, as `bench/ClientCost.java` does for Java's. It
//! prints a line of JSON for each. Linux only.
//!
//!     cost NAME_SERVER MESSAGES ROUNDS

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ogive_client::admin::TopicConfig;
use ogive_client::{Client, Message, Position};
use rustix::time::{ClockId, clock_gettime};

const BODY_BYTES: usize = 1024;
const QUEUES: u32 = 16;
const IN_FLIGHT: usize = 256;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    // On the runtime's own threads, where a service's tasks run.
    tokio::spawn(run()).await?
}

async fn run() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name_server, count, rounds] = &arguments[..] else {
        return Err("usage: cost NAME_SERVER MESSAGES ROUNDS".into());
    };
    let client = Client::connect(name_server).await?;
    let count = count.parse()?;
    for round in 0..rounds.parse::<u32>()? {
        let topic = format!("cost-rust-{}-{round}", std::process::id());
        client.admin().create_topic(&TopicConfig::new(&topic, QUEUES)).await?;
        measure("send", count, send(&client, &topic, count)).await?;
        measure("consume", count, consume(&client, &topic, count)).await?;
        client.admin().delete_topic(&topic).await?;
    }
    Ok(())
}

async fn measure(name: &str, count: u32, work: impl Future<Output = Result<()>>) -> Result<()> {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let began = Instant::now();
    let cpu_before = cpu()?;
    work.await?;
    let per_second = f64::from(count) / began.elapsed().as_secs_f64();
    let per_cpu_second = f64::from(count) / (cpu()? - cpu_before).as_secs_f64();
    println!(r#"{{"name":"{name}","per_second":{per_second:.0},"per_cpu_second":{per_cpu_second:.0}}}"#);
    Ok(())
}

async fn send(client: &Client, topic: &str, count: u32) -> Result<()> {
    let body = Bytes::from(vec![b'x'; BODY_BYTES]);
    let mut sendings = VecDeque::new();
    for _ in 0..count {
        sendings.push_back(client.submit(Message::new(topic, body.clone()).tag("paid")).await);
        if sendings.len() == IN_FLIGHT
            && let Some(oldest) = sendings.pop_front()
        {
            oldest.await?;
        }
    }
    for sending in sendings {
        sending.await?;
    }
    Ok(())
}

async fn consume(client: &Client, topic: &str, count: u32) -> Result<()> {
    let received = AtomicU32::new(0);
    let all_received = Arc::new(tokio::sync::Notify::new());
    let notice = all_received.clone();
    let consumer = client.consumer(topic).subscribe(topic, "*").start_at(Position::First).start().await?;
    let workers = consumer.handle(move |message| {
        if message.body().len() == BODY_BYTES && received.fetch_add(1, Relaxed) + 1 == count {
            notice.notify_one();
        }
        async { Ok::<_, Infallible>(()) }
    });
    tokio::time::timeout(Duration::from_mins(5), all_received.notified()).await?;
    Ok(workers.shutdown().await?)
}
