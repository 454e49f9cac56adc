//! A request to the API, and how it travels from a follower to its leader.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use ogive_model::{ErrorKind, Result, Source};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use serde::{Deserialize, Serialize};

/// A request whose sender is known. A follower forwards it whole, as JSON that nodes of every release must understand.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ApiRequest {
    /// The name of its route.
    #[serde(rename = "operation")]
    pub route: String,
    /// From the path, the query and the body alike.
    pub parameters: BTreeMap<String, String>,
    /// The client's address.
    pub from: SocketAddr,
    /// Who named `from`, if it is none of the trusted proxies.
    pub untrusted_proxy: Option<IpAddr>,
    /// The address that the client has connected to.
    pub local: SocketAddr,
    /// Its caller's name. A follower of an earlier release sends none.
    #[serde(default)]
    pub user: Option<String>,
    /// A list is to ignore `skip` and `limit`, because it will be merged with those of other shards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_whole_list: bool,
    /// Empty unless the route takes a message's body.
    #[serde(skip)]
    pub body: Bytes,
}

impl ApiRequest {
    pub(super) fn set(&mut self, parameter: &str, value: impl ToString) {
        self.parameters.insert(parameter.into(), value.to_string());
    }

    pub(super) fn source(&self) -> Source {
        Source::new(self.from, self.untrusted_proxy)
    }

    #[expect(clippy::expect_used, reason = "it holds only texts and addresses")]
    pub(super) fn to_frame(&self) -> Command {
        let json = serde_json::to_string(self).expect("a request can be written as JSON");
        Command::new(request::RELAY_HTTP).field("request", json).body(self.body.clone())
    }

    pub(super) fn from_frame(frame: Command) -> Result<Self> {
        let json = frame.header.fields.text("request")?;
        let request: Self = serde_json::from_str(json).map_err(|error| ErrorKind::Invalid.because(error))?;
        Ok(Self { body: frame.body, ..request })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_travels_as_release_e5b42e1_writes_it() {
        let json = r#"{"operation":"send","parameters":{"topic":"orders"},"from":"10.0.0.1:5","untrusted_proxy":null,"local":"10.0.0.2:9880","user":"ann"}"#;
        let frame = Command::new(request::RELAY_HTTP).field("request", json).body("hello");
        let again = ApiRequest::from_frame(frame).unwrap().to_frame();
        assert_eq!(again.header.fields.get("request"), Some(json));
        assert_eq!(again.body, "hello");
    }
}
