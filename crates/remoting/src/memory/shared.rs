//! The account of a connection whose calls each pay for themselves, as those of gRPC and HTTP do.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{ALLOWANCE_BYTES, Account, Budget, CHECK_PERIOD, Overdraft, Spare, Transfer, Wait};

/// A smaller request does not get the spare, which it could keep for as long as it is held.
const MIN_SPARE_BYTES: usize = 64 << 10;

/// One connection's part of a [`Budget`].
#[derive(Clone)]
pub struct SharedAccount(Arc<Shared>);

struct Shared {
    budget: Budget,
    balance: Mutex<Balance>,
}

struct Balance {
    account: Account,
    /// Of all reservations but one that has the spare.
    reserved_bytes: usize,
    /// The requests that the client has yet to finish, and the answers that it has yet to read.
    in_transit_bytes: usize,
    transfer: Transfer,
}

/// Memory that is held until this is dropped.
pub struct Reservation {
    account: SharedAccount,
    /// What it has of the pool.
    bytes: usize,
    _spare: Option<Spare>,
    _overdraft: Option<Overdraft>,
    in_transit_bytes: usize,
}

impl SharedAccount {
    /// For a connection that has just been accepted.
    pub fn new(budget: &Budget) -> Self {
        let account = Account::new(budget.clone());
        let balance = Balance { account, reserved_bytes: 0, in_transit_bytes: 0, transfer: Transfer::default() };
        Self(Arc::new(Shared { budget: budget.clone(), balance: Mutex::new(balance) }))
    }

    /// What it is a part of.
    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// Reserves `bytes` if the pool has room for this connection.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let balance = &mut *self.0.balance.lock();
        if !balance.account.try_hold(balance.reserved_bytes + bytes) {
            return None;
        }
        balance.reserved_bytes += bytes;
        Some(self.reservation(bytes, None))
    }

    /// Reserves `bytes` for an answer if the pool has room, or the spare is free.
    pub fn try_reserve_answer(&self, bytes: usize) -> Option<Reservation> {
        if let Some(reservation) = self.try_reserve(bytes) {
            return Some(reservation);
        }
        let spare = self.budget().try_spare()?;
        Some(self.reservation(0, Some(spare)))
    }

    /// Reserves `bytes` for an answer that must be given, even if that overdraws the budget.
    pub fn charge_answer(&self, bytes: usize) -> Reservation {
        if let Some(reservation) = self.try_reserve(bytes) {
            return reservation;
        }
        let mut reservation = self.charge(bytes);
        reservation._overdraft = Some(Overdraft::new(self.budget()));
        reservation
    }

    /// Waits until `bytes` are reserved for a request.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let begin = if bytes < MIN_SPARE_BYTES { Wait::for_pool } else { Wait::for_pool_or_spare };
        let mut wait = None;
        loop {
            if let Some(reservation) = self.try_reserve(bytes) {
                return reservation;
            }
            let wait = wait.get_or_insert_with(|| begin(self.budget()));
            if let Some(spare) = poll_fn(|context| wait.poll(context)).await {
                return self.reservation(0, Some(spare));
            }
        }
    }

    /// The same, for a request of which `ahead_bytes` may arrive while it waits. Gives nothing if too many such wait.
    pub async fn reserve_behind(&self, bytes: usize, ahead_bytes: u32) -> Option<Reservation> {
        let _backlog = self.budget().0.backlog.try_acquire_many(ahead_bytes).ok()?;
        Some(self.reserve(bytes).await)
    }

    /// Reserves `bytes` that are held already, even if that overdraws the budget.
    pub fn charge(&self, bytes: usize) -> Reservation {
        let balance = &mut *self.0.balance.lock();
        balance.reserved_bytes += bytes;
        balance.account.hold(balance.reserved_bytes);
        self.reservation(bytes, None)
    }

    fn reservation(&self, bytes: usize, spare: Option<Spare>) -> Reservation {
        Reservation { account: self.clone(), bytes, _spare: spare, _overdraft: None, in_transit_bytes: 0 }
    }

    /// Whether the client has a request to finish, or an answer to read.
    pub fn awaits_client(&self) -> bool {
        self.0.balance.lock().in_transit_bytes > 0
    }

    pub(crate) fn moved(&self, bytes: usize) {
        self.0.balance.lock().transfer.moved(bytes);
    }

    /// Completes if the connection must be closed, because `client` has stalled while others need what it holds.
    pub async fn stalled(&self, client: SocketAddr) {
        loop {
            sleep(CHECK_PERIOD).await;
            let Balance { account, in_transit_bytes, transfer, .. } = &mut *self.0.balance.lock();
            let is_heavy = account.exceeds_allowance() || *in_transit_bytes > ALLOWANCE_BYTES;
            let is_stalled = transfer.check_stalled(*in_transit_bytes, *in_transit_bytes);
            if account.must_close(client, is_stalled && is_heavy) {
                return;
            }
        }
    }
}

impl Reservation {
    /// Says that it is for `bytes` which the client has yet to send or to read. Zero says that they have arrived.
    pub fn set_in_transit(&mut self, bytes: usize) {
        if bytes != self.in_transit_bytes {
            self.account.0.balance.lock().replace_in_transit(self.in_transit_bytes, bytes);
            self.in_transit_bytes = bytes;
        }
    }

    /// Lasts for as long as any part of `answer` is unwritten.
    pub fn until_written(mut self, answer: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        self.set_in_transit(answer.as_ref().len());
        Bytes::from_owner(Unwritten { answer, _reservation: self })
    }
}

impl Balance {
    fn replace_in_transit(&mut self, old_bytes: usize, new_bytes: usize) {
        self.in_transit_bytes = self.in_transit_bytes - old_bytes + new_bytes;
        // How much of it had been left at the last check is not known, so it counts in full.
        self.transfer.moved(old_bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let balance = &mut *self.account.0.balance.lock();
        balance.replace_in_transit(self.in_transit_bytes, 0);
        balance.reserved_bytes -= self.bytes;
        balance.account.hold(balance.reserved_bytes);
    }
}

struct Unwritten<T> {
    answer: T,
    _reservation: Reservation,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Unwritten<T> {
    fn as_ref(&self) -> &[u8] {
        self.answer.as_ref()
    }
}
