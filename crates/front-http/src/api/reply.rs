//! What the API answers, and how that travels from a leader to its follower.

use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use ogive_model::{Error, ErrorKind};
use ogive_protocol::code::reply;
use ogive_protocol::frame::Command;
use serde::Serialize;

/// A status, and a body in JSON.
pub struct Reply {
    pub status: StatusCode,
    json: Bytes,
}

impl Reply {
    pub fn ok(output: &impl Serialize) -> Self {
        Self::new(StatusCode::OK, output)
    }

    /// `error` is a name for programs, and `message` a sentence for people.
    pub fn failure(status: StatusCode, error: &str, message: &str) -> Self {
        Self::new(status, &serde_json::json!({ "error": error, "message": message }))
    }

    #[expect(clippy::expect_used, reason = "no output has a map whose keys JSON cannot hold")]
    fn new(status: StatusCode, output: &impl Serialize) -> Self {
        Self { status, json: serde_json::to_vec(output).expect("an output can be written as JSON").into() }
    }

    pub(super) fn json(&self) -> &[u8] {
        &self.json
    }

    pub(super) fn into_frame(self) -> Command {
        Command::success().field("status", u32::from(self.status.as_u16())).body(self.json)
    }

    /// The leader's reply. A frame that is no success comes from a leader that has not run the route, or has cut it off.
    pub(super) fn from_frame(frame: Command) -> Self {
        if frame.header.code != reply::SUCCESS {
            let kind = if was_cut_off(&frame) { ErrorKind::Failed } else { ErrorKind::Unavailable };
            return kind.because(frame.header.remark).into();
        }
        let status = frame.header.fields.get("status").and_then(|status| status.parse().ok());
        Self { status: status.unwrap_or(StatusCode::BAD_GATEWAY), json: frame.body }
    }
}

/// Whether the leader has given a forwarded request up, as it does when it hands over. A route's own errors come in a
/// frame that is a success.
pub(super) fn was_cut_off(frame: &Command) -> bool {
    frame.header.code == reply::ERROR
}

/// The API's names for errors are part of its contract, so they do not follow the names of the kinds.
impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let (status, name) = match error.kind {
            ErrorKind::Malformed | ErrorKind::Invalid => (StatusCode::BAD_REQUEST, "Invalid"),
            ErrorKind::Unsupported => (StatusCode::BAD_REQUEST, "Unsupported"),
            ErrorKind::BadMessage | ErrorKind::WrongMessageType => (StatusCode::BAD_REQUEST, "BadMessage"),
            ErrorKind::BadFilter => (StatusCode::BAD_REQUEST, "BadFilter"),
            ErrorKind::NoSubscription => (StatusCode::BAD_REQUEST, "NoSubscription"),
            ErrorKind::StaleSubscription => (StatusCode::BAD_REQUEST, "StaleSubscription"),
            ErrorKind::Disabled => (StatusCode::FORBIDDEN, "Disabled"),
            ErrorKind::Forbidden => (StatusCode::FORBIDDEN, "Forbidden"),
            ErrorKind::NoTopic => (StatusCode::NOT_FOUND, "NoTopic"),
            ErrorKind::NoGroup => (StatusCode::NOT_FOUND, "NoGroup"),
            ErrorKind::StaleReceipt => (StatusCode::CONFLICT, "Stale"),
            ErrorKind::TooLate => (StatusCode::CONFLICT, "TooLate"),
            ErrorKind::Busy => (StatusCode::TOO_MANY_REQUESTS, "Busy"),
            ErrorKind::NotLeader | ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "Unavailable"),
            ErrorKind::Failed => (StatusCode::INTERNAL_SERVER_ERROR, "Failed"),
        };
        Self::failure(status, name, &error.text)
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let body = [&self.json, b"\n".as_slice()].concat();
        let mut response = (self.status, [(CONTENT_TYPE, "application/json")], body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="Ogive", charset="UTF-8""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
