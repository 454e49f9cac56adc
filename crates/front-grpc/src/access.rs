//! Who a gRPC client is. Brokers judge the requests that its calls become, and the rest is judged here.

use ogive_broker::{Actions, Broker, Resource};
use ogive_protocol::Source;

use super::caller::Caller;
use super::status::{Code, Result};

/// The user who has signed a call, or nothing while access control is off. The header is like
/// `MQv2-HMAC-SHA1 Credential=NAME, SignedHeaders=x-mq-date-time, Signature=HEX`.
pub(super) fn authenticate<'a>(
    broker: &Broker,
    header: impl Fn(&str) -> Option<&'a str>,
    source: Source,
) -> Result<Option<String>> {
    if !broker.protection().authenticates {
        return Ok(None);
    }
    let parts = header("authorization").and_then(|text| text.strip_prefix("MQv2-HMAC-SHA1 ")).unwrap_or_default();
    let part = |start| parts.split(',').find_map(|part| part.trim().strip_prefix(start)).unwrap_or_default();
    let (name, date) = (part("Credential=").split('/').next().unwrap_or_default(), header("x-mq-date-time"));
    let caller = broker
        .authenticate(name, source, |password| date.is_some_and(|date| password.signed_text(date, part("Signature="))));
    Ok(Some(caller.map_err(|refusal| Code::Unauthenticated.because(refusal))?.name().into()))
}

impl Caller {
    /// Refuses unless its user may do one of `actions` to each of `resources`.
    pub fn may<'a>(&self, actions: Actions, resources: impl IntoIterator<Item = Resource<'a>>) -> Result<()> {
        let Some(user) = &self.client.identity.user else { return Ok(()) };
        let caller = self.connection.endpoint.gateway.broker.recognize(user, self.source())?;
        Ok(resources.into_iter().try_for_each(|resource| caller.may(actions, resource))?)
    }
}
