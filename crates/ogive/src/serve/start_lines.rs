//! What a server prints on standard output once it has started. Scripts read these lines.

use std::fmt::Display;
use std::io::Write;

use ogive_node::Flush;
use ogive_server::{Config, Running, ShardAddresses};

/// A closed standard output is no reason to stop.
pub fn say(line: impl Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

pub fn print(running: &Running) {
    let addresses = running.addresses();
    if let Some(shard) = &addresses.shard {
        print_shard(running.config(), shard);
    }
    if let Some(address) = addresses.name_server {
        say(format_args!("name server  {address}"));
    }
    say("ogive is ready");
}

fn print_shard(config: &Config, addresses: &ShardAddresses) {
    let flush = match config.settings().flush {
        Flush::Sync => "flushed before each acknowledgement",
        Flush::Async => "flushed in the background",
    };
    say(format_args!("data         {} ({flush})", config.folder().display()));

    let name = config.shard_name();
    match &addresses.advertised {
        Some(advertised) => {
            say(format_args!("broker       {} ({name}, advertised as {advertised})", addresses.remoting))
        }
        None => say(format_args!("broker       {} ({name})", addresses.remoting)),
    }
    if let Some(address) = addresses.slaves {
        say(format_args!("for slaves   {address}"));
    }
    if let Some(address) = addresses.peers
        && let Some(own_name) = config.peer_name()
    {
        say(format_args!("for peers    {address} ({own_name})"));
    }

    if let Some(address) = addresses.grpc {
        say(format_args!("gRPC         {address}"));
    }
    let scheme = if config.enforces_tls() { "https" } else { "http" };
    if let Some(address) = addresses.http {
        say(format_args!("console      {scheme}://{address}"));
    }
    if let Some(address) = addresses.exporter {
        say(format_args!("exporter     {scheme}://{address}"));
    }
}
