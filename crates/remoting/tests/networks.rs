//! A server and its clients behave alike on the operating system's network and on a simulated one.
#![expect(clippy::unwrap_used, reason = "a test's helpers may panic as the test itself does")]

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ogive_protocol::frame::{Command, Header};
use ogive_remoting::{Dialer, Listener, Network, OsNetwork, Peer, Replies, Server, Session, Socket, attach};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

const TIMEOUT: Duration = Duration::from_secs(20);
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Has one port. Every name resolves to an address that refuses connections, and then to that of the port.
#[derive(Default)]
struct OnePort(Mutex<Option<mpsc::UnboundedSender<Socket>>>);

impl Network for OnePort {
    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        let (port, incoming) = mpsc::unbounded_channel();
        *self.0.lock() = Some(port);
        Ok(Listener::simulated(SocketAddr::new(address.ip(), 10911), incoming))
    }

    fn resolve<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(vec![SocketAddr::from(([10, 0, 0, 9], port)), SocketAddr::new(LOOPBACK, port)]) })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Socket>> {
        Box::pin(async move {
            if address.ip() != LOOPBACK {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let client = SocketAddr::new(LOOPBACK, 50_000);
            let (client_end, server_end) = tokio::io::duplex(1 << 16);
            let port = self.0.lock().clone().unwrap();
            assert!(port.send(Socket::simulated(server_end, address, client)).is_ok());
            Ok(Socket::simulated(client_end, client, address))
        })
    }
}

/// Answers every request with the address that it takes the client to have.
struct WhoAmI(Peer);

impl Session for WhoAmI {
    fn request(&mut self, header: &Header, _: &[u8], replies: &mut Replies) {
        replies.now(header.reply_to(), &Command::success().remark(self.0.address().to_string()));
    }
}

fn networks() -> [Arc<dyn Network>; 2] {
    [Arc::new(OsNetwork), Arc::new(OnePort::default())]
}

/// Starts a server, and returns its address.
fn serve(network: &dyn Network) -> String {
    let listener = network.listen(SocketAddr::new(LOOPBACK, 0)).unwrap();
    let address = listener.local_address().to_string();
    Server::new(TIMEOUT).serve(listener, |peer| WhoAmI(peer.clone()));
    address
}

async fn who_am_i(server: &Peer) -> String {
    server.call(&Command::new(1), TIMEOUT).await.unwrap().header.remark
}

#[tokio::test]
async fn one_port_serves_clients_with_and_without_tls() {
    for network in networks() {
        let address = serve(&*network);
        for dialer in [Dialer::default(), Dialer::tls_unverified(None).unwrap()] {
            let server = dialer.with_network(network.clone()).connect(&address, TIMEOUT, |_| ()).await.unwrap();
            assert_eq!(who_am_i(&server).await, server.local_address().to_string());
        }
    }
}

#[tokio::test]
async fn a_proxy_header_that_comes_in_pieces_names_the_client() {
    for network in networks() {
        let address = serve(&*network);
        let mut stream = Dialer::new(network).dial(&address, TIMEOUT).await.unwrap();
        for piece in ["PRO", "XY TCP4 10.1.2.3 10.0.0.1 ", "4711 10911\r\n"] {
            tokio::time::sleep(Duration::from_millis(2)).await;
            stream.write_all(piece.as_bytes()).await.unwrap();
        }
        let server = attach(stream, |_| ()).unwrap();
        assert_eq!(who_am_i(&server).await, "10.1.2.3:4711");
    }
}
