//! Starts a broker's console, and opens its ports.

use std::net::SocketAddr;

use anyhow::Result;
use ogive_console::{Console, Node};
use ogive_gateway::Gateway;
use ogive_remoting::{Server, TlsMode};

use crate::config::Config;
use crate::host;
use crate::serve::{listen, say};

/// It starts without a port too, for `ogive doctor` and for the followers that have one.
pub fn start(config: &Config, server: &Server, gateway: &Gateway, bound: SocketAddr) -> Result<()> {
    let console = Console::start(Node {
        broker: gateway.broker.clone(),
        address: gateway.address.clone(),
        bound,
        master: gateway.master.clone(),
        raft: gateway.raft.get().cloned(),
        registrar: gateway.registrar.get().cloned(),
        allowed_hosts: config.http.allowed_hosts.iter().cloned().chain([host::name()]).collect(),
        unhandled: server.unhandled().clone(),
        log_folder: config.store().log_folder,
        sysfs: "/sys".into(),
    });
    let scheme = if server.tls().mode() == TlsMode::Enforcing { "https" } else { "http" };
    if let Some(port) = config.http.port {
        let (listener, address) = listen(config, port, "httpPort")?;
        console.serve(server, listener);
        say(format_args!("console      {scheme}://{address}"));
    }
    if let Some(port) = config.http.exporter_port {
        let (listener, address) = listen(config, port, "metricsPromExporterPort")?;
        console.serve_exporter(server, listener);
        say(format_args!("exporter     {scheme}://{address}"));
    }
    let probed = console.clone();
    _ = gateway.is_ready.set(Box::new(move || probed.is_ready()));
    _ = gateway.console.set(Box::new(move |request, viewer| Box::pin(console.clone().answer(request, viewer))));
    Ok(())
}
