//! A client for Ogive and for Apache RocketMQ, on Tokio.
//!
//! ```no_run
//! use futures_util::TryStreamExt;
//! use ogive_client::{Client, Message};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("localhost:9876").await?;
//! client.send(Message::new("orders", "2 apples").tag("paid").key("order-17")).await?;
//!
//! let mut deliveries = client.consumer("billing").subscribe("orders", "paid").start().await?;
//! while let Some(delivery) = deliveries.try_next().await? {
//!     println!("{}", String::from_utf8_lossy(delivery.body()));
//!     delivery.ack();
//! }
//! # Ok(()) }
//! ```
//!
//! | to | start at |
//! |---|---|
//! | send | [`Client::send`], [`Client::submit`], [`Client::send_batch`], [`Client::send_one_way`] |
//! | send if a local transaction commits | [`Client::prepare`], [`ClientBuilder::transaction_checker`] |
//! | ask and answer | [`Client::request`], [`Client::reply`] |
//! | consume in a group | [`Client::consumer`], then a [`Consumer`] or a [`PullConsumer`] |
//! | read without a group | [`Client::reader`] |
//! | sign in, or encrypt | [`ClientBuilder::credentials`], [`ClientBuilder::tls`] |
//! | manage topics and groups | [`Client::admin`] |
//! | do without `async` | [`blocking`] |

pub mod admin;
pub mod blocking;
mod client;
mod consumer;
mod error;
mod id;
mod message;
mod received;
mod routing;
mod time;

use ogive_model::Offset;
pub use ogive_model::access::Password;
pub use ogive_model::message::compression::Compression;
pub use ogive_protocol::body::Queue;
pub use ogive_remoting::{Certificate, ClientTls};

pub use self::client::{Client, ClientBuilder, Durability, Receipt, Sending, Transaction, Verdict};
pub use self::consumer::{
    Allocation, Consumer, ConsumerBuilder, Delivery, Filter, FlowControl, Position, PullConsumer, Workers,
};
pub use self::error::{Error, ErrorDetail, Result, SendError};
pub use self::message::Message;
pub use self::received::Received;

/// Reads an offset as Java writes it, where a negative one means that there is none.
fn offset_or_zero(signed: i64) -> Offset {
    u64::try_from(signed).map_or(Offset::ZERO, Offset)
}
