//! What programs, proxies and files that were made for Apache RocketMQ expect.

mod bodies;
mod configuration;
mod grpc;
mod requests;
mod unhandled;
