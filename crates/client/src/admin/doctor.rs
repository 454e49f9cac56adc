//! Asking a node what is wrong with it.

use std::time::Duration;

use ogive_model::finding::Finding;
use ogive_protocol::body::Findings;
use ogive_protocol::code::request::DIAGNOSE;
use ogive_protocol::json;

use super::{Admin, Broker};
use crate::routing::request;
use crate::{Result, time};

impl Admin {
    /// What a node finds wrong, errors first. A queue is stuck once a consumer has had one message for `stuck_after`.
    /// Apache gives [`crate::Error::Unsupported`].
    pub async fn diagnose(&self, node: &Broker, stuck_after: Duration) -> Result<Vec<Finding>> {
        let limits = format!("stuckAfterMs={}&nowMs={}", stuck_after.as_millis(), time::now_ms());
        let answer = self.call(node, &request(DIAGNOSE).field("limits", limits)).await?;
        Ok(json::from_slice::<Findings>(&answer.body)?.findings)
    }
}
