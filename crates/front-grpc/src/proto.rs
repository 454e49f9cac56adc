//! The messages of the protocol, which are generated from the files in `proto/`, and their conversions to the model.

use ogive_model::message::MessageType as ModelType;
use ogive_node::Dialect;

pub use self::generated::*;

#[allow(missing_docs, clippy::all, reason = "this is generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/apache.rocketmq.v2.rs"));
}

/// The messages of gRPC's standard health check.
#[allow(missing_docs, clippy::all, reason = "this is generated")]
pub mod health {
    include!(concat!(env!("OUT_DIR"), "/grpc.health.v1.rs"));
}

const NANOS_PER_MS: i32 = 1_000_000;

/// The name of a topic or a group. One that is missing has the empty name, which every check of names refuses.
pub fn name_of(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

impl Resource {
    /// The topic or the group of this name, in no namespace.
    pub fn named(name: &str) -> Self {
        Self { namespace: String::new(), name: name.into() }
    }
}

fn to_ms(seconds: i64, nanos: i32) -> i64 {
    seconds.saturating_mul(1000).saturating_add((nanos / NANOS_PER_MS).into())
}

impl Timestamp {
    /// This many milliseconds after 1970.
    pub fn from_ms(time_ms: i64) -> Self {
        Self { seconds: time_ms.div_euclid(1000), nanos: time_ms.rem_euclid(1000) as i32 * NANOS_PER_MS }
    }

    /// The milliseconds since 1970.
    pub fn to_ms(self) -> i64 {
        to_ms(self.seconds, self.nanos)
    }
}

impl Duration {
    /// This many milliseconds.
    pub fn from_ms(length_ms: u64) -> Self {
        Self { seconds: (length_ms / 1000) as i64, nanos: (length_ms % 1000) as i32 * NANOS_PER_MS }
    }

    /// Its whole milliseconds, unless it is negative.
    pub fn to_std(self) -> Option<std::time::Duration> {
        let length_ms = u64::try_from(to_ms(self.seconds, self.nanos)).ok()?;
        Some(std::time::Duration::from_millis(length_ms))
    }
}

impl From<std::time::Duration> for Duration {
    fn from(length: std::time::Duration) -> Self {
        Self { seconds: length.as_secs().try_into().unwrap_or(i64::MAX), nanos: length.subsec_nanos() as i32 }
    }
}

impl Filter {
    pub(crate) fn dialect(&self) -> Dialect {
        match self.filter_type() {
            FilterType::Sql => Dialect::Sql,
            FilterType::Tags | FilterType::Unspecified => Dialect::Tags,
        }
    }
}

impl From<ModelType> for MessageType {
    fn from(message_type: ModelType) -> Self {
        match message_type {
            ModelType::Normal => Self::Normal,
            ModelType::Fifo => Self::Fifo,
            ModelType::Delay => Self::Delay,
            ModelType::Transaction => Self::Transaction,
            ModelType::Lite => Self::Lite,
            ModelType::Priority => Self::Priority,
        }
    }
}
