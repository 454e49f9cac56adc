//! How a node is: whether it is ready for clients, how its replicas are, and what the doctor finds wrong.

mod doctor;
mod readiness;
mod replicas;
mod sampling;

pub(crate) use self::doctor::examine;
pub use self::doctor::{Finding, Limits, Scope};
pub use self::readiness::NotReady;
pub use self::replicas::{ReplicaHealth, ReplicaRole, ReplicaStatus};
pub use crate::watch::Sample;
