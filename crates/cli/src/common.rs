//! The options that every command has, and connecting with them.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use ogive_client::{Client, Error};

use crate::failure::Failure;
use crate::output::Output;
use crate::{login, when};

pub const LOCAL_NAME_SERVER: &str = "127.0.0.1:9876";

/// The options that every command has.
#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The name servers, separated by `;`
    #[arg(
        short = 'n',
        long,
        global = true,
        env = "NAMESRV_ADDR",
        default_value = LOCAL_NAME_SERVER,
        value_name = "ADDRESSES",
        value_parser = name_servers
    )]
    namesrv: String,
    /// How long to wait for a connection, and for each answer
    #[arg(long, global = true, default_value = "10s", value_name = "DURATION", value_parser = when::duration)]
    timeout: Duration,
    /// Print JSON, for programs
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    login: login::Login,
}

impl Common {
    pub async fn connect(&self) -> Result<Client> {
        const NEXT: &str = "start one with `ogive`, or name yours with -n HOST:PORT or NAMESRV_ADDR";
        const NEXT_WITH_TLS: &str = "name yours with -n HOST:PORT. If its certificate is not from a public authority, \
                                     give --tls-ca FILE, or --tls-insecure to verify nothing";

        let settings = Client::builder(&self.namesrv).timeout(self.timeout).producer_group("ogive-cli");
        match self.login.apply(settings).connect().await {
            Ok(client) => Ok(client),
            Err(error @ Error::Local { .. }) => Err(Failure::usage(error.to_string()).into()),
            Err(error) => {
                let next = if self.login.verifies() { NEXT_WITH_TLS } else { NEXT };
                Err(Failure::from(error).about("no name server").next(next).into())
            }
        }
    }

    pub fn output(&self) -> Output {
        Output { json: self.json }
    }
}

/// Reads a list of name servers. An empty variable is no setting.
fn name_servers(text: &str) -> Result<String, &'static str> {
    let mut addresses = Vec::new();
    for address in text.split([';', ',']).map(str::trim) {
        if !address.is_empty() {
            addresses.push(with_port(address)?);
        }
    }
    Ok(if addresses.is_empty() { LOCAL_NAME_SERVER.into() } else { addresses.join(";") })
}

/// Gives a host that has no port the usual one.
fn with_port(address: &str) -> Result<String, &'static str> {
    if address.parse::<u32>().is_ok() {
        return Err("-n names the name servers, as HOST:PORT");
    }
    if address.contains('/') {
        return Err("write HOST:PORT, not a URL");
    }
    match address.rsplit_once(':') {
        Some((_, port)) if port.parse::<u16>().is_ok() => Ok(address.into()),
        // The colons within the brackets of an IPv6 address start no port.
        Some(_) if !address.ends_with(']') => Err("a port is a number up to 65535"),
        _ => Ok(format!("{address}:9876")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_servers_get_the_usual_port_and_mistakes_are_refused() {
        assert_eq!(name_servers("mq1, mq2:1;[::1];[::1]:2;").unwrap(), "mq1:9876;mq2:1;[::1]:9876;[::1]:2");
        assert_eq!(name_servers("").unwrap(), LOCAL_NAME_SERVER);
        assert!(["5", "http://mq1:9876", "mq1:98765", "mq1:"].iter().all(|typed| name_servers(typed).is_err()));
    }
}
