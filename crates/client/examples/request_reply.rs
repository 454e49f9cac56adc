//! A service that answers requests, and a caller.

use std::time::Duration;

use ogive_client::admin::TopicConfig;
use ogive_client::{Client, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into())).await?;
    client.admin().create_topic(&TopicConfig::new("shout", 4)).await?;

    let responder = client.clone();
    let service = client.consumer("shouters").subscribe("shout", "*").start().await?.handle(move |request| {
        let responder = responder.clone();
        async move { responder.reply(&request, request.body().to_ascii_uppercase()).await }
    });

    let reply = client.request(Message::new("shout", "hello"), Duration::from_secs(5)).await?;
    println!("{}", String::from_utf8_lossy(reply.body()));
    Ok(service.shutdown().await?)
}
