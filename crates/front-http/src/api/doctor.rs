//! The doctor's findings.

use std::collections::BTreeMap;
use std::time::Duration;

use ogive_service::health::{self, Scope};
use ogive_service::operations::Diagnose;

use super::call::{Call, Handled};
use super::schema::{inputs, outputs};

inputs! {
    pub struct Limits {
        /// How long a consumer may take over one message: a minute unless given.
        stuck_after_ms: Option<u64>,
        /// Your own clock, to compare the broker's with.
        now_ms: Option<i64>,
    }
}

outputs! {
    pub struct Diagnosis {
        /// Errors first. A healthy broker has none.
        findings: Vec<Finding>,
    }

    /// Something that is wrong.
    pub struct Finding {
        kind: String,
        /// Messages are not flowing, or are about to be lost. Otherwise it is a warning.
        is_error: bool,
        /// The node that found it.
        node: String,
        /// In a joined cluster, the first shard that found it.
        #[serde(skip_serializing_if = "Option::is_none")]
        broker: Option<String>,
        cause: String,
        remedy: String,
        /// What `cause` and `remedy` name, such as `group`, `topic`, `queue` and `offset`.
        values: BTreeMap<String, String>,
    }
}

impl From<health::Finding> for Finding {
    fn from(finding: health::Finding) -> Self {
        let health::Finding { kind, is_error, node, cause, remedy, values } = finding;
        Self { kind, is_error, node, broker: None, cause, remedy, values }
    }
}

pub async fn diagnose(call: Call<Diagnose>, limits: Limits) -> Handled<Diagnosis> {
    let limits =
        health::Limits { stuck_after: limits.stuck_after_ms.map(Duration::from_millis), caller_now_ms: limits.now_ms };
    let findings = call.run(Diagnose { limits, scope: Scope::NodeAndSurroundings }).await?;
    Ok(Diagnosis { findings: findings.into_iter().map(Finding::from).collect() })
}
