//! Which replica of a shard to pull from.

use std::time::Duration;

use tokio::time::Instant;

use crate::routing::MASTER;

/// How long pulls stay with another replica after one has failed.
const AVOID_FAILED: Duration = Duration::from_secs(30);
/// Only the master tells of a reset, so it is asked this often even where slaves are preferred.
const ASK_MASTER_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct ReplicaChoice {
    prefers_slave: bool,
    /// The replica that the last answer named for the next pull.
    suggested: i64,
    last_failure: Option<Failure>,
    master_due_at: Option<Instant>,
    pub last_chosen_at: Option<Instant>,
}

struct Failure {
    replica: i64,
    at: Instant,
}

impl ReplicaChoice {
    pub fn new(prefers_slave: bool) -> Self {
        Self { prefers_slave, ..Self::default() }
    }

    pub fn note_suggestion(&mut self, replica: i64) {
        self.suggested = replica;
    }

    pub fn note_failure(&mut self, replica: i64, now: Instant) {
        self.last_failure = Some(Failure { replica, at: now });
    }

    /// Chooses among replicas that come in the order of their ids, each with its address.
    pub fn choose<T>(&mut self, replicas: impl Iterator<Item = (i64, T)>, now: Instant) -> Option<(i64, T)> {
        self.last_chosen_at = Some(now);
        let master_due_at = self.master_due_at.get_or_insert(now + ASK_MASTER_EVERY);
        let avoids_master = self.prefers_slave && now < *master_due_at;
        if !avoids_master {
            *master_due_at = now + ASK_MASTER_EVERY;
        }

        if let Some(failure) = &self.last_failure
            && now < failure.at + AVOID_FAILED
        {
            // The next id has its turn, so that two dead replicas do not hide a live one.
            return replicas.min_by_key(|(id, _)| *id <= failure.replica);
        }
        replicas.min_by_key(|(id, _)| (avoids_master && *id == MASTER, *id != self.suggested))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose_of_three(choice: &mut ReplicaChoice, now: Instant) -> i64 {
        let (id, ()) = choice.choose([(0, ()), (1, ()), (2, ())].into_iter(), now).unwrap();
        id
    }

    #[test]
    fn pulls_go_where_the_master_says() {
        for (suggested, chosen) in [(0, 0), (2, 2), (9, 0)] {
            let mut choice = ReplicaChoice::default();
            choice.note_suggestion(suggested);
            assert_eq!(choose_of_three(&mut choice, Instant::now()), chosen);
        }
    }

    #[test]
    fn pulls_go_around_a_failure_for_a_while() {
        let now = Instant::now();
        for (failed, chosen) in [(0, 1), (1, 2), (2, 0)] {
            let mut choice = ReplicaChoice::default();
            choice.note_failure(failed, now);
            assert_eq!(choose_of_three(&mut choice, now), chosen);
        }
        for (prefers_slave, chosen) in [(false, 0), (true, 1)] {
            let mut choice = ReplicaChoice::new(prefers_slave);
            choice.note_failure(0, now);
            assert_eq!(choose_of_three(&mut choice, now + AVOID_FAILED), chosen);
        }
    }

    #[test]
    fn the_master_is_asked_now_and_then_where_slaves_are_preferred() {
        let now = Instant::now();
        let mut choice = ReplicaChoice { prefers_slave: true, ..ReplicaChoice::default() };
        assert_eq!(choose_of_three(&mut choice, now), 1);
        assert_eq!(choose_of_three(&mut choice, now + ASK_MASTER_EVERY), 0);
        assert_eq!(choose_of_three(&mut choice, now + ASK_MASTER_EVERY), 1);
    }
}
