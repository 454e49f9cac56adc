//! gRPC's own statuses.

use std::borrow::Cow;

use http::HeaderValue;
use ogive_remoting::Reason;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

/// Of a failure's text, which travels in a header.
const MAX_TEXT_BYTES: usize = 1024;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

const CANCELLED: u16 = 1;
const INVALID_ARGUMENT: u16 = 3;
const DEADLINE_EXCEEDED: u16 = 4;
const NOT_FOUND: u16 = 5;
const RESOURCE_EXHAUSTED: u16 = 8;
const UNIMPLEMENTED: u16 = 12;
const UNAVAILABLE: u16 = 14;

/// Ends a call that cannot be answered in the service's terms.
#[derive(PartialEq)]
pub(crate) struct Failure {
    pub code: u16,
    pub text: Cow<'static, str>,
}

impl Failure {
    pub const UNKNOWN_METHOD: Self = Self::new(UNIMPLEMENTED, "this method is not supported");
    pub const UNKNOWN_SERVICE: Self = Self::new(NOT_FOUND, "no service has this name");
    pub const STOPPING: Self = Self::new(UNAVAILABLE, "this node is stopping");
    pub(super) const GONE: Self = Self::new(CANCELLED, "the stream has ended");
    pub(super) const MALFORMED: Self = Self::new(INVALID_ARGUMENT, "the request is malformed");
    pub(super) const SLOW: Self = Self::new(DEADLINE_EXCEEDED, "the client is too slow");
    pub(super) const COMPRESSED: Self = Self::new(UNIMPLEMENTED, "compressed requests are not supported");
    pub(super) const TOO_LARGE: Self =
        Self::new(RESOURCE_EXHAUSTED, "a send takes at most 16 MiB, and any other request 1 MiB");

    const fn new(code: u16, text: &'static str) -> Self {
        Self { code, text: Cow::Borrowed(text) }
    }

    pub fn invalid(text: String) -> Self {
        Self { code: INVALID_ARGUMENT, text: text.into() }
    }

    pub(super) fn exhausted(text: String) -> Self {
        Self { code: RESOURCE_EXHAUSTED, text: text.into() }
    }

    /// Why an operator should hear of it, if the call was malformed or unsupported.
    pub fn unhandled_reason(&self) -> Option<Reason> {
        if self.code == UNIMPLEMENTED {
            Some(Reason::Unsupported)
        } else if *self == Self::MALFORMED {
            Some(Reason::Malformed)
        } else {
            None
        }
    }

    /// Its text, as the trailer `grpc-message` holds it.
    #[expect(clippy::expect_used, reason = "every byte that a header may not hold is escaped")]
    pub(super) fn header_text(&self) -> HeaderValue {
        let bytes = self.text.as_bytes();
        let shortened = bytes.get(..MAX_TEXT_BYTES).unwrap_or(bytes);
        percent_encode(shortened, ESCAPED).to_string().try_into().expect("it is printable ASCII")
    }
}

impl From<h2::Error> for Failure {
    fn from(_: h2::Error) -> Self {
        Self::GONE
    }
}
