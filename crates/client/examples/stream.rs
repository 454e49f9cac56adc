//! A consumer as a stream, until Ctrl-C.

use futures_util::TryStreamExt;
use ogive_client::Client;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(std::env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into())).await?;
    let mut deliveries = client.consumer("billing").subscribe("orders", "paid").start().await?;
    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    while let Some(delivery) = tokio::select! {
        next = deliveries.try_next() => next?,
        _ = &mut interrupted => None,
    } {
        match str::from_utf8(delivery.body()) {
            Ok(order) => {
                println!("charging for {order}");
                delivery.ack();
            }
            Err(_) => delivery.dead_letter().await?,
        }
    }
    Ok(deliveries.shutdown().await?)
}
