//! Access control for a name server. Apache's has none, so clients may ask for routes without a signature.

use std::sync::Arc;

use ogive_broker::{Access, Broker, Cause, Result};
use ogive_protocol::code::request;
use ogive_protocol::frame::Header;
use ogive_protocol::signature;
use ogive_remoting::{Peer, Replies, Session};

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
    pub fn guard<S: Session>(&self, peer: &Peer, session: S) -> impl Session + use<S> {
        Guarded { warden: self.clone(), guard: Guard::new(Party::Client, peer.address().ip()), session }
    }
}

struct Guarded<S> {
    warden: Warden,
    guard: Guard,
    session: S,
}

impl<S> Guarded<S> {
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

impl<S: Session> Session for Guarded<S> {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        match self.admit(header, body) {
            Ok(()) => self.session.request(header, body, replies),
            Err(refusal) => replies.now(header.reply_to(), &refuse(refusal)),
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
