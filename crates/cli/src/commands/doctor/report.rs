//! The findings that no single node can make, because they concern the way to it or the cluster as a whole.

use std::collections::{BTreeMap, BTreeSet};

use ogive_client::Error;
use ogive_client::admin::{Broker, BrokerGroup, Finding};

/// One cause can show in thousands of topics. The rest are counted.
const MAX_OF_A_KIND: usize = 20;

#[derive(Clone, Copy)]
struct Kind {
    name: &'static str,
    is_error: bool,
}

impl Kind {
    fn error(name: &'static str) -> Self {
        Self { name, is_error: true }
    }

    fn warning(name: &'static str) -> Self {
        Self { name, is_error: false }
    }
}

#[derive(Default)]
pub struct Report {
    findings: Vec<Finding>,
    /// By kind and whether that is an error, how many findings there are, those beyond the limit included.
    counts: BTreeMap<(String, bool), usize>,
    /// The cluster whose shards are being compared.
    pub cluster: String,
}

fn place(node: &Broker) -> String {
    format!("{} at {}", node.name, node.address)
}

impl Report {
    /// Adds what one node has found. Every shard reports the same name servers, and the first report is kept.
    pub fn extend(&mut self, findings: Vec<Finding>) {
        let reported: BTreeSet<_> =
            self.findings.iter().map(|known| (known.node.clone(), known.kind.clone())).collect();
        let is_new = |finding: &Finding| !reported.contains(&(finding.node.clone(), finding.kind.clone()));
        self.findings.extend(findings.into_iter().filter(is_new));
    }

    /// The findings, errors first.
    pub fn finish(mut self) -> Vec<Finding> {
        for ((kind, is_error), count) in self.counts {
            if count <= MAX_OF_A_KIND {
                continue;
            }
            let more = count - MAX_OF_A_KIND;
            self.findings.push(Finding {
                kind,
                is_error,
                node: "the cluster".into(),
                cause: format!("There are {more} more findings of this kind."),
                remedy: "Mend those that are shown, and run the doctor again.".into(),
                values: [("more".into(), more.to_string())].into(),
            });
        }
        self.findings.sort_by_key(|finding| !finding.is_error);
        self.findings
    }

    /// `subject` is the name and the value of what the finding is about.
    fn add(&mut self, kind: Kind, node: String, subject: (&str, &str), cause: String, remedy: &str) {
        let (name, value) = subject;
        self.keep(Finding {
            kind: kind.name.into(),
            is_error: kind.is_error,
            node,
            cause,
            remedy: remedy.into(),
            values: [(name.into(), value.into())].into(),
        });
    }

    fn keep(&mut self, finding: Finding) {
        let count = self.counts.entry((finding.kind.clone(), finding.is_error)).or_default();
        *count += 1;
        if *count <= MAX_OF_A_KIND {
            self.findings.push(finding);
        }
    }

    pub fn unreachable(&mut self, node: &Broker, error: &Error) {
        let cause = format!("Clients are told to connect to {}, which fails from this machine: {error}.", node.address);
        let remedy = "If the broker runs, set its --advertise (brokerIP1) to the host and port by which clients reach it. \
                      In a container that is the host's address, and the published port.";
        self.add(Kind::error("unreachable-address"), place(node), ("address", &node.address), cause, remedy);
    }

    pub fn not_examined(&mut self, node: &Broker, error: &Error) {
        let cause = format!("The node was not examined: {error}.");
        let remedy = "If the user was refused, the doctor takes Get on the cluster. Otherwise see the other findings, and \
                      the node's log.";
        self.add(Kind::error("not-examined"), place(node), ("address", &node.address), cause, remedy);
    }

    pub fn apache(&mut self, node: &Broker) {
        let cause = "The node is Apache RocketMQ's. It answers, but it cannot examine its own groups, disk and host.";
        let remedy = "Look at it with mqadmin's brokerStatus and consumerProgress.";
        self.add(Kind::warning("apache-broker"), place(node), ("address", &node.address), cause.into(), remedy);
    }

