//! A connection to a shard's port on a joined node: served here while this node leads the shard, and otherwise passed on.

use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use ogive_model::{ErrorKind, Result, ensure};
use ogive_protocol::code::{reply, request};
use ogive_protocol::error;
use ogive_protocol::frame::{Command, Header, Language};
use ogive_remoting::{Peer, Replies, Session};
use ogive_service::cluster::{Cluster, Gateway};
use ogive_service::session::Passage;
use ogive_service::{AccessControl, Caller, Origin};

use crate::authenticate::Authenticator;
use crate::connection::Connection;

/// The first release, 5.3.2, of which Apache's brokers trust that it answers [`reply::GO_AWAY`] by connecting anew and
/// asking again.
const FIRST_JAVA_WITH_GO_AWAY: i32 = 477;

/// Serves the connections to one shard's port.
#[derive(Clone)]
pub struct GatewayFront {
    cluster: Arc<Cluster>,
    gateway: Arc<Gateway>,
    access: Arc<AccessControl>,
}

impl GatewayFront {
    /// For the shard of this name.
    pub fn new(cluster: Arc<Cluster>, shard: &str, access: Arc<AccessControl>) -> Self {
        Self { gateway: cluster.gateway(shard), cluster, access }
    }

    /// Serves one connection.
    pub fn session(&self, peer: &Peer) -> impl Session + use<> {
        let authenticates = self.access.settings().authenticates;
        GatewayConnection {
            front: self.clone(),
            peer: peer.clone(),
            passage: Passage::new(&self.cluster, self.gateway.clone(), peer),
            local: None,
            authenticator: authenticates.then(|| Authenticator::new(Origin::Client, peer.source())),
        }
    }
}

struct GatewayConnection {
    front: GatewayFront,
    peer: Peer,
    passage: Passage,
    /// Set while this node's own replica serves the client.
    local: Option<Connection>,
    /// Set while access control is on.
    authenticator: Option<Authenticator>,
}

fn understands_go_away(header: &Header) -> bool {
    header.language == Language::JAVA && header.version >= FIRST_JAVA_WITH_GO_AWAY
}

fn command_of(header: &Header, body: &[u8]) -> Command {
    Command { header: header.clone(), body: Bytes::copy_from_slice(body) }
}

impl GatewayConnection {
    fn caller(&mut self, header: &Header, body: &[u8]) -> Result<Caller> {
        let Some(authenticator) = &mut self.authenticator else { return Ok(Caller::unchecked(self.peer.source())) };
        let caller = authenticator.authenticate(&self.front.access, header, body)?;
        Ok(authenticator.exempt_if_listed(&self.front.access, header, caller))
    }

    /// A client with an old route may have come to a port that is another shard's by now.
    #[inline]
    fn check_shard(&self, header: &Header) -> Result<()> {
        let own = self.front.gateway.shard();
        let field = if matches!(header.code, request::SEND_V2 | request::SEND_BATCH) { "n" } else { "bname" };
        let Some(named) = header.fields.get(field).filter(|named| *named != own) else { return Ok(()) };
        let is_another = self.front.cluster.mesh().map().is_some_and(|map| map.shards.contains_key(named));
        ensure!(!is_another, Unavailable, "this is the port of {own}, and not of {named}: fetch the route again");
        Ok(())
    }

    /// The connection to this node's own replica, if that takes the requests of the current read.
    #[inline]
    fn local(&mut self, replies: &mut Replies) -> Option<&mut Connection> {
        if !self.local.as_mut().is_some_and(Connection::admit) {
            self.change_way(replies);
        }
        self.local.as_mut()
    }

    #[cold]
    fn change_way(&mut self, replies: &mut Replies) {
        if let Some(local) = self.local.take() {
            local.hand_on();
        }
        let Some(way) = self.passage.turn_local() else { return };
        let mut local = Connection::behind_gateway(&way.service, &self.peer, way.holds);
        if !local.admit() {
            return;
        }
        for request in way.introduction {
            local.request(&request.header.one_way(), &request.body, replies);
        }
        drop(way.old_way);
        self.local = Some(local);
    }

