//! One route of the API: what it takes, what it gives, and its handler.

use std::collections::BTreeMap;

use axum::http::Method;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ogive_model::{ErrorKind, Result};
use ogive_service::access::Need;
use ogive_service::{Caller, Policy, Session, Waits};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Call, EarlyEnd, Handled};
use super::joined::Spread;
use super::reply::Reply;
use super::request::ApiRequest;

/// What the body of a request holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyKind {
    /// More parameters, as a form or a JSON object.
    Parameters,
    /// The body of a message.
    Message,
}

/// Parameters whose names the client chooses, such as `property.NAME`.
#[derive(Debug, Clone, Copy)]
pub struct Prefix {
    /// What stands before the dot.
    pub name: &'static str,
    /// What such a parameter does, for the API's description.
    pub meaning: &'static str,
}

/// A request's parameters, split by the route's prefix.
struct Parameters {
    /// Those that the route declares, as a query.
    declared: String,
    prefixed: BTreeMap<String, String>,
}

type Handler = Box<dyn Fn(Session, Caller, ApiRequest, Parameters) -> BoxFuture<'static, Result<Reply>> + Send + Sync>;

pub struct Route {
    /// Its `operationId`, by which the console and a follower name it.
    pub name: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub prefix: Option<Prefix>,
    pub body: BodyKind,
    /// What its caller must be allowed.
    pub needs: &'static [Need],
    /// Whether it may wait for messages.
    pub is_held: bool,
    /// How it is carried out in a joined cluster.
    pub spread: Spread,
    pub input_schema: fn(&mut SchemaGenerator) -> Schema,
    pub output_schema: fn(&mut SchemaGenerator) -> Schema,
    handler: Handler,
}

impl Route {
    /// The types of `handle` say which operation the route stands for, what it takes and what it gives.
    pub(super) fn new<O, Input, Output, F>(
        name: &'static str,
        method: Method,
        path: &'static str,
        handle: fn(Call<O>, Input) -> F,
        spread: Spread,
        summary: &'static str,
    ) -> Self
    where
        O: Policy + 'static,
        Input: DeserializeOwned + JsonSchema + 'static,
        Output: Serialize + JsonSchema + 'static,
        F: Future<Output = Handled<Output>> + Send + 'static,
    {
        let handler: Handler = Box::new(move |session, caller, request, parameters| {
            let call = Call::new(session, caller, request, parameters.prefixed);
            match parse(&parameters.declared) {
                Ok(input) => handle(call, input).map(reply_of).boxed(),
                Err(error) => std::future::ready(Err(error)).boxed(),
            }
        });
        Self {
            name,
            method,
            path,
            summary,
            prefix: None,
            body: BodyKind::Parameters,
            needs: O::NEEDS,
            is_held: O::WAITS == Waits::Messages,
            spread,
            input_schema: Input::json_schema,
            output_schema: Output::json_schema,
            handler,
        }
    }

    pub(super) fn with_prefix(self, name: &'static str, meaning: &'static str) -> Self {
        Self { prefix: Some(Prefix { name, meaning }), ..self }
    }

    pub(super) fn with_message_body(self) -> Self {
        Self { body: BodyKind::Message, ..self }
    }

    pub(super) async fn run(&self, session: Session, caller: Caller, request: ApiRequest) -> Result<Reply> {
        let parameters = self.split(&request.parameters);
        (self.handler)(session, caller, request, parameters).await
    }

    fn split(&self, parameters: &BTreeMap<String, String>) -> Parameters {
        let mut declared = form_urlencoded::Serializer::new(String::new());
        let mut prefixed = BTreeMap::new();
        for (name, value) in parameters {
            if let Some(prefix) = self.prefix
                && let Some((first, rest)) = name.split_once('.')
                && first == prefix.name
            {
                prefixed.insert(rest.into(), value.clone());
            } else {
                declared.append_pair(name, value);
            }
        }
        Parameters { declared: declared.finish(), prefixed }
    }
}

fn parse<Input: DeserializeOwned>(query: &str) -> Result<Input> {
    let deserializer = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    let parsed = serde_path_to_error::deserialize(deserializer);
    parsed.map_err(|error| ErrorKind::Invalid.because(format!("bad parameter: {error}")))
}

fn reply_of<Output: Serialize>(handled: Handled<Output>) -> Result<Reply> {
    match handled {
        Ok(output) => Ok(Reply::ok(&output)),
        Err(EarlyEnd::Forwarded(frame)) => Ok(Reply::from_frame(*frame)),
        Err(EarlyEnd::Error(error)) => Err(error),
    }
}
