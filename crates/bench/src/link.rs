//! Connections that never block, so that one thread drives them all.

use std::io::{ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ogive_protocol::code::reply;
use ogive_protocol::frame::{self, Command, Header};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// How long a broker may leave us without progress. Longer than a held pull, so that a missed wake-up shows as latency.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// The room for one read: small enough to stay in the processor's cache.
const READ_BYTES: usize = 256 << 10;

pub struct Link {
    stream: TcpStream,
    /// Requests that [`exchange`] has yet to write.
    pub out: Vec<u8>,
    input: Vec<u8>,
    header: Header,
}

impl Link {
    pub fn connect(address: &str) -> Result<Self> {
        let connect = || {
            let mut stream = Err(ErrorKind::AddrNotAvailable.into());
            for address in address.to_socket_addrs()? {
                stream = stream.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(5)));
            }
            let stream = stream?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            std::io::Result::Ok(stream)
        };
        let stream = connect().with_context(|| format!("cannot connect to {address}"))?;
        Ok(Self { stream, out: Vec::new(), input: Vec::new(), header: Header::default() })
    }

    /// Hands each reply that has arrived to `handle`, with its body and the buffer for new requests.
    pub fn replies(&mut self, mut handle: impl FnMut(&Header, &[u8], &mut Vec<u8>) -> Result<()>) -> Result<()> {
        let mut rest = self.input.as_slice();
        while let Some((frame, after)) = frame::size(rest)?.and_then(|size| rest.split_at_checked(size)) {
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
        let (code, start) = (requests.first().map_or(0, |request| request.header.code), Instant::now());
        requests.iter().for_each(|request| request.encode_request(0, &mut self.out));
        let mut answers = Vec::new();
        while answers.len() < requests.len() {
            let left = PATIENCE.checked_sub(start.elapsed());
            exchange([&mut *self], left.with_context(|| format!("request {code} had no answer in {PATIENCE:?}"))?)?;
            self.replies(|header, body, _| {
                ensure!(header.code == reply::SUCCESS, "request {code} got code {}: {}", header.code, header.remark);
                answers.push(Command { header: header.clone(), body: body.to_vec().into() });
                Ok(())
            })?;
        }
        answers.pop().context("no request was given")
    }

    fn write(&mut self) -> Result<()> {
        if !self.out.is_empty() {
            match self.stream.write(&self.out) {
                Ok(written) => drop(self.out.drain(..written)),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error).context("cannot write to the server"),
            }
        }
        Ok(())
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

/// Writes what waits on each link, then reads what has come, waiting up to `timeout` for any link to be ready.
///
/// This is `poll` rather than `epoll` because its timeout is finer than a millisecond, which paced sends need.
pub fn exchange<'a>(links: impl IntoIterator<Item = &'a mut Link>, timeout: Duration) -> Result<()> {
    let mut links: Vec<_> = links.into_iter().collect();
    links.iter_mut().try_for_each(|link| link.write())?;
    let interest = |link: &Link| if link.out.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
    let mut sockets: Vec<_> = links.iter().map(|link| PollFd::new(&link.stream, interest(link))).collect();
    match poll(&mut sockets, Some(&timeout.try_into()?)) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error).context("cannot wait for the server"),
    }
    let readable: Vec<_> = sockets.iter().map(|socket| !(socket.revents() - PollFlags::OUT).is_empty()).collect();
    links.into_iter().zip(readable).filter(|(_, readable)| *readable).try_for_each(|(link, _)| link.read())
}
