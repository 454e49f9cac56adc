//! Describing a request and its reply for the node's figures.

use ogive_node::Protocol;
use ogive_protocol::code::{reply, request};
use ogive_protocol::error;
use ogive_protocol::frame::Header;
use ogive_service::meter::{Code, Ending, Exchange};

/// A request with this code, which was answered with `reply`.
pub(crate) fn answered(request: i32, is_one_way: bool, reply: &Header) -> Exchange {
    exchange(request, reply.code, ending(error::kind_of(reply).is_some(), is_one_way))
}

pub(crate) fn ending(has_failed: bool, is_one_way: bool) -> Ending {
    if has_failed {
        Ending::Failure
    } else if is_one_way {
        Ending::OneWay
    } else {
        Ending::Success
    }
}

pub(crate) fn exchange(request: i32, reply: i32, ending: Ending) -> Exchange {
    // A client chooses the code, and must not fill the figures with codes that mean nothing.
    let known = if reply == reply::NOT_SUPPORTED { Code::Name("unsupported") } else { Code::Number(request) };
    Exchange {
        protocol: Protocol::Remoting,
        request: known,
        reply: Code::Number(reply),
        ending,
        is_held: matches!(request, request::PULL | request::LITE_PULL | request::POP),
    }
}
