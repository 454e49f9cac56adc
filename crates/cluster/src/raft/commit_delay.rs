//! News of a commit waits a moment for the next entries, which bring it along to a follower.
//!
//! openraft would make a call for each commit, and a busy log's entries would wait behind those calls.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use openraft::raft::AppendEntriesRequest;
use tokio::time::{Instant, timeout_at};

use super::types::Types;

const COMMIT_DELAY: Duration = Duration::from_millis(1);

/// The requests for one follower, but for those without entries that another follows at once.
pub(super) fn with_commits_delayed(
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
) -> impl Stream<Item = AppendEntriesRequest<Types>> {
    stream::unfold(requests.fuse(), async |mut requests| {
        let mut request = requests.next().await?;
        let deadline = Instant::now() + COMMIT_DELAY;
        // Each request says all that one without entries before it has said.
        while request.entries.is_empty()
            && let Ok(Some(next)) = timeout_at(deadline, requests.next()).await
        {
            request = next;
        }
        Some((request, requests))
    })
}

#[cfg(test)]
mod tests {
    use ogive_model::Term;
    use tokio::time::sleep;

    use super::super::types::{Entry, Payload, leaders_vote, log_id};
    use super::*;

    /// Makes requests that have entries or not, each so long after the last was taken. Returns which are sent.
    async fn sent(requests: &[(Duration, bool)]) -> Vec<u64> {
        let requests = stream::iter((0..).zip(requests)).then(async |(number, &(pause, has_entries))| {
            sleep(pause).await;
            let id = log_id(Term(1), number);
            let entries = Vec::from_iter(has_entries.then(|| Entry { log_id: id, payload: Payload::default() }));
            AppendEntriesRequest { vote: leaders_vote(Term(1), 1), prev_log_id: None, entries, leader_commit: Some(id) }
        });
        with_commits_delayed(Box::pin(requests)).map(|request| request.leader_commit.unwrap().index).collect().await
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_commit_that_is_soon_overtaken_is_left_out() {
        let (soon, late) = (Duration::ZERO, 10 * COMMIT_DELAY);
        assert_eq!(sent(&[(soon, true), (soon, false), (soon, false), (soon, true), (soon, true)]).await, [0, 3, 4]);
        assert_eq!(sent(&[(soon, true), (soon, false), (late, true)]).await, [0, 1, 2]);
        assert_eq!(sent(&[(soon, true), (soon, false)]).await, [0, 1]);
    }
}
