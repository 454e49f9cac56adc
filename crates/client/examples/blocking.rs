//! Sends and receives a message without `async`.

use ogive_client::{Message, blocking};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = blocking::Client::connect(std::env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into()))?;
    client.send(Message::new("greetings", "hello"))?;

    let mut consumer = client.consume(client.inner().consumer("greeted").subscribe("greetings", "*"))?;
    if let Some(delivery) = consumer.next().transpose()? {
        println!("{}", delivery.body().escape_ascii());
        delivery.ack();
    }
    Ok(consumer.shutdown()?)
}
