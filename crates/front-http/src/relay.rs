//! What reaches the console over Remoting: the requests that a follower passes on, and `ogive doctor`.

use std::sync::Arc;

use ogive_broker::{Cause, NOT_LEADING, Result, Viewer};
use ogive_cluster::{Unfit, Waits};
use ogive_protocol::body::Findings;
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;

use crate::operation::{Answer, Operation, Request, parse};
use crate::{Console, doctor};

/// Each request to the leader has a connection to itself, which closes if its client goes. This many are kept between.
const MAX_IDLE_RELAYS: usize = 64;

impl Console {
    /// Only the leader has the rates and leases, and may write. Without one, a follower still shows what it has.
    pub(crate) async fn dispatch(self: &Arc<Self>, operation: &Operation, request: Request) -> Answer {
        let Some(raft) = self.node.raft.as_ref().filter(|_| !operation.is_local) else {
            return operation.run(self, request).await.map_or_else(Answer::from, |body| Answer(200, body));
        };
        if raft.is_removed() {
            return Cause::Unavailable.because(Unfit::Removed).into();
        }
        let is_read = operation.method.is_safe();
        let deadline = raft.arrivals().deadline(0);
        if !self.follows(is_read) {
            match operation.run(self, request.clone()).await {
                Err(refusal) if refusal.text == NOT_LEADING => {}
                result => return result.map_or_else(Answer::from, |body| Answer(200, body)),
            }
        }
        let relayed = Command::new(request::RELAY_HTTP).body(request.body.clone());
        let relayed = relayed.field("request", serde_json::to_string(&request).unwrap_or_default());
        let waits = if operation.name == "receive" { Waits::ForMessages } else { Waits::ForItsCommit };
        match self.forward(relayed, waits, Some(deadline)).await {
            Ok(answer) => Answer(answer.header.fields.required("status").unwrap_or(502), answer.body),
            Err(refusal) if !is_read => refusal.into(),
            Err(_) => operation.run(self, request).await.map_or_else(Answer::from, |body| Answer(200, body)),
        }
    }

    /// Whether another node should answer. A write waits for an election, and a read does not.
    pub(crate) fn follows(&self, is_read: bool) -> bool {
        self.node.raft.as_ref().is_some_and(|raft| !raft.admits()) && !(is_read && self.lacks_leader())
    }

    pub(crate) async fn ask_leader(&self, request: Command) -> Result<Command> {
        self.forward(request, Waits::ForItsCommit, None).await
    }

    async fn forward(&self, request: Command, waits: Waits, deadline: Option<tokio::time::Instant>) -> Result<Command> {
        let raft = self.node.raft.as_ref().ok_or_else(|| Cause::Unavailable.because(NOT_LEADING))?;
        let idle = self.relays.lock().pop();
        let relay =
            idle.unwrap_or_else(|| raft.relay(std::future::pending(), |answer| answer.header.remark == NOT_LEADING));
        let answer = relay.forward(request, waits, deadline).await;
        let mut idle = self.relays.lock();
        if idle.len() < MAX_IDLE_RELAYS {
            idle.push(relay);
        }
        match answer {
            Ok(answer) if answer.header.code == reply::SUCCESS => Ok(answer),
            Ok(answer) => Err(Cause::Unavailable.because(answer.header.remark)),
            Err(cause) => Err(Cause::Unavailable.because(cause)),
        }
    }

    /// Answers `DIAGNOSE` and `RELAY_HTTP`. The second has been admitted, so it must come from a node of the group.
    pub async fn answer(self: Arc<Self>, command: Command, viewer: Viewer) -> Result<Command> {
        let fields = &command.header.fields;
        if command.header.code == request::DIAGNOSE {
            let findings = doctor::examine(&self, parse(fields.get("limits").unwrap_or_default())?, viewer).await?;
            return Ok(Command::success().json(&Findings { findings }));
        }
        if !self.node.broker.leads() {
            return Err(Cause::Unavailable.because(NOT_LEADING));
        }
        let request: Request = serde_json::from_str(fields.text("request")?).map_err(|e| Cause::Invalid.because(e))?;
        let operation = self.operations.iter().find(|operation| operation.name == request.operation);
        let operation = operation.ok_or_else(|| Cause::Invalid.because("the leader's Ogive lacks this route"))?;
        let Answer(status, body) = match operation.run(&self, Request { body: command.body, ..request }).await {
            Ok(body) => Answer(200, body),
            Err(refusal) if refusal.text == NOT_LEADING => return Err(refusal),
            Err(refusal) => refusal.into(),
        };
        Ok(Command::success().field("status", u32::from(status)).body(body))
    }
}