    pub fn without_master(&mut self, shard: &BrokerGroup) {
        let name = &shard.name;
        if shard.nodes.is_empty() {
            let cause =
                format!("No node of the broker group {name} is registered, so nothing that it holds can be read.");
            let remedy = format!("Start it. If it is gone for good, `ogive cluster forget {name}` removes it.");
            self.add(Kind::error("missing-broker"), name.clone(), ("broker", name), cause, &remedy);
        } else {
            let cause = format!("The broker group {name} has no master, so it takes no sends and no changes.");
            let remedy = "Start its master or, with automatic failover, a majority of its nodes.";
            self.add(Kind::error("no-master"), name.clone(), ("broker", name), cause, remedy);
        }
    }

    pub fn no_cluster_status(&mut self, error: &Error) {
        let cause = format!("The nodes and shards of the cluster were not examined: {error}.");
        let remedy = "If the user was refused, the doctor takes Get on the cluster. Otherwise see the nodes' logs.";
        self.add(Kind::error("not-examined"), "the cluster".into(), ("error", &error.to_string()), cause, remedy);
    }

    pub fn add_findings_of_cluster(&mut self, findings: Vec<Finding>) {
        for finding in findings {
            self.keep(finding);
        }
    }

    pub fn silent_name_server(&mut self, address: &str, error: &Error) {
        let cause = format!("The name server {address} fails from this machine: {error}.");
        let remedy =
            "Start it. If it is gone for good, take it out of the addresses that brokers and clients are given.";
        self.add(Kind::error("unreachable-name-server"), address.into(), ("address", address), cause, remedy);
    }

    pub fn unregistered(&mut self, address: &str, broker: &str) {
        let cause = format!("The name server {address} knows no master of {broker}, though another does.");
        let remedy =
            "Give every broker every name server in -n (namesrvAddr). The broker's log says why it cannot register.";
        self.add(Kind::error("unregistered-broker"), address.into(), ("broker", broker), cause, remedy);
    }

    pub fn not_compared(&mut self, broker: &str, what: &str, error: &Error) {
        let cause = format!("The {what} of {broker} were not compared with those of the other brokers: {error}.");
        let remedy = "Comparing takes Get and List on everything, which `ogive user allow NAME --view` grants.";
        self.add(Kind::error("not-compared"), broker.into(), ("broker", broker), cause, remedy);
    }

    pub fn topic_is_absent(&mut self, topic: &str, lacking: &str) {
        let cause = format!("Topic {topic} is not on {lacking}.");
        let remedy = format!("Unless that is meant, `ogive topic create {topic} --if-absent` copies it there.");
        self.add(Kind::warning("absent-topic"), self.cluster.clone(), ("topic", topic), cause, &remedy);
    }

    pub fn queues_differ(&mut self, topic: &str, differences: &str) {
        let cause = format!("Topic {topic} is spread unevenly: {differences}.");
        let remedy =
            format!("Unless that is meant, `ogive topic update {topic} --queues N` sets them on every broker.");
        self.add(Kind::warning("uneven-topic"), self.cluster.clone(), ("topic", topic), cause, &remedy);
    }

    pub fn topic_differs(&mut self, topic: &str, differences: &str) {
        let cause = format!("Topic {topic} differs between brokers: {differences}.");
        let remedy = format!("`ogive topic update {topic}` with the right values sets them on every broker.");
        self.add(Kind::error("different-topic"), self.cluster.clone(), ("topic", topic), cause, &remedy);
    }

    pub fn static_topic_is_plain(&mut self, topic: &str, plain: &str) {
        let cause =
            format!("Topic {topic} is static, but plain on {plain}. Java clients from 5.0 on do not read it there.");
        let remedy = format!(
            "`ogive topic delete {topic} --broker NAME` deletes that copy with its messages. First send again those that \
             are needed: `ogive tail {topic} --no-follow --json` names each message's broker."
        );
        self.add(Kind::error("different-topic"), self.cluster.clone(), ("topic", topic), cause, &remedy);
    }

    pub fn group_differs(&mut self, group: &str, differences: &str) {
        let cause = format!("Group {group} differs between brokers: {differences}.");
        let remedy = "`ogive group update`, `group pause`, `group resume` and `filter set` change it on every broker.";
        self.add(Kind::error("different-group"), self.cluster.clone(), ("group", group), cause, remedy);
    }

    pub fn user_differs(&mut self, user: &str, differences: &str) {
        let cause = format!("User {user} differs between brokers: {differences}.");
        let remedy = "Repeat the `ogive user` command that missed a broker. With --broker, `user add` adds it to one.";
        self.add(Kind::error("different-user"), self.cluster.clone(), ("user", user), cause, remedy);
    }
}
