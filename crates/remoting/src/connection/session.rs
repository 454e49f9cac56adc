//! What a connection does with the requests that it reads.

use std::task::Waker;

use ogive_protocol::frame::Header;

use super::Replies;

/// Answers the requests of one connection.
pub trait Session: Send + 'static {
    /// Handles a request. It must not block: what takes time goes to [`Replies::later`].
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies);

    /// Whether asking again would not give the same reply. While memory is short, such a request waits. Any other is
    /// carried out, and if there is no room for its reply, the client is told that the node is busy.
    fn takes_what_it_returns(&self, _request: &Header) -> bool {
        false
    }

    /// All requests of one read have been handed over.
    fn end_of_read(&mut self, _replies: &mut Replies) {}

    /// All that the peer has sent so far has been handed over.
    fn caught_up(&mut self) {}

    /// Nothing is read while this is false. It is asked again after each reply, and when `waker` is woken.
    fn takes_requests(&self, _waker: &Waker) -> bool {
        true
    }

    /// No more requests will come.
    fn closed(&mut self) {}
}

/// Supports no request.
impl Session for () {
    fn request(&mut self, header: &Header, _: &[u8], replies: &mut Replies) {
        replies.unsupported(header);
    }
}
