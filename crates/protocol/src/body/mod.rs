//! The JSON bodies of requests and replies. Fields carry RocketMQ's names, and an absent one takes its default.
#![expect(missing_docs, reason = "these fields are RocketMQ's, under its names")]

mod access;
mod config;
mod membership;
mod pop;
mod progress;
mod report;
mod roster;
mod route;
mod settings;
mod static_topic;

use serde::{Deserialize, Serialize};

pub use self::access::*;
pub use self::config::*;
pub use self::membership::*;
pub use self::pop::*;
pub use self::progress::*;
pub use self::report::*;
pub use self::roster::*;
pub use self::route::*;
pub use self::static_topic::*;

/// Declares structs that read and write camel-case JSON.
macro_rules! bodies {
    ($($body:item)*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $body
    )*};
}
use bodies;

/// One queue of a topic on one broker group.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Queue {
    pub broker_name: String,
    pub queue_id: i32,
    pub topic: String,
}
