//! The doctor's findings for a whole cluster: those of this node, of each shard's leader, and about its nodes and copies.

use ogive_model::cluster::{CATALOG, ClusterStatus};
use ogive_model::finding::{Finding, Kind};
use ogive_model::values;
use serde_json::{Value, json};

use super::answer::{Coverage, Object, Part, output_of};
use super::asking::Asking;
use super::merge::text;
use crate::api::Reply;

const NOT_JOINED: Kind = Kind {
    name: "not-joined",
    is_error: true,
    cause: "This node has yet to join its cluster, or that is still forming.",
    remedy: "A new cluster needs all the nodes in --join once. This node's log says what it waits for.",
};
const UNREACHED: Kind = Kind {
    name: "unreached-shard",
    is_error: true,
    cause: "The shard {broker} could not be examined: {error}.",
    remedy: "See the log of its leader. `ogive cluster show` names it.",
};

fn to_object(finding: Finding) -> Object {
    let Value::Object(object) = json!(finding) else { unreachable!("a struct is an object") };
    object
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
    let (Ok(status), Ok(concerned)) = (asking.cluster.steady_status().await, asking.concerned()) else {
        let not_joined = to_object(NOT_JOINED.finding_at(&asking.api.service.advertised(), &[]));
        return Ok(reply(Coverage { is_partial: true, ..Coverage::default() }, vec![not_joined]));
    };

    // The caller's clock has been compared with this node's, and would be out of date when it got to a shard.
    let mut request = asking.request.clone();
    request.parameters.remove("nowMs");
    let mut answers = asking.ask_all(asking.targets(&concerned), &request).await;
    let coverage = answers.coverage(&concerned);

    let mut findings = Vec::from_iter(status.findings().into_iter().map(to_object));
    for (broker, error) in coverage.unreached.iter().filter(|(shard, _)| status.leader_of(shard).is_some()) {
        findings.push(to_object(UNREACHED.finding_at(&status.seen_by, values![broker, error])));
    }
    found.extend(answers.parts.iter_mut().flat_map(|part| part.take_labelled("findings")));
    for finding in found.into_iter().filter(|finding| !is_told_otherwise(asking, &status, finding)) {
        add(&mut findings, finding);
    }
    Ok(reply(coverage, findings))
}
