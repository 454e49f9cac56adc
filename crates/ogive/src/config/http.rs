//! The keys of the HTTP port, and of Apache's exporter port.

use super::Role;
use super::keys::Keys;
use super::value::{kind, number, optional_port};

#[derive(Default)]
pub struct Http {
    pub port: Option<u16>,
    pub allowed_hosts: Vec<String>,
    pub exporter_port: Option<u16>,
}

impl Http {
    pub fn read(&mut self, role: Role, listen_port: u16, keys: &mut Keys) {
        // Whoever moves the broker's port runs several on one machine.
        self.port = (role == Role::Both).then_some(if listen_port == 10911 { 9880 } else { 0 });
        keys.read("httpPort", &mut self.port, optional_port());

        let names = |text: &str| {
            let is_name = |name: &str| {
                name.trim_start_matches('*').chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            };
            let names = text.split([';', ',']).map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| is_name(name).then(|| name.to_owned())).collect()
        };
        let expected = "host names without ports, separated by ; and each perhaps starting with *";
        keys.read("httpAllowedHosts", &mut self.allowed_hosts, kind(expected, names, |names: &Vec<_>| names.join(";")));

        let (mut exports, mut exporter_port) = (false, 5557);
        let exporter = |text: &str| {
            ["DISABLE", "PROM"].iter().position(|name| name.eq_ignore_ascii_case(text)).map(|nth| nth == 1)
        };
        let show = |exports: &bool| if *exports { "PROM" } else { "DISABLE" }.into();
        keys.read(
            "metricsExporterType",
            &mut exports,
            kind("PROM or DISABLE: Ogive pushes no metrics", exporter, show),
        );
        keys.read("metricsPromExporterPort", &mut exporter_port, number(0..=u16::MAX));
        keys.ignore("metricsPromExporterHost", "the exporter listens on bindAddress");
        self.exporter_port = exports.then_some(exporter_port);
    }
}
