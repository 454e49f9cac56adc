//! Who may ask.

use serde_json::Value;

use super::curl::Curl;
use crate::rig::{Node, assert_contains};

/// Each route of the API as a method and a path, with its description.
async fn routes(http: &Curl) -> Vec<(String, Value)> {
    let mut routes = Vec::new();
    for (path, methods) in http.ok("GET /openapi.json").await["paths"].as_object().unwrap() {
        for (method, description) in methods.as_object().unwrap() {
            routes.push((format!("{} {path}", method.to_uppercase()), description.clone()));
        }
    }
    assert!(routes.len() > 20);
    routes
}

#[tokio::test]
async fn other_sites_and_foreign_hosts_are_refused_on_every_route() {
    let node = Node::start("httpAllowedHosts=mq.example;*.inner.example").await;
    let http = Curl::to(&node);
    let mut lines = vec!["GET /metrics".to_owned(), "GET /openapi.json".to_owned()];
    for (route, _) in routes(&http).await {
        lines.push(route.replace(['{', '}'], ""));
    }
    for line in &lines {
        for header in
            ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: http://localhost:1", "Origin: null"]
        {
            http.with(header).refused(line, "", 403, "CrossSite").await;
        }
        for host in ["other.example", "localhost.other.example", "other.example@localhost", "notinner.example", ""] {
            http.with(&format!("Host: {host}")).refused(line, "", 403, "httpAllowedHosts").await;
        }
    }
    assert_eq!(http.ok("GET /api/topics").await["total"], 0);

    for host in ["localhost:80", "[::1]:9880", "MQ.example", "a.inner.example:8080"] {
        http.with(&format!("Host: {host}")).with(&format!("Origin: https://{host}")).ok("GET /api/topics").await;
    }
    assert_eq!(http.with("Sec-Fetch-Site: cross-site").ask("GET /", "").await.0, 200);
    for probe in ["GET /healthz", "GET /readyz"] {
        assert_eq!(http.with("Host: other.example").ask(probe, "").await, (200, "ok\n".into()));
    }
}

#[tokio::test]
async fn description_names_the_permissions_of_each_routes_operation() {
    let node = Node::start("").await;
    let routes = routes(&Curl::to(&node)).await;
    let needs = |wanted: &str| {
        let (_, route) = routes.iter().find(|(line, _)| line == wanted).unwrap();
        route["description"].as_str().unwrap().to_owned()
    };
    assert_contains(&needs("POST /api/topics/{topic}/messages"), "asks for Pub on Topic.");
    assert_contains(&needs("POST /api/topics/{topic}/groups/{group}/receive"), "Sub on Group and Sub on Topic.");
    assert_contains(
        &needs("DELETE /api/groups/{group}"),
        "Delete on Group and Delete on the group's dead-letter Topic",
    );
    for (line, _) in &routes {
        assert_contains(&needs(line), " on ");
    }
}
