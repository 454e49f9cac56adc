//! Creates a topic, and prints how far behind its groups are.

use ogive_client::Client;
use ogive_client::admin::{Progress, TopicConfig};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let admin = Client::connect(std::env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into())).await?.admin();
    println!("created on {:?}", admin.create_topic(&TopicConfig::new("orders", 8)).await?);
    for group in admin.groups_of("orders").await? {
        let lag: u64 = admin.progress(&group, Some("orders")).await?.iter().map(Progress::lag).sum();
        println!("{group} is {lag} messages behind");
    }
    Ok(())
}
