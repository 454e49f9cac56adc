//! Who may ask: not another site's page, nobody under a name that is not the node's, and only its users.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_model::Source;
use ogive_service::Caller;

use super::HttpFront;
use crate::api::Reply;

/// Checks what every request must pass, and says who its caller is.
pub fn admit(front: &HttpFront, request: &Parts, source: Source) -> Result<Caller, Reply> {
    // A page whose own name was pointed at this machine is same-origin to its browser, but sends that name.
    let host = header_text(request, header::HOST.as_str()).unwrap_or_default();
    if !is_own_host(front, host) {
        let message = format!("this broker does not answer to the host {host:?}: add its name to httpAllowedHosts");
        return Err(Reply::failure(StatusCode::FORBIDDEN, "ForeignHost", &message));
    }

    // A link from elsewhere may open the console, which changes nothing by loading.
    let is_link = request.method == Method::GET && request.uri.path() == "/";
    if !is_same_site(request, host) && !is_link {
        let message = "requests from another site's pages are refused";
        return Err(Reply::failure(StatusCode::FORBIDDEN, "CrossSite", message));
    }

    // Credentials that cannot be read count as none, which access control refuses if it is on.
    let (user, guess) = basic_credentials(request).unwrap_or_default();
    let caller = front.service.access().authenticate(&user, source, |password| password.is(&guess));
    caller.map_err(|error| Reply::failure(StatusCode::UNAUTHORIZED, "Unauthenticated", &error.text))
}

/// A value that is no text is given as `?`, so that it passes no check and does not count as absent either.
fn header_text<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    Some(request.headers.get(name)?.to_str().unwrap_or("?"))
}

fn is_own_host(front: &HttpFront, host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    if host.contains('@') {
        return false;
    }
    let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
    if name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
        return true;
    }

    let advertised = front.service.address();
    let mut allowed = front.allowed_hosts.iter().chain(&advertised.host);
    allowed.any(|allowed| match allowed.to_ascii_lowercase().strip_prefix('*') {
        Some(end) => name.ends_with(end),
        None => name.eq_ignore_ascii_case(allowed),
    })
}

/// A request that says nothing of its origin comes from no browser.
fn is_same_site(request: &Parts, host: &str) -> bool {
    if let Some(site) = header_text(request, "sec-fetch-site") {
        return matches!(site, "same-origin" | "none");
    }
    match header_text(request, header::ORIGIN.as_str()) {
        Some(origin) => origin.split_once("://").is_some_and(|(_, named)| named.eq_ignore_ascii_case(host)),
        None => true,
    }
}

/// The user and the password of HTTP Basic.
fn basic_credentials(request: &Parts) -> Option<(String, String)> {
    let (scheme, encoded) = header_text(request, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    Some((user.into(), password.into()))
}
