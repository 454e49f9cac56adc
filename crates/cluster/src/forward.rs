//! A follower's connection to its leader for clients' requests. Clients learn of a new leader only with their next
//! route, and until then go on writing to the node that they know.

use std::time::Duration;

use ogive_protocol::frame::Command;
use ogive_remoting::{CallError, Peer};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Credentials;
use crate::link::{self, GREETING_TIMEOUT, Purpose};

/// Long enough for an election, and shorter than the 3 s after which a client gives a send up.
const LEADER_WAIT: Duration = Duration::from_millis(2500);
const PAUSE: Duration = Duration::from_millis(20);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Forwarder {
    /// The leader's address, while there is one.
    pub leader: watch::Sender<Option<String>>,
    /// Taken in turn, so that requests leave in the order in which they came.
    connection: Mutex<Option<(String, Peer)>>,
}

impl Forwarder {
    pub fn new() -> Self {
        Self { leader: watch::Sender::new(None), connection: Mutex::default() }
    }

    /// Returns the leader's answer. One for which `is_bounced` holds was not carried out, and is tried again.
    pub async fn forward(
        &self,
        credentials: &Credentials,
        request: &Command,
        is_bounced: impl Fn(&Command) -> bool,
    ) -> Result<Command, String> {
        let deadline = Instant::now() + LEADER_WAIT;
        while let Ok((address, peer)) = timeout_at(deadline, self.connect(credentials)).await {
            let mut leader = self.leader.subscribe();
            let answer = tokio::select! {
                biased;
                answer = peer.call(request, ANSWER_TIMEOUT) => answer,
                _ = leader.wait_for(|now| now.as_ref().is_some_and(|now| *now != address)) => Err(CallError::Lost),
            };
            match answer {
                Ok(answer) if !is_bounced(&answer) => return Ok(answer),
                Ok(_) | Err(CallError::Closed | CallError::Congested) if Instant::now() < deadline => {
                    sleep(PAUSE).await
                }
                Ok(_) | Err(CallError::Closed) => break,
                Err(error) => {
                    return Err(format!("the leader at {address} may or may not have carried it out: {error}"));
                }
            }
        }
        Err("this broker group has no leader: a majority of its nodes must be running and in touch".into())
    }

    async fn connect(&self, credentials: &Credentials) -> (String, Peer) {
        let mut connection = self.connection.lock().await;
        loop {
            let mut changes = self.leader.subscribe();
            let leader = changes.borrow_and_update().clone();
            match &*connection {
                Some((address, peer)) if Some(address) == leader.as_ref() && !peer.is_closed() => {
                    return (address.clone(), peer.clone());
                }
                Some((_, peer)) if leader.is_some() => peer.close(),
                _ => {}
            }
            if let Some(address) = leader
                && let Ok(stream) = tokio::select! {
                    stream = link::greet(credentials.dialer.dial(&address, GREETING_TIMEOUT), credentials, Purpose::Forward) => stream,
                    _ = changes.changed() => continue,
                }
                && let Ok(peer) = ogive_remoting::attach(stream, |_| ())
            {
                *connection = Some((address, peer));
            } else {
                sleep(PAUSE).await;
            }
        }
    }
}
