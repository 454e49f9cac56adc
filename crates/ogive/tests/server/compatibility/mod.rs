//! What programs, proxies and files that were made for Apache RocketMQ expect.

mod bodies;
mod configuration;
mod grpc;
mod proxy_protocol;
mod requests;
mod unserved;
