//! The keys of the HTTP port, and of Apache's exporter port.

use super::role::Role;
use super::shard::ShardConfig;
use crate::keys::value::{Correction, Kind, choice, number};
use crate::keys::{Keys, address};

const USUAL_PORT: u16 = 9880;
const USUAL_EXPORTER_PORT: u16 = 5557;

#[derive(Default)]
pub struct HttpConfig {
    pub port: Option<u16>,
    pub allowed_hosts: Vec<String>,
    pub exporter_port: Option<u16>,
}

impl HttpConfig {
    pub fn read(&mut self, role: Role, shard: &ShardConfig, keys: &mut Keys) {
        self.port = shard.further_port(role, USUAL_PORT);
        keys.read("httpPort", &mut self.port, address::optional_port());
        keys.read("httpAllowedHosts", &mut self.allowed_hosts, address::host_names());

        let exports = keys.value("metricsExporterType", false, exporter());
        let exporter_port = keys.value("metricsPromExporterPort", USUAL_EXPORTER_PORT, number(0..=u16::MAX));
        keys.ignore("metricsPromExporterHost", "the exporter listens on bindAddress");
        if exports {
            self.exporter_port = Some(exporter_port);
        }
    }
}

/// Whether Apache's exporter port is served.
fn exporter() -> Kind<bool> {
    Kind { correct: correct_pushing_exporter, ..choice(&[("DISABLE", false), ("PROM", true)]) }
}

fn correct_pushing_exporter(text: &str) -> Option<Correction> {
    match text.to_ascii_uppercase().as_str() {
        "OTLP_GRPC" | "LOG" => Some(("DISABLE".into(), "Ogive pushes no metrics, and PROM serves them")),
        _ => None,
    }
}
