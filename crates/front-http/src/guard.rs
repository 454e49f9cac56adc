//! Who may ask: not another site's page, nobody under a name that is not the broker's, and only its users.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Method, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_broker::{Actions, Caller, Cause, Refusal, Resource};
use ogive_protocol::name;

use crate::Console;
use crate::http::Ends;
use crate::operation::Answer;

/// A permission: any one of some actions, on the topic or group that the parameters name, or else on all of them.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    Cluster(Actions),
    Topic(Actions),
    Group(Actions),
    /// On the group's dead-letter topic.
    DeadLetters(Actions),
}

impl Need {
    pub fn describe(&self) -> String {
        let (kind, actions) = match self {
            Self::Cluster(actions) => ("Cluster", actions),
            Self::Topic(actions) => ("Topic", actions),
            Self::Group(actions) => ("Group", actions),
            Self::DeadLetters(actions) => ("the group's dead-letter Topic", actions),
        };
        format!("{} on {kind}", actions.names().join(" or "))
    }
}

/// Checks what every request must pass, and leaves its [`Caller`] in it.
pub fn admit(console: &Console, request: &mut Parts) -> Result<(), Answer> {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    // A page whose own name was pointed at this machine is same-origin to its browser, but sends that name.
    let host = header(header::HOST.as_str()).unwrap_or_default();
    if !is_own(console, host) {
        let message = format!("this broker does not answer to the host {host:?}: add its name to httpAllowedHosts");
        return Err(Answer::failure(403, "ForeignHost", &message));
    }
    let is_same_site = match (header("sec-fetch-site"), header(header::ORIGIN.as_str())) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, named)| named.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    // A link from elsewhere may open the console, which changes nothing by loading.
    let is_link = request.method == Method::GET && request.uri.path() == "/";
    if !is_same_site && !is_link {
        return Err(Answer::failure(403, "CrossSite", "requests from another site's pages are refused"));
    }
    let basic = header(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let basic = basic.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
    let pair =
        basic.and_then(|(_, pair)| String::from_utf8(STANDARD.decode(pair.trim()).ok()?).ok()).unwrap_or_default();
    let (user, guess) = pair.split_once(':').unwrap_or_default();
    let Ends { from, .. } =
        request.extensions.get().ok_or_else(|| Cause::Failed.because("the request has no source"))?;
    let caller = console.node.broker.authenticate(user, *from, |password| password.is(guess));
    request.extensions.insert(caller.map_err(|refusal| Answer::failure(401, "Unauthenticated", &refusal.text))?);
    Ok(())
}

fn is_own(console: &Console, host: &str) -> bool {
    let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
    let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
    let names = console.node.allowed_hosts.iter().chain(&console.node.address.host).map(String::as_str);
    let matches = |allowed: &str| match allowed.to_ascii_lowercase().strip_prefix('*') {
        Some(end) => name.ends_with(end),
        None => name.eq_ignore_ascii_case(allowed),
    };
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.chain(["localhost"]).any(matches)
}

/// Checks that the request's user has every permission.
pub fn authorize(request: &Parts, needs: &[Need], parameters: &BTreeMap<String, String>) -> Result<(), Refusal> {
    let caller: &Caller =
        request.extensions.get().ok_or_else(|| Cause::Forbidden.because("the request has no user"))?;
    let named = |parameter| parameters.get(parameter).map_or("*", String::as_str);
    needs.iter().try_for_each(|need| match *need {
        Need::Cluster(actions) => caller.may(actions, Resource::Cluster),
        Need::Topic(actions) => caller.may(actions, Resource::Topic(named("topic"))),
        Need::Group(actions) => caller.may(actions, Resource::Group(named("group"))),
        Need::DeadLetters(actions) => caller.may(actions, Resource::Topic(&name::dead_letter_topic(named("group")))),
    })
}
