//! What the replicas of a shard say to each other: after the greeting, one request and its answer at a time. Each is a
//! length and a `postcard` value, whose encoding goes by position: add variants and fields only at the end.

use std::fmt::Display;
use std::io;

use bytes::Bytes;
use ogive_model::Position;
use ogive_remoting::Stream;
use ogive_store::{Batch, SealedFile, Tip};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Holds the largest frame, or a run of small ones, with what openraft says of each.
pub(super) const MAX_MESSAGE_BYTES: usize = Batch::MAX_BYTES + (4 << 20);
/// Holds the largest checkpoint that the limits on a shard's state allow.
pub(super) const MAX_MANIFEST_BYTES: usize = 1 << 30;
/// Memory for a message is taken in steps of this as its bytes arrive, whatever its length claims.
const READ_STEP_BYTES: usize = 8 << 20;

/// What one replica asks of another. `R` is a request of consensus, which only nodes with automatic failover read.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request<R = ()> {
    /// Answered with the checkpoint, and the list of the files before it.
    Manifest,
    /// Answered with the bytes of such a file from `at` on.
    ReadChunk { file: SealedFile, at: u64 },
    /// What consumers have told a node that cannot log it.
    Report(Vec<u8>),
    /// A slave holds the log up to `tip`, on its disk, and waits for more.
    Follow { broker_id: i64, tip: Tip },
    /// Answered as consensus has it.
    Raft(R),
    /// Answered with committed frames, or one record, for a log that is damaged there.
    ReadPatch { position: Position },
    /// Answered with the positions at which the log is damaged.
    Damage,
    /// What a slave has at one of those positions.
    ApplyPatch { position: Position, patch: Bytes },
    /// The copy of this file was damaged. Answered with the damage, if the file itself has any.
    VerifySource(SealedFile),
    /// Answered with what a node with automatic failover tells the others of itself.
    Status,
    /// The newest format that a slave reads.
    ReadsFormat { broker_id: i64, format: u16 },
    /// Answered with the time by a master's clock, once it has one.
    LogTime,
    /// To a node of a joined cluster: its caller's pulse, answered with its own.
    Pulse(Bytes),
    /// To such a node: any other call.
    Node(Bytes),
}

/// Why another node has no value to answer with. It is a sentence for the log: every caller treats all alike.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
struct RemoteError(String);

/// An encoded answer: a value, or why there is none.
pub(crate) struct Answer(Vec<u8>);

impl Answer {
    pub fn of<T: Serialize>(result: Result<T, impl Display>) -> Self {
        Self(encode(&result.map_err(|error| RemoteError(error.to_string()))))
    }

    pub fn value(value: impl Serialize) -> Self {
        Self::of(Ok::<_, RemoteError>(value))
    }

    pub fn refusal(reason: impl Display) -> Self {
        Self::of(Err::<(), _>(reason))
    }

    pub(super) async fn send(&self, stream: &mut Stream) -> io::Result<()> {
        write(stream, &self.0).await
    }
}

#[expect(clippy::expect_used, reason = "every message has an encoding, and the limits keep it far below 4 GiB")]
fn encode(value: &impl Serialize) -> Vec<u8> {
    // Sized first, so that a large value is copied once.
    let size = postcard::experimental::serialized_size(value).expect("a message can be encoded");
    let length = u32::try_from(size).expect("a message's length fits its field");
    let mut bytes = Vec::with_capacity(size_of::<u32>() + size);
    bytes.extend_from_slice(&length.to_le_bytes());
    postcard::to_io(value, bytes).expect("a message can be encoded")
}

async fn write(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

pub(super) async fn send(stream: &mut Stream, message: &(impl Serialize + Sync)) -> io::Result<()> {
    write(stream, &encode(message)).await
}

/// Reads one message. Bytes that are none fail with [`io::ErrorKind::InvalidData`].
pub(super) async fn read<T: DeserializeOwned>(stream: &mut Stream, limit_bytes: usize) -> io::Result<T> {
    let size = stream.read_u32_le().await? as usize;
    if size > limit_bytes {
        let cause = "the other side does not speak Ogive's replication protocol";
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }

    let mut bytes = Vec::new();
    while bytes.len() < size {
        let missing = size - bytes.len();
        bytes.reserve(missing.min(READ_STEP_BYTES));
        if (&mut *stream).take(missing as u64).read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    postcard::from_bytes(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Reads an [`Answer`].
pub(super) async fn read_answer<T: DeserializeOwned>(stream: &mut Stream, limit_bytes: usize) -> io::Result<T> {
    let answer: Result<T, RemoteError> = read(stream, limit_bytes).await?;
    answer.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_have_the_bytes_that_older_nodes_expect() {
        assert_eq!(Answer::value(Position(300)).0, [3, 0, 0, 0, 0, 0xAC, 2]);
        assert_eq!(Answer::refusal("no").0, [4, 0, 0, 0, 1, 2, b'n', b'o']);
        assert_eq!(encode(&Request::<()>::ReadPatch { position: Position(7) }), [2, 0, 0, 0, 5, 7]);
        assert_eq!(encode(&Request::<()>::ReadsFormat { broker_id: 1, format: 2 }), [3, 0, 0, 0, 10, 2, 2]);
    }

    #[test]
    fn a_node_without_failover_recognises_a_request_of_consensus() {
        let bytes = postcard::to_stdvec(&Request::Raft((1_u32, 2_u64, "a call"))).unwrap();
        assert!(matches!(postcard::from_bytes::<Request>(&bytes), Ok(Request::Raft(()))));
    }
}