    #[inline]
    fn handle(&mut self, header: &Header, body: &[u8], replies: &mut Replies) -> Result<()> {
        self.check_shard(header)?;
        if understands_go_away(header) {
            self.passage.note_can_be_told();
        }
        if let Some(local) = self.local(replies) {
            local.request(header, body, replies);
        } else {
            self.forward(header, body, replies)?;
        }
        if matches!(header.code, request::HEARTBEAT | request::LEAVE)
            && let Ok(caller) = self.caller(header, body)
        {
            self.passage.note_membership(&caller, command_of(header, body), header.code == request::HEARTBEAT);
        }
        Ok(())
    }

    fn forward(&mut self, header: &Header, body: &[u8], replies: &mut Replies) -> Result<()> {
        // The leader believes these, because only nodes send them.
        if matches!(header.code, request::RELAY_HTTP | request::CLIENT_LEFT) {
            return Err(ErrorKind::Unsupported.because(format!("request code {} is not supported", header.code)));
        }
        let to = header.reply_to();
        let goes_away = understands_go_away(header) && to.is_some();
        let go_away = || Command::new(reply::GO_AWAY).remark("this node is stopping");
        if goes_away && self.passage.sending_away().is_cancelled() {
            replies.now(to, &go_away());
            return Ok(());
        }
        let caller = self.caller(header, body)?;
        let bytes = header.fields.size() + body.len();
        if !matches!(header.code, request::PULL | request::LITE_PULL | request::POP) {
            let reply = self.passage.forward(&caller, command_of(header, body));
            replies.later(to, bytes, async { reply.await.unwrap_or_else(error::to_reply) });
            return Ok(());
        }
        let nothing = without_messages(header);
        let reply = self.passage.forward_held(&caller, command_of(header, body));
        // A pop is left to end by itself, since it may just have been given messages.
        let sending_away = (goes_away && header.code != request::POP).then(|| self.passage.sending_away().clone());
        replies.later(to, bytes, async move {
            let reply = match sending_away {
                Some(sending_away) => sending_away.run_until_cancelled(reply).await.unwrap_or(Ok(Some(go_away()))),
                None => reply.await,
            };
            reply.map_or_else(error::to_reply, |reply| reply.unwrap_or(nothing))
        });
        Ok(())
    }
}

/// The answer to a held request that has the client ask again at once, from where it was.
fn without_messages(request: &Header) -> Command {
    if request.code == request::POP {
        return Command::new(reply::POP_TIMEOUT)
            .field("popTime", 0)
            .field("invisibleTime", 0)
            .field("reviveQid", 0)
            .field("restNum", 0);
    }
    let offset = request.fields.get("queueOffset").unwrap_or("0");
    let reply = Command::new(reply::PULL_AGAIN).field("suggestWhichBrokerId", 0);
    reply.field("nextBeginOffset", offset).field("minOffset", 0).field("maxOffset", offset)
}

impl Session for GatewayConnection {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        if let Err(error) = self.handle(header, body, replies) {
            replies.now(header.reply_to(), &error::to_reply(error));
        }
    }

    fn takes_what_it_returns(&self, header: &Header) -> bool {
        header.code == request::POP
    }

    fn end_of_read(&mut self, replies: &mut Replies) {
        if let Some(authenticator) = &mut self.authenticator {
            authenticator.end_of_read();
        }
        if let Some(local) = &mut self.local {
            local.end_of_read(replies);
        }
        self.passage.end_of_read();
    }

    fn caught_up(&mut self) {
        if let Some(local) = &mut self.local {
            local.caught_up();
        }
        self.passage.caught_up();
    }

    fn takes_requests(&self, waker: &Waker) -> bool {
        self.passage.takes_requests() && self.local.as_ref().is_none_or(|local| local.takes_requests(waker))
    }

    fn closed(&mut self) {
        if let Some(local) = &mut self.local {
            local.closed();
        }
    }
}
