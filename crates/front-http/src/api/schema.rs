//! Declaring what routes take and give. The comments on these types are what `/openapi.json` says of them.

use std::time::Duration;

/// Declares the parameters of routes.
macro_rules! inputs {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $item
    )*};
}

/// Declares what routes answer.
macro_rules! outputs {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, serde::Serialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}
pub(super) use {inputs, outputs};

inputs! {
    pub struct NoParameters {}

    pub struct TopicName {
        pub topic: String,
    }

    pub struct GroupName {
        pub group: String,
    }
}

outputs! {
    /// It was carried out.
    pub struct Done {}

    pub struct Counted {
        /// How many messages that concerns.
        pub messages: u64,
    }
}

/// A duration as the API gives it.
pub fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
