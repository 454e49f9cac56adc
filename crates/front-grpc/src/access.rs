//! Who makes a call. What that user may do is for the service to say, or for the node that is asked.

use http::HeaderMap;
use ogive_model::Source;
use ogive_model::access::Password;
use ogive_protocol::signature::is_text_signed;
use ogive_service::{AccessControl, Caller};

use crate::proto::Code;
use crate::status::Result;

/// The text of a header. One that is missing, or is no text, counts as empty.
pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let Some(value) = headers.get(name) else { return "" };
    str::from_utf8(value.as_bytes()).unwrap_or("")
}

/// The user who has signed a call, or nothing while access control is off. The header is like
/// `MQv2-HMAC-SHA1 Credential=NAME, SignedHeaders=x-mq-date-time, Signature=HEX`.
pub(crate) fn authenticate(access: &AccessControl, headers: &HeaderMap, source: Source) -> Result<Option<String>> {
    if !access.settings().authenticates {
        return Ok(None);
    }
    let parts = header(headers, "authorization").strip_prefix("MQv2-HMAC-SHA1 ").unwrap_or("");
    let part = |start| parts.split(',').find_map(|part| part.trim().strip_prefix(start)).unwrap_or("");
    let credential = part("Credential=");
    let name = credential.split_once('/').map_or(credential, |(name, _)| name);
    let date = header(headers, "x-mq-date-time");

    let proves = |password: &Password| !date.is_empty() && is_text_signed(password, date, part("Signature="));
    match access.authenticate(name, source, proves) {
        Ok(caller) => Ok(Some(caller.name().into())),
        Err(error) => Err(Code::Unauthenticated.because(error)),
    }
}

/// A user who has proven who it is, and the address of its call. A client's calls may come from several addresses, and
/// each is judged by its own.
#[derive(Clone, Copy)]
pub(crate) struct Requester<'a> {
    /// Nothing while access control is off.
    pub user: Option<&'a str>,
    pub source: Source,
}

impl Requester<'_> {
    /// The user as it is now. A call may last for hours, so the result is not kept.
    pub fn caller(self, access: &AccessControl) -> ogive_model::Result<Caller> {
        match self.user {
            Some(user) => access.recognize(user, self.source),
            None => Ok(Caller::unchecked(self.source)),
        }
    }

    /// The same for the operation that has this code in Remoting, by which `authorizationWhitelist` names it.
    pub fn caller_for(self, access: &AccessControl, code: i32) -> ogive_model::Result<Caller> {
        let caller = self.caller(access)?;
        if caller.needs_grants() && access.settings().unauthorized.contains(code) {
            return Ok(Caller::unchecked(self.source));
        }
        Ok(caller)
    }
}
