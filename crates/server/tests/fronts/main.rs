//! Each front and the configuration, with whole nodes that run in this process.
//!
//! They share one program, since linking takes long.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod configuration;
mod grpc;
mod http;
mod remoting;
mod rig;
mod wiring;
