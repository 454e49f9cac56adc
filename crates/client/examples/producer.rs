//! Every way to send. Start `ogive`, then `cargo run -p ogive-client --example producer`.

use std::time::Duration;

use ogive_client::{Client, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into())).await?;
    let order =
        |number: u32| Message::new("orders", format!("order {number}")).tag("paid").key(format!("order-{number}"));

    // One at a time. A message that fails comes back, to be kept elsewhere.
    match client.send(order(1)).await {
        Ok(receipt) => println!("stored {} in queue {}", receipt.id, receipt.queue.queue_id),
        Err(error) => {
            println!("{error}");
            println!("keeping {:?}", error.into_message());
        }
    }

    // Pipelined: all are on their way before the first answer is awaited.
    let mut sendings = Vec::new();
    for number in 2..100 {
        sendings.push(client.submit(order(number)).await);
    }
    for sending in sendings {
        sending.await?;
    }

    // In order, because they share a queue.
    for step in ["created", "paid", "shipped"] {
        client.send(Message::new("orders", step).order_by("order-100")).await?;
    }

    client.send_batch((101..110).map(order).collect()).await?;
    client.send(order(110).delay(Duration::from_secs(10))).await?;
    client.send_one_way(order(111)).await?;
    client.flush().await;
    Ok(())
}
