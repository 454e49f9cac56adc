//! A message that is delivered only if the order is saved, even if this process dies in between.

use std::collections::HashSet;
use std::sync::Arc;

use ogive_client::{Client, Message, Verdict};
use tokio::sync::Mutex;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // It stands for a database that every member of the producer group can see.
    let saved = Arc::new(Mutex::new(HashSet::<String>::new()));
    let database = saved.clone();
    let client = Client::builder(std::env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into()))
        .transaction_checker("shop", move |message| {
            let database = database.clone();
            async move {
                // A transaction that may still be running gets no verdict yet.
                let abandoned = message.stored_at().elapsed().is_ok_and(|age| age.as_secs() > 60);
                let committed = database.lock().await.contains(&*message.id());
                if committed { Some(Verdict::Commit) } else { abandoned.then_some(Verdict::Rollback) }
            }
        })
        .connect()
        .await?;

    let transaction = client.prepare(Message::new("orders", "2 apples").tag("paid")).await?;
    saved.lock().await.insert(transaction.receipt().id.clone());
    transaction.commit().await?;
    println!("committed");
    Ok(())
}
