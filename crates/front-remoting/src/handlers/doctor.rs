//! What `ogive doctor` asks of each node, and a follower of its leader.

use ogive_model::Result;
use ogive_protocol::body::Findings;
use ogive_protocol::frame::Command;
use ogive_service::health::{Limits, Scope};
use ogive_service::operations::Diagnose;

use crate::request::Request;

pub(crate) fn diagnose(request: &mut Request<'_>) -> Result<()> {
    let limits = match request.get("limits") {
        Some(text) => text.parse()?,
        None => Limits::default(),
    };
    request.call(Diagnose { limits, scope: Scope::Node }, |findings| Command::success().json(&Findings { findings }))
}
