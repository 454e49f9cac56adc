//! Who has sent a request, by its signature.

use ogive_model::access::Password;
use ogive_model::{ErrorKind, Result, Source};
use ogive_protocol::frame::Header;
use ogive_protocol::signature;
use ogive_service::session::vouch;
use ogive_service::{AccessControl, Caller, Origin};

/// Checks the requests of one connection.
pub(crate) struct Authenticator {
    origin: Origin,
    source: Source,
    /// Kept for one read, whose requests then look their user up only once.
    caller: Option<Caller>,
}

impl Authenticator {
    pub fn new(origin: Origin, source: Source) -> Self {
        Self { origin, source, caller: None }
    }

    pub fn end_of_read(&mut self) {
        self.caller = None;
    }

    /// Who has sent the request. If that cannot be proven, the refusal is logged.
    pub fn authenticate(&mut self, access: &AccessControl, header: &Header, body: &[u8]) -> Result<Caller> {
        let caller = match self.origin {
            Origin::Client => self.signer(access, header, body),
            // A follower has checked its client, and names it only where the leader has something left to check.
            Origin::Follower => match named_caller(access, header) {
                None => Ok(Caller::unchecked(self.source)),
                Some(Err(_)) if access.settings().unauthenticated.contains(header.code) => {
                    Ok(access.stranger(self.source))
                }
                Some(caller) => caller,
            },
        };
        if let Err(error) = &caller {
            access.log_refusal(header.code, self.source, error);
        }
        caller
    }

    /// The caller as the operation's check must see it: the configuration may exempt a request from grants by its code.
    pub fn exempt_if_listed(&self, access: &AccessControl, header: &Header, caller: Caller) -> Caller {
        if self.origin == Origin::Client && access.settings().unauthorized.contains(header.code) {
            return Caller::unchecked(caller.source());
        }
        caller
    }

    fn signer(&mut self, access: &AccessControl, header: &Header, body: &[u8]) -> Result<Caller> {
        let name = header.fields.get(signature::USER).unwrap_or_default();
        let proves = |password: &Password| signature::is_signed(password, header, body);
        if name == vouch::NODE_USER {
            return self.client_of_node(access, header, proves);
        }
        if let Some(known) = self.caller.as_ref().filter(|known| known.is(name, proves)) {
            return Ok(known.clone());
        }
        let caller = match access.authenticate(name, self.source, proves) {
            Err(_) if access.settings().unauthenticated.contains(header.code) => access.stranger(self.source),
            result => result?,
        };
        self.caller = Some(caller.clone());
        Ok(caller)
    }

    /// The client for which another node speaks, such as a gRPC endpoint or a slave.
    fn client_of_node(
        &self,
        access: &AccessControl,
        header: &Header,
        proves: impl FnOnce(&Password) -> bool,
    ) -> Result<Caller> {
        let settings = access.settings();
        let is_node = settings.is_white(self.source) || settings.cluster_secret.as_ref().is_some_and(proves);
        if is_node && let Some(caller) = named_caller(access, header) {
            return caller;
        }
        Err(ErrorKind::Forbidden.because("the brokers' clusterSecret differs, or is not set"))
    }
}

fn named_caller(access: &AccessControl, header: &Header) -> Option<Result<Caller>> {
    let (name, source) = vouch::named_user(header)?;
    Some(access.recognize(name, source))
}
