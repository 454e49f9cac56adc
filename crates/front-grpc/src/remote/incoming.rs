//! The requests that another node makes of a client.

use std::sync::Arc;
use std::time::Duration;

use ogive_model::message::Message;
use ogive_node::ClientChannel;
use ogive_node::channel::StatusRequest;
use ogive_protocol::code::request;
use ogive_protocol::error;
use ogive_protocol::frame::{Command, Header};
use ogive_remoting::Replies;

/// As long as the other node waits for a client's status.
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

/// Hands them to the channel by which this node would make them.
pub(super) struct Incoming {
    /// The other node's.
    pub shard: String,
    pub channel: Arc<dyn ClientChannel>,
}

impl ogive_remoting::Session for Incoming {
    fn request(&mut self, header: &Header, mut body: &[u8], replies: &mut Replies) {
        match header.code {
            // A check that does not reach the client is repeated at the next round of checks.
            request::CHECK_TRANSACTION => match Message::decode(&mut body) {
                Ok(half) => _ = self.channel.check_transaction(&self.shard, &half),
                Err(error) => tracing::debug!(shard = ?self.shard, %error, "a transaction check cannot be read"),
            },
            request::CLAIM_LITE_TOPICS => {
                let lite_topics: Vec<String> = String::from_utf8_lossy(body).lines().map(String::from).collect();
                // The request names no group, since a client is in only one. Nor does it want a reply.
                _ = self.channel.give_up_lite_topics("", &lite_topics);
            }
            request::CONSUMER_STATUS => {
                let status = running_status(self.channel.clone(), header.clone());
                replies.later(header.reply_to(), header.fields.size(), status);
            }
            _ => replies.unsupported(header),
        }
    }
}

async fn running_status(channel: Arc<dyn ClientChannel>, header: Header) -> Command {
    let field = |name| header.fields.get(name).unwrap_or("");
    let request = StatusRequest { group: field("consumerGroup"), client_id: field("clientId"), with_stacks: false };
    match channel.running_status(request, STATUS_TIMEOUT).await {
        Ok(status) => Command::success().body(status),
        Err(error) => error::to_reply(error),
    }
}
