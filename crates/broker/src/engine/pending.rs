//! What the caller of a write holds until that is committed.

use std::pin::Pin;
use std::task::{Context, Poll};

use ogive_model::{Error, ErrorKind, Position, Result};
use tokio::sync::oneshot;

/// How safe a write is that the log holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// It is committed, as the shard's flush and replication modes define that. A synchronous slave may still lack it.
    Committed,
    /// It is stored, but was not flushed within `syncFlushTimeout`. It may yet be committed.
    FlushTimedOut,
}

/// The result of a write that is in the log.
#[derive(Debug)]
pub struct Logged<T> {
    /// What the write returns.
    pub value: T,
    /// The position after its frame. A replica that has the log up to here has the write.
    pub end: Position,
    /// How safe it is.
    pub durability: Durability,
}

impl<T> Logged<T> {
    /// The value, or an error if the write is not known to be committed.
    pub fn committed(self) -> Result<T> {
        match self.durability {
            Durability::Committed => Ok(self.value),
            Durability::FlushTimedOut => {
                Err(ErrorKind::Failed.because("stored, but the disk did not confirm it within syncFlushTimeout"))
            }
        }
    }
}

/// A write on its way into the log. It is carried out whether or not anybody waits, and awaiting it gives its result
/// once that is committed.
pub struct Pending<T>(oneshot::Receiver<Result<Logged<T>>>);

impl<T> Pending<T> {
    pub(super) fn new() -> (Answer<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (Answer(sender), Self(receiver))
    }

    /// A write that was refused before it was queued.
    pub(crate) fn refused(error: Error) -> Self {
        let (answer, pending) = Self::new();
        answer.give(Err(error));
        pending
    }

    /// Like awaiting it, but a write whose flush takes too long gives its result too.
    pub async fn logged(self) -> Result<Logged<T>> {
        self.0.await.map_err(abandoned)?
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.map_err(abandoned)??.committed())
    }
}

fn abandoned(_: oneshot::error::RecvError) -> Error {
    ErrorKind::Failed.because("the broker stopped before the write was committed")
}

/// The sequencer's end of a [`Pending`].
pub(super) struct Answer<T>(oneshot::Sender<Result<Logged<T>>>);

impl<T> Answer<T> {
    pub fn give(self, result: Result<Logged<T>>) {
        // The caller need not be waiting.
        _ = self.0.send(result);
    }
}
