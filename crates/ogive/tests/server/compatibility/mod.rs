//! What programs, proxies and files that were made for Apache RocketMQ expect.

mod bodies;
mod configuration;
mod grpc;
pub mod requests;
mod unhandled;
