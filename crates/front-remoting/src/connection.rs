//! One connection: who asks, which handler takes the request, and what is said when that refuses it.

use std::sync::Arc;
use std::task::Waker;

use ogive_model::{Error, ErrorKind, Result};
use ogive_node::Protocol;
use ogive_protocol::code::request;
use ogive_protocol::error;
use ogive_protocol::frame::Header;
use ogive_remoting::{Peer, Reason, Replies};
use ogive_service::session::vouch;
use ogive_service::{Caller, Origin, Pipeline, Service, Session};
use tokio_util::sync::CancellationToken;

use crate::authenticate::Authenticator;
use crate::channel::Channel;
use crate::handlers::{self, AwaitedSends};
use crate::request::{Client, Request};
use crate::{ForwardedHttp, exchange};

pub(crate) struct Connection {
    client: Arc<Client>,
    channel: Arc<Channel>,
    pipeline: Pipeline,
    /// Set while access control is on.
    authenticator: Option<Authenticator>,
    sends: AwaitedSends,
    /// A node that passes requests on says when its client has gone. Without that, it is the node that has.
    has_client_left: bool,
}

impl Connection {
    /// Cancelling `holds` ends the holds of its requests.
    pub fn new(
        service: &Arc<Service>,
        forwarded_http: Option<Arc<ForwardedHttp>>,
        peer: &Peer,
        origin: Origin,
        holds: CancellationToken,
    ) -> Self {
        let authenticates = service.access().settings().authenticates;
        let channel = Arc::new(Channel::new(peer.clone(), authenticates.then(|| Arc::downgrade(service.access()))));
        let connection = service.node().connect(Protocol::Remoting, channel.clone());
        let session = Session::new(service.clone(), connection, origin, peer.closing_token()).until(holds);
        let pipeline = session.pipeline();
        let store_host = service.address().socket(peer.local_address().ip());
        Self {
            client: Arc::new(Client { session, peer: peer.clone(), origin, store_host, forwarded_http }),
            channel,
            pipeline,
            authenticator: authenticates.then(|| Authenticator::new(origin, peer.source())),
            sends: AwaitedSends::default(),
            has_client_left: origin == Origin::Client,
        }
    }

    pub fn behind_gateway(service: &Arc<Service>, peer: &Peer, holds: CancellationToken) -> Self {
        Self::new(service, None, peer, Origin::Client, holds)
    }

    /// Whether this node leads, and goes on doing so for the requests of the current read.
    #[inline]
    pub fn admit(&mut self) -> bool {
        self.pipeline.admit()
    }

    /// Its client is served by another way from now on.
    pub fn hand_on(self) {
        self.client.session.lose();
    }

    #[inline]
    fn caller(&mut self, header: &Header, body: &[u8]) -> Result<Caller> {
        let Some(authenticator) = &mut self.authenticator else {
            return Ok(Caller::unchecked(self.client.peer.source()));
        };
        let access = self.client.service().access();
        let caller = authenticator.authenticate(access, header, body)?;
        if matches!(header.code, request::HEARTBEAT | request::LEAVE) {
            self.channel.note_user(&caller);
        }
        Ok(authenticator.exempt_if_listed(access, header, caller))
    }

    #[inline]
    fn handle(&mut self, header: &Header, body: &[u8], replies: &mut Replies) -> Result<()> {
        if self.client.origin == Origin::Follower {
            match header.code {
                request::HEARTBEAT => self.channel.note_forwarded_client(vouch::named_client(header)),
                request::CLIENT_LEFT => {
                    self.has_client_left = true;
                    return Ok(());
                }
                _ => {}
            }
        }
        let caller = self.caller(header, body)?;
        let mut request =
            Request { header, body, caller: &caller, client: &self.client, pipeline: &mut self.pipeline, replies };
        handlers::handle(&mut request, &mut self.sends)
    }

    /// Answers a request that got no further than its decoding, its check or its routing.
    #[cold]
    fn refuse(&self, header: &Header, error: Error, replies: &mut Replies) {
        let service = self.client.service();
        let reason = match error.kind {
            ErrorKind::Malformed => Some(Reason::Malformed),
            ErrorKind::Unsupported => Some(Reason::Unsupported),
            _ => None,
        };
        if let Some(reason) = reason {
            let source = match vouch::named_client(header) {
                Some(address) if self.client.origin == Origin::Follower => address.into(),
                _ => self.client.peer.source(),
            };
            service.unhandled().note_request(source, header, reason, &error.text);
        }
        let reply = error::to_reply(error);
        let meter = service.meter();
        meter.end(meter.begin(), 1, || exchange::answered(header.code, header.reply_to().is_none(), &reply.header));
        replies.now(header.reply_to(), &reply);
    }
}

impl ogive_remoting::Session for Connection {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        if let Err(error) = self.handle(header, body, replies) {
            self.refuse(header, error, replies);
        }
    }

    fn takes_what_it_returns(&self, header: &Header) -> bool {
        header.code == request::POP
    }

    fn end_of_read(&mut self, replies: &mut Replies) {
        if let Some(authenticator) = &mut self.authenticator {
            authenticator.end_of_read();
        }
        self.sends.submit(&self.client, &mut self.pipeline, replies);
        self.pipeline.end_of_read();
    }

    fn caught_up(&mut self) {
        self.pipeline.caught_up();
    }

    fn takes_requests(&self, _: &Waker) -> bool {
        self.pipeline.takes_requests()
    }

    fn closed(&mut self) {
        if self.has_client_left { self.client.session.close() } else { self.client.session.lose() }
    }
}
