//! `ogive doctor`: what every node finds wrong, and whether it can be reached from here at all.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use ogive_client::Error;
use ogive_client::admin::{Broker, Finding};

use crate::failure::Failure;
use crate::output::{Cell, counted, each, printable, row, write};
use crate::{Common, when};

#[derive(Args)]
pub struct Doctor {
    /// How long a consumer may take over one message before its queue counts as stuck
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = when::duration)]
    stuck_after: Duration,
    #[command(flatten)]
    common: Common,
}

fn unreachable(node: &Broker, error: &Error) -> Finding {
    Finding {
        kind: "unreachable-address".into(),
        is_error: true,
        node: format!("{} at {}", node.name, node.address),
        cause: format!("Clients are told to connect to {}, which fails from this machine: {error}.", node.address),
        remedy: "If the broker runs, set its --advertise (brokerIP1) to the host and port by which clients reach it. \
                 In a container that is the host's address, and the published port."
            .into(),
        values: [("address".into(), node.address.clone())].into(),
    }
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let (admin, output) = (self.common.connect().await?.admin(), self.common.output());
        let nodes = admin.brokers().await?;
        let examined = each("examining", &nodes, async |node| match admin.diagnose(node, self.stuck_after).await {
            Err(error @ (Error::Unreachable { .. } | Error::Unanswered { .. })) => Ok(vec![unreachable(node, &error)]),
            findings => Ok(findings?),
        });
        let mut findings = examined.await?.concat();
        findings.sort_by_key(|finding| !finding.is_error);
        if output.json {
            let rows = findings.iter().map(|Finding { kind, is_error, node, cause, remedy, values }| {
                row![kind: kind, is_error: *is_error, node: node, cause: cause, remedy: remedy, values: Cell::pairs(values)]
            });
            output.list(rows.collect(), "")?;
        } else if findings.is_empty() {
            write(format!("Nothing is wrong with {}.\n", counted(nodes.len(), "node")).as_bytes())?;
        }
        for Finding { kind, is_error, node, cause, remedy, .. } in findings.iter().filter(|_| !output.json) {
            let [kind, node, cause, remedy] = [kind, node, cause, remedy].map(|text| printable(text.as_bytes()));
            let severity = if *is_error { "error" } else { "warning" };
            write(format!("{severity}: {kind} ({node})\n  cause:  {cause}\n  remedy: {remedy}\n\n").as_bytes())?;
        }
        match findings.iter().filter(|finding| finding.is_error).count() {
            0 => Ok(()),
            errors => Err(Failure::failed(format!("found {}", counted(errors, "error"))).into()),
        }
    }
}
