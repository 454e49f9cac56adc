//! What a server prints on standard output once it has started. Scripts read these lines.

use std::fmt::Display;
use std::io::Write;
use std::net::SocketAddr;

use ogive_node::Flush;
use ogive_server::{Config, JoinedAddresses, Running, ShardAddresses};

/// A closed standard output is no reason to stop.
pub fn say(line: impl Display) {
    _ = writeln!(std::io::stdout(), "{line}");
}

pub fn print(running: &Running) {
    let addresses = running.addresses();
    if let Some(shard) = &addresses.shard {
        print_shard(running.config(), shard);
    }
    if let Some(joined) = &addresses.joined {
        print_joined(running.config(), joined);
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

    print_further_ports(config, [addresses.grpc, addresses.http, addresses.exporter]);
}

fn print_joined(config: &Config, addresses: &JoinedAddresses) {
    say(format_args!("data         {} (flushed on a majority before each acknowledgement)", config.folder().display()));
    say(format_args!("for nodes    {}", addresses.nodes));
    match &addresses.advertised {
        Some(host) => say(format_args!("shards       {} and up (advertised as {host})", addresses.first_shard)),
        None => say(format_args!("shards       {} and up", addresses.first_shard)),
    }
    print_further_ports(config, [addresses.grpc, addresses.http, addresses.exporter]);
}

fn print_further_ports(config: &Config, [grpc, http, exporter]: [Option<SocketAddr>; 3]) {
    if let Some(address) = grpc {
        say(format_args!("gRPC         {address}"));
    }
    let scheme = if config.enforces_tls() { "https" } else { "http" };
    if let Some(address) = http {
        say(format_args!("console      {scheme}://{address}"));
    }
    if let Some(address) = exporter {
        say(format_args!("exporter     {scheme}://{address}"));
    }
}
