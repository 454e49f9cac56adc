//! Requests from the broker to a client, its own and those that it passes on for an operator.

use std::any::Any;
use std::net::SocketAddr;
use std::time::Duration;

use ogive_broker::{Cause, Client, Refusal, Result};
use ogive_protocol::code::request;
use ogive_protocol::frame::{Command, Fields, Language};
use ogive_protocol::id::OffsetId;
use ogive_protocol::message::Message;
use ogive_protocol::{property, signature};
use ogive_remoting::{CallError, Peer};

use super::access::Recipient;
use super::{Answer, Context, lookup};

/// How long a consumer has to answer an operator.
const RELAY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Link {
    pub peer: Peer,
    pub broker_name: String,
    /// Set while access control is on.
    pub recipient: Option<Recipient>,
}

impl Link {
    fn notify(&self, request: Command) -> Result<(), CallError> {
        self.peer.notify(&request.language(Language::SERVER))
    }

    async fn call(&self, request: Command, timeout: Duration) -> Result<Command, CallError> {
        self.peer.call(&request.language(Language::SERVER), timeout).await
    }
}

impl ogive_broker::Link for Link {
    fn address(&self) -> SocketAddr {
        self.peer.address()
    }

    fn rebalance(&self, group: &str) {
        // A client that misses this divides the queues anew within 20 s anyway.
        _ = self.notify(Command::new(request::MEMBERS_CHANGED).field("consumerGroup", group));
    }

    fn check_transaction(&self, half: &Message<'_>) -> bool {
        if self.recipient.as_ref().is_some_and(|recipient| !recipient.may_send_to(half.topic)) {
            return false;
        }
        let (unique_id, mut body) = (half.property(property::UNIQUE_ID).unwrap_or_default(), Vec::new());
        half.encode(&mut body);
        let check = Command::new(request::CHECK_TRANSACTION)
            .field("topic", half.topic)
            .field("commitLogOffset", half.stamp.position)
            .field("tranStateTableOffset", half.stamp.offset)
            .field("msgId", unique_id)
            .field("transactionId", unique_id)
            .field("offsetMsgId", half.offset_id())
            .field("bname", &self.broker_name);
        self.notify(check.body(body)).is_ok()
    }

    fn user(&self) -> Option<&str> {
        self.recipient.as_ref()?.name()
    }
}

fn link_of(client: &Client) -> Result<&Link> {
    let link = (&*client.link as &dyn Any).downcast_ref::<Link>();
    link.ok_or_else(|| Cause::Failed.because("that client does not speak Remoting"))
}

fn unreachable(client: &Client) -> impl FnOnce(CallError) -> Refusal {
    move |error| Cause::Failed.because(format!("the client at {}: {error}", client.link.address()))
}

pub(super) fn notify(client: &Client, request: &Command) -> Result<()> {
    link_of(client)?.notify(request.clone()).map_err(unreachable(client))
}

pub(super) async fn call(client: &Client, request: &Command, timeout: Duration) -> Answer {
    link_of(client)?.call(request.clone(), timeout).await.map_err(unreachable(client))
}

/// Passes a request on to the consumer that it names, and its answer back unread.
pub(super) async fn relay(context: &Context, request: &Command) -> Answer {
    let (group, id) = (request.header.fields.text("consumerGroup")?, request.header.fields.text("clientId")?);
    let members = context.broker.consumers(group);
    let absent = || Cause::Failed.because(format!("consumer {id} of group {group} is not online"));
    let member = members.iter().find(|member| member.client_id == id).ok_or_else(absent)?;
    // With the operator's signature, the consumer could pose as the operator.
    let mut unsigned = request.clone();
    unsigned.header.fields = Fields::default();
    let kept = request.header.fields.iter().filter(|(name, _)| *name != signature::SIGNATURE);
    call(&member.client, &kept.fold(unsigned, |request, (name, value)| request.field(name, value)), RELAY_TIMEOUT).await
}

pub(super) async fn consume_now(context: &Context, request: &Command) -> Answer {
    let message = lookup::message_at(context, request.header.fields.required::<OffsetId>("msgId")?.position).await?;
    relay(context, &request.clone().field("brokerName", &context.broker.settings().name).body(message)).await
}
