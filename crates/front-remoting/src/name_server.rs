//! Access control for a name server. Apache's has none, so clients may ask for routes without a signature.

use std::sync::Arc;

use ogive_cluster::NameServerSession;
use ogive_model::access::Resource;
use ogive_model::{ErrorKind, Result, ensure, name};
use ogive_protocol::body::UnhandledRequests;
use ogive_protocol::code::request::*;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::{error, signature};
use ogive_remoting::{Peer, Replies, Session};
use ogive_service::operations::{ChangeNameServer, DeleteRoute, InspectNameServer, ReadRoutes, SpeakAsNode};
use ogive_service::{AccessControl, AccessSettings, Origin, Viewer};

use crate::RemotingFront;
use crate::authenticate::Authenticator;
use crate::connection::Connection;

/// Who decides what may be asked of a name server.
#[derive(Clone)]
pub enum NameServerGuard {
    /// The users and grants of the shard in the same process.
    WithUsers(Arc<AccessControl>),
    /// Those of a joined cluster's catalog, whose front also answers what concerns the cluster as a whole.
    Joined(Arc<RemotingFront>),
    /// A name server on its own knows only its configuration's users. They may do anything, and anyone may read routes.
    Alone(Arc<AccessSettings>),
}

impl NameServerGuard {
    /// Puts itself before a name server's session with `peer`.
    pub fn guard(&self, peer: &Peer, session: NameServerSession) -> impl Session + use<> {
        let authenticator = Authenticator::new(Origin::Client, peer.source());
        Guarded { guard: self.clone(), authenticator, session, catalog: None, peer: peer.clone() }
    }
}

/// Whether a request tells no more than where things are.
fn only_reads_routes(code: i32) -> bool {
    matches!(code, ROUTE | CLUSTER_INFO | TOPIC_NAMES | CLUSTER_TOPIC_NAMES | SYSTEM_TOPICS | GET_KV | LIST_KV)
}

struct Guarded {
    guard: NameServerGuard,
    authenticator: Authenticator,
    session: NameServerSession,
    /// It is made for the first request that needs it.
    catalog: Option<Connection>,
    peer: Peer,
}

impl Guarded {
    /// Refuses a request, or says for whom its lists are made.
    fn admit(&mut self, header: &Header, body: &[u8]) -> Result<Viewer> {
        match &self.guard {
            _ if header.code == ROUTE => Ok(Viewer::default()),
            NameServerGuard::WithUsers(access) => admit_by_grants(access, &mut self.authenticator, header, body),
            NameServerGuard::Joined(catalog) => {
                admit_by_grants(catalog.service.access(), &mut self.authenticator, header, body)
            }
            NameServerGuard::Alone(settings) => {
                admit_by_configuration(settings, header, body)?;
                Ok(Viewer::default())
            }
        }
    }

    /// Tools follow a topic's deletion with that of its route, as a user whom only the shards know. Those have taken the
    /// route away by then, so there is nothing to refuse.
    fn is_done_already(&self, header: &Header) -> bool {
        matches!(self.guard, NameServerGuard::Alone(_))
            && header.code == DELETE_ROUTE
            && header.fields.get(signature::USER).is_some()
            && self.session.is_route_deleted(&header.fields)
    }

    /// A joined cluster's routes follow its catalog, and tools delete a topic there before its route. But the dashboard
    /// deletes the routes of a group's topics after each shard, and gives up at a refusal.
    fn must_keep_route(&self, header: &Header) -> bool {
        header.fields.get("topic").and_then(name::group_of).is_none()
            && self.session.is_route_of_catalog(&header.fields)
    }

    fn unhandled_requests(&self) -> Command {
        let cases = match (&self.guard, self.peer.unhandled()) {
            (NameServerGuard::Alone(_), Some(unhandled)) => unhandled.recent(),
            // A shard in the same process reports them as its own.
            _ => Vec::new(),
        };
        Command::success().json(&UnhandledRequests { cases })
    }
}

fn admit_by_grants(
    access: &AccessControl,
    authenticator: &mut Authenticator,
    header: &Header,
    body: &[u8],
) -> Result<Viewer> {
    if !access.settings().authenticates {
        return Ok(Viewer::default());
    }
    let caller = authenticator.authenticate(access, header, body)?;
    let caller = authenticator.exempt_if_listed(access, header, caller);
    match header.code {
        code if only_reads_routes(code) => access.authorize(&caller, &ReadRoutes)?,
        DELETE_ROUTE => {
            access.authorize(&caller, &DeleteRoute { topic: header.fields.get("topic").unwrap_or_default() })?;
        }
        NAME_SERVER_CONFIG => access.authorize(&caller, &InspectNameServer)?,
        CHANGE_NAME_SERVER_CONFIG | PUT_KV | DELETE_KV | WIPE_WRITE_PERM | ADD_WRITE_PERM => {
            access.authorize(&caller, &ChangeNameServer)?;
        }
        UNHANDLED_REQUESTS | REGISTER_BROKER | UNREGISTER_BROKER | BROKER_HEARTBEAT | DATA_VERSION | BROKER_MEMBERS => {
            access.authorize(&caller, &SpeakAsNode)?;
        }
        // A request that the name server comes to know stays closed until it is listed here.
        code => ensure!(!caller.needs_grants(), Unsupported, "request code {code} is not supported"),
    }
    Ok(caller.into())
}

fn admit_by_configuration(settings: &AccessSettings, header: &Header, body: &[u8]) -> Result<()> {
    if !settings.authenticates || only_reads_routes(header.code) {
        return Ok(());
    }
    let user = header.fields.get(signature::USER).and_then(|name| settings.initial_users.get(name));
    ensure!(
        user.is_some_and(|user| signature::is_signed(&user.password, header, body)),
        Forbidden,
        "this takes the name server's initAuthenticationUser or innerClientAuthenticationCredentials"
    );
    Ok(())
}

impl Session for Guarded {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        if let NameServerGuard::Joined(catalog) = &self.guard
            && matches!(header.code, CLUSTER_STATUS | DRAIN_CLUSTER_NODE | REMOVE_CLUSTER_NODE | PUT_TOPIC)
        {
            let catalog = self.catalog.get_or_insert_with(|| catalog.connection(&self.peer, Origin::Client));
            return catalog.request(header, body, replies);
        }
        let reply = match self.admit(header, body) {
            Ok(_) if header.code == DELETE_ROUTE && self.must_keep_route(header) => {
                error::to_reply(ErrorKind::TooLate.because("the topic still exists: delete it on its brokers"))
            }
            Ok(viewer) if matches!(header.code, TOPIC_NAMES | CLUSTER_TOPIC_NAMES) => {
                self.session.topic_names(header, |topic| viewer.knows(Resource::Topic(topic)))
            }
            Ok(_) if header.code == UNHANDLED_REQUESTS => self.unhandled_requests(),
            Ok(_) => return self.session.request(header, body, replies),
            Err(_) if self.is_done_already(header) => Command::success(),
            Err(error) if error.kind == ErrorKind::Unsupported => return replies.unsupported(header),
            Err(error) => error::to_reply(error),
        };
        replies.now(header.reply_to(), &reply);
    }

    fn end_of_read(&mut self, replies: &mut Replies) {
        self.authenticator.end_of_read();
        self.session.end_of_read(replies);
        if let Some(catalog) = &mut self.catalog {
            catalog.end_of_read(replies);
        }
    }

    fn caught_up(&mut self) {
        if let Some(catalog) = &mut self.catalog {
            catalog.caught_up();
        }
    }

    fn closed(&mut self) {
        self.session.closed();
    }
}
