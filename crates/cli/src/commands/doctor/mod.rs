//! `ogive doctor`: what every node finds wrong, what is missing from the cluster, and what differs between its brokers.

mod differences;
mod nodes;
mod report;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use ogive_client::Error;
use ogive_client::admin::{Admin, Finding, Survey};

use self::differences::Comparison;
use self::nodes::Joined;
use self::report::Report;
use crate::common::Common;
use crate::failure::Failure;
use crate::output::{Cell, Output, Row, counted, each, printable, row, write};
use crate::when;

#[derive(Args)]
pub struct Doctor {
    /// How long a consumer may take over one message before its queue counts as stuck
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = when::duration)]
    stuck_after: Duration,
    #[command(flatten)]
    common: Common,
}

/// What examining the nodes has shown beside their findings.
#[derive(Default)]
struct Examined {
    /// The names of the shards that are Apache's.
    apache: BTreeSet<String>,
    /// The addresses of the nodes that gave no answer.
    silent: BTreeSet<String>,
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let admin = self.common.connect().await?.admin().partial();
        let survey = admin.survey().await?;
        if survey.groups.is_empty() && !survey.is_joined() {
            bail!(Failure::not_found("the name server knows no broker"));
        }

        let mut report = Report::default();
        let joined = nodes::examine(&admin, &survey, &mut report).await;
        examine_name_servers(&survey, &joined, &mut report);
        let examined = self.examine_nodes(&admin, &survey, &mut report).await?;
        examine_clusters(&admin, &survey, &joined, &examined, &mut report).await;
        let findings = report.finish();

        print(self.common.output(), &findings, joined.count_nodes(&survey))?;
        let errors = findings.iter().filter(|finding| finding.is_error).count();
        if errors > 0 {
            bail!(Failure::failed(format!("found {}", counted(errors, "error"))));
        }
        Ok(())
    }

    async fn examine_nodes(&self, admin: &Admin, survey: &Survey, report: &mut Report) -> Result<Examined> {
        let nodes: Vec<_> = survey.groups.iter().flat_map(|shard| &shard.nodes).collect();
        let diagnoses =
            each("examining", &nodes, async |node| Ok(admin.diagnose(node, self.stuck_after).await)).await?;

        let mut examined = Examined::default();
        for (node, diagnosis) in nodes.into_iter().zip(diagnoses) {
            match diagnosis {
                Ok(findings) => report.extend(findings),
                Err(Error::Unsupported { .. }) => {
                    report.apache(node);
                    examined.apache.insert(node.name.clone());
                }
                Err(error @ (Error::Unreachable { .. } | Error::Unanswered { .. })) => {
                    report.unreachable(node, &error);
                    examined.silent.insert(node.address.clone());
                }
                Err(error) => report.not_examined(node, &error),
            }
        }
        Ok(examined)
    }
}

fn examine_name_servers(survey: &Survey, joined: &Joined, report: &mut Report) {
    for name_server in &survey.name_servers {
        let known_masters = match &name_server.masters {
            Ok(masters) => masters,
            Err(error) => {
                report.silent_name_server(&name_server.address, error);
                continue;
            }
        };
        for shard in &survey.groups {
            // The shards of a joined cluster do not register.
            if shard.master().is_ok() && !joined.has(shard) && !known_masters.contains(&shard.name) {
                report.unregistered(&name_server.address, &shard.name);
            }
        }
    }
}

/// Reports the shards that have no master, and compares those whose masters answer, cluster by cluster.
async fn examine_clusters(admin: &Admin, survey: &Survey, joined: &Joined, examined: &Examined, report: &mut Report) {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for shard in &survey.groups {
        match shard.master() {
            Ok(master) if examined.silent.contains(&master.address) => {}
            Ok(_) => clusters.entry(&shard.cluster).or_default().push(shard.clone()),
            Err(_) if joined.has(shard) => {}
            Err(_) => report.without_master(shard),
        }
    }

    for (cluster, shards) in clusters {
        // A joined cluster holds its definitions once, so they can differ only from those of other brokers.
        let has_joined_shards = shards.iter().any(|shard| joined.has(shard));
        if shards.len() > 1 && !shards.iter().all(|shard| joined.has(shard)) {
            report.cluster.clone_from(cluster);
            Comparison { admin, shards: &shards, apache: &examined.apache, has_joined_shards }.run(report).await;
        }
    }
}

fn print(output: Output, findings: &[Finding], nodes: usize) -> Result<()> {
    if output.json {
        return output.list(findings.iter().map(describe).collect(), "");
    }
    if findings.is_empty() {
        return write(format!("Nothing is wrong with {}.\n", counted(nodes, "node")).as_bytes());
    }
    for Finding { kind, is_error, node, cause, remedy, .. } in findings {
        let [kind, node, cause, remedy] = [kind, node, cause, remedy].map(|text| printable(text.as_bytes()));
        let severity = if *is_error { "error" } else { "warning" };
        write(format!("{severity}: {kind} ({node})\n  cause:  {cause}\n  remedy: {remedy}\n\n").as_bytes())?;
    }
    Ok(())
}

fn describe(Finding { kind, is_error, node, cause, remedy, values }: &Finding) -> Row {
    row![kind: kind, is_error: *is_error, node: node, cause: cause, remedy: remedy, values: Cell::pairs(values)]
}
