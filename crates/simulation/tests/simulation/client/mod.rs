//! Model clients. They speak Remoting, find their shard through a name server, keep stale routes, and time out.

mod connections;
mod consume;
mod ledger;
mod member;
mod message;
mod produce;
mod reply;
pub mod requests;

pub use self::connections::{Client, Reach};
pub use self::consume::{Pulled, Reader};
pub use self::ledger::{Ledger, STORED_ONCE};
pub use self::member::{Member, Subscription};
pub use self::message::{Draft, MessageId, Place, Receipt, Received, Topic};
pub use self::reply::Reply;
use crate::check::Check;

pub const CHECKS: &[&Check] = &[
    &connections::NEEDS_MAJORITY,
    &connections::STOPS_AFTER_FAILURE,
    &consume::IN_STORED_ORDER,
    &ledger::IS_INTACT,
    &ledger::STAYS_IN_PLACE,
    &ledger::STORED_ONCE,
];
