//! Reading a request's body, and gathering its parameters from the path, the query and that body.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::StatusCode;
use axum::http::request::Parts;
use bytes::Bytes;
use ogive_model::{ErrorKind, Result};
use ogive_remoting::{Reservation, SharedAccount};
use serde_json::Value;
use tokio::time::timeout;

use super::connection::READ_TIMEOUT;
use crate::api::Reply;

/// How often a request is in memory on its way: in the pieces that came, in one piece, and as the shard takes it.
const COPIES: usize = 3;
/// An object under a longer name is not opened, since each of its members would get a copy of that name.
const MAX_PREFIX_BYTES: usize = 64;

/// How large a body may be.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub bytes: usize,
    /// What a refusal calls it.
    pub name: &'static str,
}

impl BodyLimit {
    /// For a body of parameters, which has room for a function filter.
    pub const OF_PARAMETERS: Self = Self { bytes: 1 << 20, name: "the limit for parameters" };
}

/// Waits until the connection has the memory for a request, and reads its body. The reservation holds that memory.
pub async fn read_body(
    head: &Parts,
    body: Body,
    limit: BodyLimit,
    account: &SharedAccount,
) -> Result<(Bytes, Reservation), Reply> {
    let head_bytes = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    // A body in chunks does not say how long it is.
    let claimed_bytes = body.size_hint().upper().and_then(|bytes| usize::try_from(bytes).ok());
    let expected_bytes = claimed_bytes.map_or(limit.bytes, |bytes| bytes.min(limit.bytes));
    let Ok(mut reservation) = timeout(READ_TIMEOUT, account.reserve(COPIES * (head_bytes + expected_bytes))).await
    else {
        return Err(account.budget().refuse().into());
    };

    reservation.set_in_transit(expected_bytes);
    let body = timeout(READ_TIMEOUT, axum::body::to_bytes(body, limit.bytes)).await;
    reservation.set_in_transit(0);
    let Ok(body) = body else {
        return Err(Reply::failure(StatusCode::REQUEST_TIMEOUT, "Timeout", "the body did not arrive within a minute"));
    };
    let Ok(body) = body else {
        let message = format!("the body is cut short or exceeds {} ({})", limit.name, limit.bytes);
        return Err(Reply::failure(StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", &message));
    };

    if body.len() < expected_bytes {
        reservation = account.charge(COPIES * (head_bytes + body.len()));
    }
    Ok((body, reservation))
}

/// A request's parameters, of which none is given twice.
#[derive(Default)]
pub struct Parameters(pub BTreeMap<String, String>);

impl Parameters {
    /// Those of the path and the query.
    pub async fn of_target(head: &mut Parts) -> Result<Self> {
        let path = RawPathParams::from_request_parts(head, &()).await;
        let path = path.map_err(|error| ErrorKind::Invalid.because(error))?;

        let mut parameters = Self::default();
        for (name, value) in &path {
            parameters.add(name.into(), value.into())?;
        }
        if let Some(query) = head.uri.query() {
            parameters.add_form(query.as_bytes())?;
        }
        Ok(parameters)
    }

    /// Adds those of a form or a JSON object. curl calls either a form, so the content type is not asked.
    pub fn add_body(&mut self, body: &[u8]) -> Result<()> {
        let body = body.trim_ascii();
        if !body.starts_with(b"{") {
            return self.add_form(body);
        }
        let object = serde_json::from_slice(body);
        self.add_json("", object.map_err(|error| ErrorKind::Invalid.because(format!("bad JSON: {error}")))?)
    }

    fn add_form(&mut self, form: &[u8]) -> Result<()> {
        for (name, value) in form_urlencoded::parse(form).into_owned() {
            self.add(name, value)?;
        }
        Ok(())
    }

    /// Nested names are joined by dots, and a list's items by commas.
    fn add_json(&mut self, name: &str, value: Value) -> Result<()> {
        match value {
            Value::Null => Ok(()),
            Value::Object(members) if name.len() <= MAX_PREFIX_BYTES => {
                for (member, value) in members {
                    let nested = if name.is_empty() { member } else { format!("{name}.{member}") };
                    self.add_json(&nested, value)?;
                }
                Ok(())
            }
            Value::Array(items) => {
                let texts: Vec<_> = items.into_iter().map(into_text).collect();
                self.add(name.into(), texts.join(","))
            }
            value => self.add(name.into(), into_text(value)),
        }
    }

    fn add(&mut self, name: String, value: String) -> Result<()> {
        match self.0.entry(name) {
            Entry::Vacant(free) => {
                free.insert(value);
                Ok(())
            }
            Entry::Occupied(taken) => {
                Err(ErrorKind::Invalid.because(format!("the parameter {} is given twice", taken.key())))
            }
        }
    }
}

fn into_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
