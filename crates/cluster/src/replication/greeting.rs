//! How a connection between two replicas of a shard begins: each proves that it knows the secret.

use std::io;
use std::time::Duration;

use hmac::{Hmac, Mac};
use ogive_remoting::Stream;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::time::timeout;

use super::settings::ReplicationSettings;
use super::wire::{self, Answer};

const VERSION: u32 = 1;
pub(super) const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_GREETING_BYTES: usize = 4 << 10;
/// The two sides, as their proofs name them.
const CALLER: &str = "caller";
const CALLEE: &str = "callee";

type Nonce = [u8; 16];

/// What follows the greeting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// [`wire::Request`]s.
    Replicate,
    /// Clients' Remoting requests, which a follower passes to its leader.
    Forward,
}

/// The caller's first message.
#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    shard: String,
    purpose: Purpose,
    nonce: Nonce,
}

/// Why a greeting has failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GreetingError {
    #[error("one node speaks version {0} of replication, and one {VERSION}")]
    OtherVersion(u32),
    #[error("the nodes' brokerClusterName/brokerName differs: {theirs:?} and {own:?}")]
    OtherShard { theirs: String, own: String },
    #[error("the nodes' clusterSecret differs")]
    OtherSecret,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl GreetingError {
    /// Whether the connection has only broken, which is nothing for an operator to mend.
    pub fn is_broken_connection(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() != io::ErrorKind::InvalidData)
    }
}

/// The secret and both sides' nonces. A proof covers those and the prover's side, so that none can be played back or
/// reflected.
struct Challenge<'a> {
    secret: &'a str,
    caller: Nonce,
    callee: Nonce,
}

impl Challenge<'_> {
    #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
    fn mac(&self, side: &str) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(self.secret.as_bytes()).expect("any secret is a key");
        mac.chain_update(side).chain_update(self.caller).chain_update(self.callee)
    }

    fn prove(&self, side: &str) -> Vec<u8> {
        self.mac(side).finalize().into_bytes().to_vec()
    }

    fn verify(&self, side: &str, proof: &[u8]) -> Result<(), GreetingError> {
        self.mac(side).verify_slice(proof).map_err(|_| GreetingError::OtherSecret)
    }
}

fn random_nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(io::Error::other)?;
    Ok(nonce)
}

/// Connects to the node at `address`, and greets it.
pub(crate) async fn connect(settings: &ReplicationSettings, address: &str, purpose: Purpose) -> io::Result<Stream> {
    timeout(GREETING_TIMEOUT, dial_and_greet(settings, address, purpose)).await?
}

async fn dial_and_greet(settings: &ReplicationSettings, address: &str, purpose: Purpose) -> io::Result<Stream> {
    let mut stream = settings.dialer.dial(address, GREETING_TIMEOUT).await?;
    let hello = Hello { version: VERSION, shard: settings.shard.clone(), purpose, nonce: random_nonce()? };
    wire::send(&mut stream, &hello).await?;

    let callee = wire::read_answer(&mut stream, MAX_GREETING_BYTES).await?;
    let challenge = Challenge { secret: &settings.secret, caller: hello.nonce, callee };
    wire::send(&mut stream, &challenge.prove(CALLER)).await?;

    let proof: Vec<u8> = wire::read_answer(&mut stream, MAX_GREETING_BYTES).await?;
    challenge.verify(CALLEE, &proof).map_err(io::Error::other)?;
    Ok(stream)
}

/// Takes a caller's greeting. A caller that is refused is told why.
pub(crate) async fn accept(stream: &mut Stream, settings: &ReplicationSettings) -> Result<Purpose, GreetingError> {
    let greeted = timeout(GREETING_TIMEOUT, check_caller(stream, settings)).await.map_err(io::Error::from)?;
    if let Err(error) = &greeted {
        // The connection is closed either way.
        _ = timeout(GREETING_TIMEOUT, Answer::refusal(error).send(stream)).await;
    }
    greeted
}

async fn check_caller(stream: &mut Stream, settings: &ReplicationSettings) -> Result<Purpose, GreetingError> {
    let hello: Hello = wire::read(stream, MAX_GREETING_BYTES).await?;
    if hello.version != VERSION {
        return Err(GreetingError::OtherVersion(hello.version));
    }
    if hello.shard != settings.shard {
        return Err(GreetingError::OtherShard { theirs: hello.shard, own: settings.shard.clone() });
    }

    let challenge = Challenge { secret: &settings.secret, caller: hello.nonce, callee: random_nonce()? };
    Answer::value(challenge.callee).send(stream).await?;

    let proof: Vec<u8> = wire::read(stream, MAX_GREETING_BYTES).await?;
    challenge.verify(CALLER, &proof)?;
    Answer::value(challenge.prove(CALLEE)).send(stream).await?;
    Ok(hello.purpose)
}
