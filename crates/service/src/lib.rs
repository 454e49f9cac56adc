//! Every operation of a node, once, for all protocols.
//!
//! A front decodes a request into one of the [`operations`], hands it to its client's [`Session`], and encodes the reply.
//! The session does the rest by the row that `table.rs` has for the operation: it checks access, carries the operation
//! out on this node or forwards it, and waits for whatever must hold before the client may hear of it.
//!
//! To add an operation, write it in `operations/`, give it a row in the table, and offer it in a front.
//!
//! | folder | job |
//! |---|---|
//! | `access` | users, who is asking, and whether they may |
//! | `service` | the service of one replica, and in `cluster` what a joined node's services share: gateways, and the loops that follow the catalog |
//! | `health` | readiness, the state of replicas, and the doctor |
//! | `session` | taking an operation to its reply: checking, routing, forwarding and waiting |
//! | `operations` | what each operation takes, does and gives |

pub mod access;
mod backup;
mod call;
pub mod health;
pub mod meter;
mod operation;
pub mod operations;
mod service;
pub mod session;
mod table;
mod watch;

pub use self::access::{AccessControl, AccessSettings, Caller, RequestCodes, Viewer};
pub use self::call::{Call, Origin};
pub use self::operation::{Operation, Policy, Runs, Waits};
pub use self::service::{Parts, Replication, Service, cluster};
pub use self::session::{Answer, Frame, Pipeline, Session};
