//! The `ogive` binary as operators and clients meet it: real processes, folders and sockets.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod access;
mod addresses;
mod client;
mod cluster;
mod command_line;
mod compatibility;
mod connections;
mod consuming;
mod defaults;
mod delivery;
mod doctor;
mod durability;
mod failover;
mod files;
mod flags;
mod folders;
mod harness;
mod http;
#[cfg(target_os = "linux")]
mod joined;
#[cfg(target_os = "linux")]
mod joined_http;
mod lifecycle;
mod monitoring;
mod name_server;
mod process;
mod reporting;
mod retention;
mod sending;
mod tls;
