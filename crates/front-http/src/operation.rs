//! One route of the API: what it takes, what it gives, and who may call it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::http::Method;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ogive_broker::{Broker, Cause, Refusal, Result, Viewer};
use ogive_protocol::Source;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Console;
use crate::guard::Need;

/// A request, once it has been admitted. A follower passes it on to its leader as it is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// Which of the table's rows it is for.
    pub operation: String,
    /// From the path, the query and the body alike.
    pub parameters: BTreeMap<String, String>,
    pub from: SocketAddr,
    /// Who named `from`, if it is none of the trusted proxies.
    pub untrusted_proxy: Option<IpAddr>,
    pub local: SocketAddr,
    /// Its caller's name. A follower of an earlier release sends none.
    #[serde(default)]
    pub user: Option<String>,
    /// Only for an operation that takes it raw.
    #[serde(skip)]
    pub body: Bytes,
}

/// What a handler is given beside its parameters.
pub struct Call {
    pub console: Arc<Console>,
    pub broker: Arc<Broker>,
    pub request: Request,
    /// For whom its lists are made.
    pub viewer: Viewer,
    /// The parameters of the operation's family, without its prefix.
    pub family: BTreeMap<String, String>,
}

/// A status, and a body in JSON.
pub struct Answer(pub u16, pub Bytes);

impl Answer {
    pub fn failure(status: u16, error: &str, message: &str) -> Self {
        Self(status, serde_json::json!({ "error": error, "message": message }).to_string().into())
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.cause {
            Cause::Forbidden | Cause::Disabled => 403,
            Cause::NoTopic | Cause::NoGroup => 404,
            Cause::TooLate | Cause::Stale => 409,
            Cause::Busy => 429,
            Cause::Failed => 500,
            Cause::Unavailable => 503,
            _ => 400,
        };
        // The API has one name for both.
        let cause = if refusal.cause == Cause::Malformed { Cause::Invalid } else { refusal.cause };
        Self::failure(status, &format!("{cause:?}"), &refusal.text)
    }
}

type Handler = Box<dyn Fn(Call, &str) -> Result<BoxFuture<'static, Result<Vec<u8>>>> + Send + Sync>;

pub struct Operation {
    pub name: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub needs: Vec<Need>,
    /// Parameters such as `property.NAME`: their prefix, and what they mean.
    pub family: Option<(&'static str, &'static str)>,
    /// The body is a message's, and not more parameters.
    pub is_raw: bool,
    /// A follower answers it by itself.
    pub is_local: bool,
    pub takes: fn(&mut SchemaGenerator) -> Schema,
    pub gives: fn(&mut SchemaGenerator) -> Schema,
    handler: Handler,
}

impl Operation {
    /// `route` is a method and a path.
    pub fn new<I, O, F>(
        name: &'static str,
        route: &'static str,
        needs: Vec<Need>,
        summary: &'static str,
        handler: fn(Call, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let handler: Handler = Box::new(move |call, query| {
            let encode = |output: O| serde_json::to_vec(&output).map_err(|error| Cause::Failed.because(error));
            Ok(handler(call, parse(query)?).map(move |output| output.and_then(encode)).boxed())
        });
        let (method, takes, gives) = (method.parse().unwrap_or_default(), I::json_schema, O::json_schema);
        Self { name, method, path, summary, needs, family: None, is_raw: false, is_local: false, takes, gives, handler }
    }

    pub fn family(self, prefix: &'static str, meaning: &'static str) -> Self {
        Self { family: Some((prefix, meaning)), ..self }
    }

    pub fn raw(self) -> Self {
        Self { is_raw: true, ..self }
    }

    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// Carries a request out on this node.
    pub async fn run(&self, console: &Arc<Console>, request: Request) -> Result<Bytes> {
        let (mut own, mut family) = (Vec::new(), BTreeMap::new());
        for (name, value) in &request.parameters {
            match self.family.and_then(|(prefix, _)| name.strip_prefix(prefix)?.strip_prefix('.')) {
                Some(member) => drop(family.insert(member.into(), value.clone())),
                None => own.push((name, value)),
            }
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(own).finish();
        let broker = console.node.broker.clone();
        let source = Source::new(request.from, request.untrusted_proxy);
        let caller = request.user.as_ref().map(|user| broker.recognize(user, source)).transpose()?;
        let viewer = caller.map_or_else(Viewer::default, Viewer::from);
        let call = Call { console: console.clone(), broker, request, viewer, family };
        Ok((self.handler)(call, &query)?.await?.into())
    }
}

pub fn parse<I: DeserializeOwned>(query: &str) -> Result<I> {
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes())))
        .map_err(|error| Cause::Invalid.because(format!("bad parameter: {error}")))
}

/// Declares the parameters of operations.
macro_rules! inputs {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $item
    )*};
}

/// Declares what operations answer.
macro_rules! outputs {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, serde::Serialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}
pub(crate) use {inputs, outputs};
