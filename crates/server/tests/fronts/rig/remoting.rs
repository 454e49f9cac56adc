//! A Remoting connection that sends whatever request it is given.

use std::net::SocketAddr;

use ogive_protocol::body::Route;
use ogive_protocol::code::{pull_flag, reply, request};
use ogive_protocol::frame::{Command, Header};
use ogive_protocol::json;
use ogive_remoting::{Dialer, Peer, Replies, Session};
use tokio::sync::{Mutex, mpsc};

use super::{PATIENCE, requests};

/// The second field has the requests that the server has sent.
pub struct Remoting(pub Peer, Mutex<mpsc::UnboundedReceiver<Command>>);

impl Remoting {
    pub async fn connect(address: SocketAddr) -> Self {
        Self::connect_with(&Dialer::default(), address).await
    }

    pub async fn connect_with(dialer: &Dialer, address: SocketAddr) -> Self {
        let (sender, received) = mpsc::unbounded_channel();
        let peer = dialer.connect(&address.to_string(), PATIENCE, |_| Inbox(sender)).await.unwrap();
        Self(peer, Mutex::new(received))
    }

    pub async fn call(&self, request: Command) -> Command {
        self.0.call(&request, PATIENCE).await.unwrap()
    }

    /// The reply, which must have this code.
    pub async fn expect(&self, code: i32, request: Command) -> Command {
        let reply = self.0.call(&request, PATIENCE).await.unwrap();
        assert_eq!(reply.header.code, code, "{:?} got {:?}", request.header, reply.header);
        reply
    }

    pub async fn ok(&self, request: Command) -> Command {
        self.expect(reply::SUCCESS, request).await
    }

    /// Every body in a queue, by offset.
    pub async fn read_queue(&self, topic: &str, queue: u32) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            let pulled = self.call(requests::pull(topic, queue, all.len() as u64, pull_flag::SUBSCRIPTION)).await;
            if pulled.header.code == reply::PULL_NOT_FOUND {
                return all;
            }
            assert_eq!(pulled.header.code, reply::SUCCESS, "{:?}", pulled.header);
            all.extend(requests::bodies(&pulled));
        }
    }

    /// Asks a name server for a topic's route.
    pub async fn route(&self, topic: &str) -> Option<Route> {
        let route = self.call(Command::new(request::ROUTE).field("topic", topic)).await;
        if route.header.code == reply::NO_TOPIC {
            return None;
        }
        Some(json::from_slice(&route.body).unwrap())
    }

    /// The next request that the server has sent to this client.
    pub async fn next_request(&self) -> Command {
        let mut received = self.1.lock().await;
        let request = tokio::time::timeout(PATIENCE, received.recv()).await.expect("the server sends a request");
        request.expect("the connection stays open")
    }
}

impl Drop for Remoting {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Keeps the server's requests, and answers those that want it with a plain success.
struct Inbox(mpsc::UnboundedSender<Command>);

impl Session for Inbox {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        // The test may have dropped its end.
        _ = self.0.send(Command { header: header.clone(), body: body.to_vec().into() });
        replies.now(header.reply_to(), &Command::success());
    }
}
