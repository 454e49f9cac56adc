//! gRPC over HTTP/2. Nothing here knows what a call means.

mod authority;
mod call;
mod connection;
mod failure;
mod memory;

pub(crate) use self::call::{Call, push_frame};
pub(crate) use self::connection::{Connection, serve};
pub(crate) use self::failure::Failure;
