//! The nodes of a run, the faults that strike them, and what an operator does.

mod faults;
mod history;
pub mod joined;
mod node;
mod operator;
mod plan;
mod recovery;
mod schedule;
mod world;

pub use self::faults::Fault;
pub use self::history::Event;
pub use self::node::{Duty, name_server_address};
pub use self::plan::{Flush, Joined, Plan, Replication};
pub use self::schedule::{Exposed, inflict_faults};
pub use self::world::World;
use crate::check::Check;

pub const CHECKS: &[&Check] = &[&world::STAYS_UP, &recovery::RECOVERS, &schedule::GIVES_WAY, &schedule::HEALS];
