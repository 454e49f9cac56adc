//! The doctor's findings for a whole cluster: those of this node, of each shard's leader, and about nodes that are down.

use ogive_model::cluster::{CATALOG, ClusterStatus};
use serde_json::{Value, json};

use super::answer::{Coverage, Object, Part, output_of};
use super::asking::Asking;
use super::merge::text;
use crate::api::Reply;

/// A kind of error. Its texts name values in braces, and the console has the same texts in Chinese.
struct Kind {
    name: &'static str,
    cause: &'static str,
    remedy: &'static str,
}

const NOT_JOINED: Kind = Kind {
    name: "not-joined",
    cause: "This node has yet to join its cluster, or that is still forming.",
    remedy: "A new cluster needs all the nodes in --join once. This node's log says what it waits for.",
};
const NODE_DOWN: Kind = Kind {
    name: "node-down",
    cause: "The node {name} does not answer.",
    remedy: "Start it. If it is gone for good, `ogive cluster drain {name} --wait` rebuilds its copies on other nodes, \
             and `ogive cluster remove {name}` then removes it.",
};
const NODE_FAULT: Kind = Kind {
    name: "node-fault",
    cause: "A replica on the node {name} cannot write: {error}.",
    remedy: "See its disk and its log. `ogive cluster drain {name}` moves its copies to other nodes.",
};
const NO_CATALOG_LEADER: Kind = Kind {
    name: "no-catalog-leader",
    cause: "The catalog has no leader, so topics, groups and users cannot be changed.",
    remedy: "Start a majority of the nodes that hold it. `ogive cluster show` names them.",
};
const UNREACHED: Kind = Kind {
    name: "unreached-shard",
    cause: "The shard {broker} could not be examined: {error}.",
    remedy: "Start a majority of the nodes that hold it. `ogive cluster show` names them.",
};

impl Kind {
    fn finding(&self, node: &str, values: &[(&str, &str)]) -> Object {
        let fill = |text: &str| {
            values.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
        };
        let values = Object::from_iter(values.iter().map(|(name, value)| ((*name).into(), json!(value))));
        Object::from_iter([
            ("kind".into(), self.name.into()),
            ("isError".into(), true.into()),
            ("node".into(), node.into()),
            ("cause".into(), fill(self.cause).into()),
            ("remedy".into(), fill(self.remedy).into()),
            ("values".into(), values.into()),
        ])
    }
}

fn examine_cluster(asking: &Asking<'_>, status: &ClusterStatus) -> Vec<Object> {
    let own = &status.seen_by;
    let mut findings = Vec::new();
    for (name, node) in &status.nodes {
        if node.down_for_ms.is_some() {
            findings.push(NODE_DOWN.finding(own, &[("name", name)]));
        } else if let Some(fault) = &node.fault {
            findings.push(NODE_FAULT.finding(own, &[("name", name), ("error", fault)]));
        }
    }
    if asking.cluster.gateway(CATALOG).is_down() {
        findings.push(NO_CATALOG_LEADER.finding(own, &[]));
    }
    findings
}

/// Whether a replica's finding only says in a failover group's words what one about the cluster says.
fn is_told_otherwise(asking: &Asking<'_>, status: &ClusterStatus, finding: &Object) -> bool {
    let replica = finding.get("values").and_then(|values| values.get("replica")?.as_str());
    let node = replica.and_then(|replica| asking.cluster.node_of_replica(replica));
    match text(finding, "kind") {
        "no-leader" => finding.get(super::BROKER).is_none(),
        "silent-replica" => node.is_some_and(|node| !status.is_up(&node)),
        _ => false,
    }
}

/// What is wrong with a machine is found by each shard that it leads. It is told once, with all that have found it.
fn add(findings: &mut Vec<Object>, finding: Object) {
    let is_same =
        |known: &&mut Object| ["kind", "cause"].iter().all(|field| text(known, field) == text(&finding, field));
    let Some(known) = findings.iter_mut().find(is_same) else { return findings.push(finding) };
    if let Some(Value::String(nodes)) = known.get_mut("node") {
        *nodes = format!("{nodes}, {}", text(&finding, "node"));
    }
}

fn reply(coverage: Coverage, mut findings: Vec<Object>) -> Reply {
    findings.sort_by_key(|finding| finding.get("isError").and_then(Value::as_bool) != Some(true));
    coverage.around(Object::from_iter([("findings".into(), findings.into())]))
}

pub(super) async fn diagnose(asking: &Asking<'_>) -> Result<Reply, Reply> {
    // This comes first, because it checks the caller and the parameters.
    let output = output_of(asking.ask_catalog(asking.request.clone()).await)?;
    let mut found = Part { shard: CATALOG.into(), output }.take_items("findings");
    let (Ok(status), Ok(concerned)) = (asking.cluster.status(), asking.concerned()) else {
        let not_joined = NOT_JOINED.finding(&asking.api.service.advertised(), &[]);
        return Ok(reply(Coverage { is_partial: true, ..Coverage::default() }, vec![not_joined]));
    };

    // The caller's clock has been compared with this node's, and would be out of date when it got to a shard.
    let mut request = asking.request.clone();
    request.parameters.remove("nowMs");
    let mut answers = asking.ask_all(asking.targets(&concerned), &request).await;
    let coverage = answers.coverage(&concerned);

    let mut findings = examine_cluster(asking, &status);
    for (shard, reason) in &coverage.unreached {
        findings.push(UNREACHED.finding(&status.seen_by, &[("broker", shard), ("error", reason)]));
    }
    found.extend(answers.parts.iter_mut().flat_map(|part| part.take_labelled("findings")));
    for finding in found.into_iter().filter(|finding| !is_told_otherwise(asking, &status, finding)) {
        add(&mut findings, finding);
    }
    Ok(reply(coverage, findings))
}
