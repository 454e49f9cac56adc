//! The kinds of value that name hosts and ports.

use std::net::{IpAddr, Ipv4Addr};

use super::value::{Correction, Kind, items};

/// A name or an IP address, and perhaps a port.
#[derive(Debug, Clone)]
pub struct HostAndPort {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: Option<u16>,
}

impl HostAndPort {
    /// An IPv6 address takes brackets before a port.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(ip) = without_brackets(text).parse::<IpAddr>() {
            return Some(Self { host: ip.to_string(), port: None });
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) => (host, Some(port_to_reach(port)?)),
            None => (text, None),
        };
        let host = without_brackets(host);
        let is_name = host.contains(|c: char| c.is_ascii_alphabetic()) && host.chars().all(is_of_host_name);
        if is_name || host.parse::<IpAddr>().is_ok() { Some(Self { host: host.into(), port }) } else { None }
    }

    /// `HOST:PORT`, with `usual_port` unless it has one of its own.
    pub fn with_port_or(&self, usual_port: u16) -> String {
        format!("{}:{}", self.host, self.port.unwrap_or(usual_port))
    }
}

fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

fn is_of_host_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn port_to_reach(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}

pub fn ip() -> Kind<IpAddr> {
    let parse = |text: &str| match text {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        _ => without_brackets(text).parse().ok(),
    };
    Kind::new("an IP address without a port, which listenPort sets", parse, IpAddr::to_string)
}

/// An address that others are told to connect to.
pub fn advertised() -> Kind<Option<HostAndPort>> {
    let parse = |text: &str| {
        let address = HostAndPort::parse(text)?;
        let is_unspecified = address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        if is_unspecified { None } else { Some(Some(address)) }
    };
    let show = |address: &Option<HostAndPort>| match address {
        Some(address) => address.host.clone(),
        None => String::new(),
    };
    Kind {
        correct: correct_unspecified,
        ..Kind::new("a host name or an IP address that clients can reach", parse, show)
    }
}

fn correct_unspecified(text: &str) -> Option<Correction> {
    match text {
        "0.0.0.0" => Some(("127.0.0.1".into(), "a client that is told 0.0.0.0 connects to its own machine")),
        _ => None,
    }
}

pub fn addresses() -> Kind<Vec<String>> {
    let parse = |text: &str| items(text).map(parse_address).collect();
    Kind::new("HOST:PORT addresses separated by ;", parse, |addresses: &Vec<String>| addresses.join(";"))
}

fn parse_address(text: &str) -> Option<String> {
    // RocketMQ writes IPv6 without brackets, even before a port.
    if let Some((host, port)) = text.rsplit_once(':')
        && let Ok(ip) = host.parse::<IpAddr>()
        && let Some(port) = port_to_reach(port)
    {
        return Some(format!("{ip}:{port}"));
    }
    let HostAndPort { host, port } = HostAndPort::parse(text)?;
    Some(format!("{host}:{}", port?))
}

/// Names without ports, where a `*` in front stands for many.
pub fn host_names() -> Kind<Vec<String>> {
    let parse_one = |name: &str| {
        let is_name = name.trim_start_matches('*').chars().all(is_of_host_name);
        if is_name { Some(name.to_owned()) } else { None }
    };
    let expected = "host names without ports, separated by ; and each perhaps starting with *";
    Kind::new(expected, move |text| items(text).map(parse_one).collect(), |names: &Vec<String>| names.join(";"))
}

/// A port that is opened only if it is set.
pub fn optional_port() -> Kind<Option<u16>> {
    let parse = |text: &str| if text.eq_ignore_ascii_case("off") { Some(None) } else { text.parse().ok().map(Some) };
    let show = |port: &Option<u16>| port.map_or("off".into(), |port| port.to_string());
    Kind::new("a port from 0 to 65535, or off", parse, show)
}
