//! Reads the last hour of one queue, and commits by hand.

use std::time::{Duration, SystemTime};

use ogive_client::{Client, Position};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into())).await?;
    let queue = client.queues("orders").await?.pop().ok_or("the topic cannot be read")?;
    let mut consumer = client.consumer("archive").subscribe("orders", "*").assign(vec![queue.clone()]).await?;
    consumer.seek(&queue, Position::Time(SystemTime::now() - Duration::from_hours(1))).await?;
    loop {
        let messages = consumer.poll(100, Duration::from_secs(1)).await?;
        if messages.is_empty() {
            return Ok(consumer.shutdown().await?);
        }
        messages.iter().for_each(|message| println!("{} {}", message.offset(), message.body().escape_ascii()));
        consumer.commit().await?;
    }
}
