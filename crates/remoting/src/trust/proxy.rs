//! The header of HAProxy's PROXY protocol, versions 1 and 2, with which a load balancer names its client.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use crate::network::Socket;

/// How the two versions begin. Remoting, HTTP, TLS and the greeting between nodes never begin so.
const SIGNATURES: [&[u8]; 2] = [b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"];
const MAX_SIGNATURE_BYTES: usize = 12;
/// Version 2 allows 64 KiB of extensions. Load balancers send a few hundred bytes.
const MAX_HEADER_BYTES: usize = 4 << 10;
/// The specification asks for at least 3 s, which covers a lost packet.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// A header is sent in one piece, so looking again is rare.
const PEEK_PAUSE: Duration = Duration::from_millis(10);

/// Waits for a connection's first bytes. If they are a header, takes it off and returns the client that it names.
/// That of a health check names none.
pub(super) async fn take_header(socket: &mut Socket) -> io::Result<Option<SocketAddr>> {
    let mut start = [0; MAX_SIGNATURE_BYTES];
    if !may_be_header(socket.peek(&mut start).await?) {
        return Ok(None);
    }
    match timeout(HEADER_TIMEOUT, take_whole_header(socket)).await {
        Ok(client) => client,
        Err(_) => Err(invalid(format!("is incomplete after {} s", HEADER_TIMEOUT.as_secs()))),
    }
}

/// Only peeks until the header's size is known, since all that follows must stay in the socket.
async fn take_whole_header(socket: &mut Socket) -> io::Result<Option<SocketAddr>> {
    let mut buffer = vec![0; MAX_HEADER_BYTES];
    loop {
        let arrived = socket.peek(&mut buffer).await?;
        if !may_be_header(arrived) {
            return Ok(None);
        }
        match ProxyHeader::parse(arrived, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
            Ok((header, size)) => {
                let client = header.proxied_address().map(|addresses| addresses.source);
                buffer.truncate(size);
                socket.read_exact(&mut buffer).await?;
                return Ok(client);
            }
            Err(Error::BufferTooShort) if arrived.len() < MAX_HEADER_BYTES => sleep(PEEK_PAUSE).await,
            Err(Error::BufferTooShort) => return Err(invalid(format!("exceeds {MAX_HEADER_BYTES} bytes"))),
            Err(_) => return Err(invalid("is malformed".into())),
        }
    }
}

fn may_be_header(start: &[u8]) -> bool {
    SIGNATURES.iter().any(|signature| start.starts_with(signature) || signature.starts_with(start))
}

fn invalid(fault: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its PROXY protocol header {fault}"))
}
