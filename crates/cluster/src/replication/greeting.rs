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
use crate::identity::is_member_of_node;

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

/// What a caller wants.
pub(crate) struct Greeted {
    /// Which shard.
    pub label: String,
    pub purpose: Purpose,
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
    #[error("the nodes are of different clusters")]
    OtherCluster,
    #[error("the node has no replica of that shard yet")]
    NoReplica,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl GreetingError {
    /// Whether it passes by itself, as a broken connection does.
    pub fn needs_no_operator(&self) -> bool {
        matches!(self, Self::NoReplica) || matches!(self, Self::Io(error) if error.kind() != io::ErrorKind::InvalidData)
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

/// Connects to the member at `address`, and greets it. It fails with [`io::ErrorKind::PermissionDenied`] if the secret is
/// refused.
pub(crate) async fn connect(settings: &ReplicationSettings, address: &str, purpose: Purpose) -> io::Result<Stream> {
    timeout(GREETING_TIMEOUT, dial_and_greet(settings, address, purpose)).await?
}

async fn dial_and_greet(settings: &ReplicationSettings, address: &str, purpose: Purpose) -> io::Result<Stream> {
    let (address, shard) = match settings.locate(address) {
        Some(located) => (located.address, located.label),
        None if is_member_of_node(address) => return Err(io::Error::other("its node is not in the cluster's map")),
        None => (address.into(), settings.shard.clone()),
    };
    let mut stream = settings.dialer.dial(&address, GREETING_TIMEOUT).await?;
    let hello = Hello { version: VERSION, shard, purpose, nonce: random_nonce()? };
    wire::send(&mut stream, &hello).await?;

    let callee = wire::read_answer(&mut stream, MAX_GREETING_BYTES).await?;
    let challenge = Challenge { secret: &settings.secret, caller: hello.nonce, callee };
    wire::send(&mut stream, &challenge.prove(CALLER)).await?;

    let answer: Result<Vec<u8>, String> = wire::read(&mut stream, MAX_GREETING_BYTES).await?;
    let proof = answer.map_err(|refusal| io::Error::new(io::ErrorKind::PermissionDenied, refusal))?;
    challenge.verify(CALLEE, &proof).map_err(io::Error::other)?;
    Ok(stream)
}

/// Takes a caller's greeting. A caller that is refused is told why.
pub(crate) async fn accept(
    stream: &mut Stream,
    secret: &str,
    check_label: impl Fn(&str) -> Result<(), GreetingError>,
) -> Result<Greeted, GreetingError> {
    let greeted =
        timeout(GREETING_TIMEOUT, check_caller(stream, secret, check_label)).await.map_err(io::Error::from)?;
    if let Err(error) = &greeted {
        // The connection is closed either way.
        _ = timeout(GREETING_TIMEOUT, Answer::refusal(error).send(stream)).await;
    }
    greeted
}

async fn check_caller(
    stream: &mut Stream,
    secret: &str,
    check_label: impl Fn(&str) -> Result<(), GreetingError>,
) -> Result<Greeted, GreetingError> {
    let hello: Hello = wire::read(stream, MAX_GREETING_BYTES).await?;
    if hello.version != VERSION {
        return Err(GreetingError::OtherVersion(hello.version));
    }
    check_label(&hello.shard)?;
    let challenge = Challenge { secret, caller: hello.nonce, callee: random_nonce()? };
    Answer::value(challenge.callee).send(stream).await?;

    let proof: Vec<u8> = wire::read(stream, MAX_GREETING_BYTES).await?;
    challenge.verify(CALLER, &proof)?;
    Answer::value(challenge.prove(CALLEE)).send(stream).await?;
    Ok(Greeted { label: hello.shard, purpose: hello.purpose })
}
