//! Connections that never block, so that one thread drives them all.

use std::io::{self, ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ogive_protocol::code::reply;
use ogive_protocol::frame::{self, Command, Header};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// How long a broker may leave us without progress. It is longer than a held pull, so that a missed wake-up shows as
/// latency.
pub const STALL_LIMIT: Duration = Duration::from_secs(20);
/// The room for one read. It is small enough to stay in the processor's cache.
const READ_BYTES: usize = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection {
    stream: TcpStream,
    /// Requests that [`exchange`] has yet to write.
    pub out: Vec<u8>,
    input: Vec<u8>,
    header: Header,
}

impl Connection {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = open_socket(address).with_context(|| format!("cannot connect to {address}"))?;
        Ok(Self { stream, out: Vec::new(), input: Vec::new(), header: Header::default() })
    }

    /// Hands each reply that has arrived to `handle`, with its body and the buffer for new requests.
    pub fn replies(&mut self, mut handle: impl FnMut(&Header, &[u8], &mut Vec<u8>) -> Result<()>) -> Result<()> {
        let mut rest = self.input.as_slice();
        while let Some(size) = frame::size(rest)?
            && let Some((frame, after)) = rest.split_at_checked(size)
        {
            let body = self.header.decode(frame)?;
            if self.header.is_reply() {
                handle(&self.header, body, &mut self.out)?;
            }
            rest = after;
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }

    /// Sends one request and waits for it to succeed.
    pub fn call(&mut self, request: &Command) -> Result<Command> {
        self.call_all(std::slice::from_ref(request))
    }

    /// Sends requests at once, waits for all to succeed, and gives the answer that came last.
    pub fn call_all(&mut self, requests: &[Command]) -> Result<Command> {
        let code = requests.first().context("no request was given")?.header.code;
        let start = Instant::now();
        for request in requests {
            request.encode_request(0, &mut self.out);
        }

        let mut answers = Vec::new();
        while answers.len() < requests.len() {
            let Some(time_left) = STALL_LIMIT.checked_sub(start.elapsed()) else {
                bail!("request {code} had no answer in {STALL_LIMIT:?}");
            };
            exchange([&mut *self], time_left)?;
            self.replies(|header, body, _| {
                ensure!(header.code == reply::SUCCESS, "request {code} got code {}: {}", header.code, header.remark);
                answers.push(Command { header: header.clone(), body: body.to_vec().into() });
                Ok(())
            })?;
        }
        #[expect(clippy::expect_used, reason = "there is at least one request, and an answer for each")]
        Ok(answers.pop().expect("an answer has come"))
    }

    fn write(&mut self) -> Result<()> {
        if self.out.is_empty() {
            return Ok(());
        }
        match self.stream.write(&self.out) {
            Ok(written) => {
                self.out.drain(..written);
                Ok(())
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(()),
            Err(error) => Err(error).context("cannot write to the server"),
        }
    }

    fn poll_entry(&self) -> PollFd<'_> {
        let events = if self.out.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        PollFd::new(&self.stream, events)
    }

    fn read(&mut self) -> Result<()> {
        self.input.reserve(READ_BYTES);
        match rustix::io::read(&self.stream, spare_capacity(&mut self.input)) {
            Ok(0) => bail!("the server closed the connection"),
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Err(error) => Err(error).context("cannot read from the server"),
        }
    }
}

/// Tries each of a host's addresses in turn.
fn open_socket(address: &str) -> io::Result<TcpStream> {
    let mut last_error = ErrorKind::AddrNotAvailable.into();
    for address in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
            Ok(stream) => {
                stream.set_nodelay(true)?;
                stream.set_nonblocking(true)?;
                return Ok(stream);
            }
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

/// Writes what waits on each connection, waits up to `timeout` for any to be ready, and reads what has come.
///
/// This is `poll` rather than `epoll` because its timeout is finer than a millisecond, which paced sends need.
pub fn exchange<'a>(connections: impl IntoIterator<Item = &'a mut Connection>, timeout: Duration) -> Result<()> {
    let mut connections: Vec<_> = connections.into_iter().collect();
    for connection in &mut connections {
        connection.write()?;
    }

    let mut sockets: Vec<_> = connections.iter().map(|connection| connection.poll_entry()).collect();
    match poll(&mut sockets, Some(&timeout.try_into()?)) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error).context("cannot wait for the server"),
    }

    // An error or a closed socket counts too, since reading reports it.
    let readable: Vec<_> = sockets.iter().map(|socket| !(socket.revents() - PollFlags::OUT).is_empty()).collect();
    for (connection, is_readable) in connections.into_iter().zip(readable) {
        if is_readable {
            connection.read()?;
        }
    }
    Ok(())
}
