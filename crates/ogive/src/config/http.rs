//! The keys of the HTTP port, and of Apache's exporter port.

use super::Role;
use super::keys::Keys;
use super::value::{Kind, choice, kind, number, optional_port};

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
        keys.read("metricsExporterType", &mut exports, exporter());
        keys.read("metricsPromExporterPort", &mut exporter_port, number(0..=u16::MAX));
        keys.ignore("metricsPromExporterHost", "the exporter listens on bindAddress");
        self.exporter_port = exports.then_some(exporter_port);
    }
}

/// Whether Apache's exporter port is served.
fn exporter() -> Kind<bool> {
    let mend = |text: &str| {
        let pushes = ["OTLP_GRPC", "LOG"].iter().any(|name| name.eq_ignore_ascii_case(text));
        pushes.then(|| ("DISABLE".into(), "Ogive pushes no metrics, and PROM serves them"))
    };
    Kind { mend, ..choice(&[("DISABLE", false), ("PROM", true)]) }
}
