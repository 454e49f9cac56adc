//! One connection's part of the budget.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use super::{ALLOWANCE_BYTES, Budget, CHECK_PERIOD, Spare, Wait};

/// An account changes in steps of this, so that most requests touch nothing that is shared.
const STEP_BYTES: usize = 16 << 10;

/// What one connection has been granted. Its owner counts what it holds, and says so.
pub(crate) struct Account {
    budget: Budget,
    granted_bytes: usize,
    spare: Option<Spare>,
    wait: Option<Wait>,
    /// The budget's count of shortages at the last check.
    shortages: u64,
}

impl Account {
    pub fn new(budget: Budget) -> Self {
        budget.take(ALLOWANCE_BYTES);
        let shortages = budget.0.shortages.load(Relaxed);
        Self { budget, granted_bytes: ALLOWANCE_BYTES, spare: None, wait: None, shortages }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Whether it holds more than every connection may.
    pub fn exceeds_allowance(&self) -> bool {
        self.granted_bytes > ALLOWANCE_BYTES || self.has_spare()
    }

    /// Asks to hold `bytes` in all.
    #[inline]
    pub fn try_hold(&mut self, bytes: usize) -> bool {
        bytes <= self.granted_bytes || self.try_grow(bytes.next_multiple_of(STEP_BYTES))
    }

    fn try_grow(&mut self, bytes: usize) -> bool {
        let is_granted = self.budget.try_take(bytes - self.granted_bytes, bytes);
        if is_granted {
            self.set_granted(bytes);
        }
        is_granted
    }

    fn set_granted(&mut self, bytes: usize) {
        let heavy_accounts = &self.budget.0.heavy_accounts;
        let was_heavy = self.granted_bytes > ALLOWANCE_BYTES;
        let is_heavy = bytes > ALLOWANCE_BYTES;
        if is_heavy && !was_heavy {
            heavy_accounts.fetch_add(1, Relaxed);
        } else if was_heavy && !is_heavy {
            heavy_accounts.fetch_sub(1, Relaxed);
        }
        self.granted_bytes = bytes;
    }

    /// Says that it holds `bytes` in all, whether that was granted or not. The spare is kept until the pool covers
    /// them.
    pub fn hold(&mut self, bytes: usize) {
        if self.has_spare() && !self.try_hold(bytes) {
            return;
        }
        self.spare = None;
        if bytes > self.granted_bytes {
            // Not rounded up, or the next request would pass without asking.
            self.budget.take(bytes - self.granted_bytes);
            self.set_granted(bytes);
            return;
        }
        let kept_bytes = bytes.next_multiple_of(STEP_BYTES).max(ALLOWANCE_BYTES);
        if kept_bytes < self.granted_bytes {
            self.budget.give_back(self.granted_bytes - kept_bytes);
            self.set_granted(kept_bytes);
        }
    }

    pub fn has_spare(&self) -> bool {
        self.spare.is_some()
    }

    /// Takes the spare if it is free, and nobody waits for it.
    pub fn try_spare(&mut self) -> bool {
        let Some(spare) = self.budget.try_spare() else { return false };
        self.spare = Some(spare);
        true
    }

    /// Ready when it is time to ask again.
    pub fn poll_pool(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_wait(context, Wait::for_pool)
    }

    /// Ready when it is time to ask again, or it has the spare. Poll it again when woken, or [`Account::stop_waiting`].
    pub fn poll_pool_or_spare(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_wait(context, Wait::for_pool_or_spare)
    }

    fn poll_wait(&mut self, context: &mut Context<'_>, begin: fn(&Budget) -> Wait) -> Poll<()> {
        let wait = self.wait.get_or_insert_with(|| begin(&self.budget));
        if let Some(spare) = ready!(wait.poll(context)) {
            self.spare = Some(spare);
        }
        Poll::Ready(())
    }

    pub fn stop_waiting(&mut self) {
        self.wait = None;
    }

    /// Whether the connection with `client` must be closed, which is then logged. Call it once in each
    /// [`CHECK_PERIOD`]. A client may stall for as long as nobody needs what it holds.
    pub fn must_close(&mut self, client: SocketAddr, is_stalled: bool) -> bool {
        let shared = &self.budget.0;
        let shortages = shared.shortages.load(Relaxed);
        let was_short = shortages != self.shortages;
        self.shortages = shortages;
        if !is_stalled || !was_short {
            return false;
        }

        shared.closed.fetch_add(1, Relaxed);
        if shared.closure_log.allows() {
            tracing::warn!(
                %client,
                period = ?CHECK_PERIOD,
                "closing a connection: it holds a part of memoryLimit that others need, and has hardly sent or read \
                 anything for a whole period"
            );
        }
        true
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.give_back(self.granted_bytes);
        self.set_granted(0);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    /// Accounts that each hold `bytes`, until one is refused.
    fn crowd(budget: &Budget, bytes: usize) -> Vec<Account> {
        let holder = || {
            let mut account = Account::new(budget.clone());
            account.try_hold(bytes).then_some(account)
        };
        std::iter::from_fn(holder).collect()
    }

    #[test]
    fn heavy_accounts_leave_room_for_lighter_ones() {
        let budget = Budget::new(256 * MIB);
        let crowds = [16 * MIB, 4 * MIB, MIB, MIB / 8].map(|bytes| crowd(&budget, bytes));
        assert!(crowds.iter().all(|crowd| !crowd.is_empty()));
        assert!(budget.usage().used_bytes <= 256 * MIB);
        drop(crowds);
        assert_eq!(budget.usage().used_bytes, 0);
    }

    #[test]
    fn accounts_that_each_take_all_they_can_leave_room_for_a_light_one() {
        let budget = Budget::new(1024 * MIB);
        let greedy = |_| {
            let mut account = Account::new(budget.clone());
            _ = (1..26 * MIB).step_by(STEP_BYTES).all(|bytes| account.try_hold(bytes));
            account
        };
        let _crowd: Vec<_> = (0..127).map(greedy).collect();
        assert!(Account::new(budget.clone()).try_hold(MIB / 4));
    }

    #[test]
    fn the_allowance_holds_in_an_overdrawn_budget() {
        let budget = Budget::new(64 * MIB);
        let mut heavy = Account::new(budget.clone());
        heavy.hold(100 * MIB);
        let mut light = Account::new(budget.clone());
        assert!(light.try_hold(ALLOWANCE_BYTES));
        assert!(!light.try_hold(ALLOWANCE_BYTES + 1));
        heavy.hold(0);
        assert_eq!(budget.usage().used_bytes, 2 * ALLOWANCE_BYTES);
    }

    #[tokio::test]
    async fn those_who_wait_get_the_spare_in_turn() {
        let budget = Budget::new(Budget::MIN_BYTES);
        let mut accounts = [(); 3].map(|()| Account::new(budget.clone()));
        let ask = |account: &mut Account| {
            poll_fn(|context| account.poll_pool_or_spare(context)).now_or_never();
            account.has_spare()
        };
        for turn in 0..3 {
            for (nth, account) in accounts.iter_mut().enumerate().skip(turn) {
                assert!(!account.try_hold(16 * MIB));
                assert_eq!(ask(account), nth == turn);
            }
            accounts[turn].stop_waiting();
            accounts[turn].hold(16 * MIB);
            assert!(accounts[turn].has_spare());
            accounts[turn].hold(0);
        }
        assert_eq!(budget.usage().waiting, 0);
    }

    #[test]
    fn a_stalled_client_is_closed_only_while_memory_is_short() {
        let budget = Budget::new(64 * MIB);
        let client = SocketAddr::from(([127, 0, 0, 1], 1));
        let mut other = Account::new(budget.clone());
        let mut heavy = Account::new(budget.clone());
        assert!(heavy.try_hold(16 * MIB));
        assert!(!heavy.must_close(client, true));
        assert!(!other.try_hold(16 * MIB));
        assert!(!other.must_close(client, false));
        assert!(heavy.must_close(client, true));
    }
}
