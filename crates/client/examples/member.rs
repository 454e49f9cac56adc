//! A member of a group, with a handler. It prints its share of the queues and each body, until SIGTERM or Ctrl-C.
//! Start several, in Rust or in Java, to see them divide the topic:
//!
//!     member NAME_SERVER TOPIC GROUP [average|circle|hash] [orderly]

use std::convert::Infallible;

use ogive_client::{Allocation, Client, Position};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name_server, topic, group, options @ ..] = &arguments[..] else {
        return Err("usage: member NAME_SERVER TOPIC GROUP [average|circle|hash] [orderly]".into());
    };
    let mut settings =
        Client::connect(name_server).await?.consumer(group).subscribe(topic, "*").start_at(Position::First);
    for option in options {
        settings = match option.as_str() {
            "average" => settings.allocation(Allocation::average()),
            "circle" => settings.allocation(Allocation::circle()),
            "hash" => settings.allocation(Allocation::consistent_hash(10)),
            "orderly" => settings.orderly(),
            other => return Err(format!("{other} is not an option").into()),
        };
    }
    let settings = settings
        .on_queues(|_, _, mine| println!("queues {:?}", Vec::from_iter(mine.iter().map(|queue| queue.queue_id))));

    let mut terminate = signal(SignalKind::terminate())?;
    let workers = settings.start().await?.handle(async |message| {
        println!("body {}", message.body().escape_ascii());
        Ok::<_, Infallible>(())
    });
    println!("started");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(workers.shutdown().await?)
}
