//! Access control for a name server. Apache's has none, so clients may ask for routes without a signature.

use std::sync::Arc;

use ogive_broker::{Access, Broker, Cause, Resource, Result};
use ogive_cluster::NameServerSession;
use ogive_protocol::body::UnhandledRequests;
use ogive_protocol::code::request;
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::signature;
use ogive_remoting::{Peer, Replies, Session, Unhandled};

use super::{Guard, Party, rules};
use crate::remoting::refuse;

/// Who decides what may be asked of a name server.
#[derive(Clone)]
pub enum Warden {
    /// The broker in the same process, by its users and their grants.
    Broker(Arc<Broker>),
    /// A name server on its own knows only its configuration's users. They may do anything, and anyone may read routes.
    Alone(Arc<Access>),
}

impl Warden {
    /// Puts itself before a name server's session with `peer`.
    pub fn guard(&self, peer: &Peer, session: NameServerSession) -> impl Session + use<> {
        Guarded {
            warden: self.clone(),
            guard: Guard::new(Party::Client, peer.source()),
            session,
            unhandled: peer.unhandled().cloned(),
        }
    }
}

struct Guarded {
    warden: Warden,
    guard: Guard,
    session: NameServerSession,
    unhandled: Option<Unhandled>,
}

impl Guarded {
    /// Tools follow a topic's deletion with that of its route, as a user whom only the brokers know. The brokers have
    /// taken the route away by then, so there is nothing to refuse.
    fn is_done_already(&self, header: &Header) -> bool {
        let names_user = header.fields.get(signature::USER).is_some();
        header.code == request::DELETE_ROUTE && names_user && self.session.is_route_deleted(&header.fields)
    }

    fn admit(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        match &self.warden {
            _ if header.code == request::ROUTE => Ok(()),
            Warden::Broker(broker) => self.guard.admit(broker, header, body).map(drop),
            Warden::Alone(access) if !access.authenticates || rules::only_reads_routes(header.code) => Ok(()),
            Warden::Alone(access) => {
                let user = header.fields.get(signature::USER).and_then(|name| access.initial.get(name));
                let why = "this takes the name server's initAuthenticationUser or innerClientAuthenticationCredentials";
                user.filter(|user| user.password.signed(header, body)).map(drop).ok_or(Cause::Forbidden.because(why))
            }
        }
    }
}

impl Session for Guarded {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        let lists_topics = matches!(header.code, request::TOPIC_NAMES | request::CLUSTER_TOPIC_NAMES);
        match (self.admit(header, body), &self.warden) {
            (Ok(()), Warden::Broker(broker)) if lists_topics => {
                let viewer = self.guard.viewer(broker, header);
                let names = self.session.topic_names(header, |topic| viewer.knows(Resource::Topic(topic)));
                replies.now(header.reply_to(), &names);
            }
            (Ok(()), warden) if header.code == request::UNHANDLED_REQUESTS => {
                // A broker in the same process reports them as its own.
                let own = self.unhandled.as_ref().filter(|_| matches!(warden, Warden::Alone(_)));
                let cases = own.map(Unhandled::recent).unwrap_or_default();
                replies.now(header.reply_to(), &Command::success().json(&UnhandledRequests { cases }));
            }
            (Ok(()), _) => self.session.request(header, body, replies),
            (Err(_), Warden::Alone(_)) if self.is_done_already(header) => {
                replies.now(header.reply_to(), &Command::success());
            }
            (Err(refusal), _) if refusal.cause == Cause::Unsupported => replies.unsupported(header),
            (Err(refusal), _) => replies.now(header.reply_to(), &refuse(refusal)),
        }
    }

    fn end_of_read(&mut self, replies: &mut Replies) {
        self.guard.end_of_read();
        self.session.end_of_read(replies);
    }

    fn closed(&mut self) {
        self.session.closed();
    }
}
