//! What load balancers and other callers without a client id ask.

use prost::Message;
use rustix::process::Signal;

use super::{exchange, read_to_end};
use crate::access::grpc::{Endpoint, framed, nest};
use crate::harness::{Home, Server, dead_address};

const CHECK: &str = "/grpc.health.v1.Health/Check";
const SERVING: Health = Health { status: 1 };
const NOT_SERVING: Health = Health { status: 2 };

#[derive(PartialEq, Message)]
struct Health {
    #[prost(int32, tag = 1)]
    status: i32,
}

async fn guarded_endpoint() -> (Server, Endpoint) {
    let settings = "authorizationEnabled=true,initAuthenticationUser=admin:secret-of-admin,grpcServerPort=0";
    let server = Server::with(&["--set", settings]);
    let endpoint = Endpoint::connect(&server).await.with("x-mq-client-id", "");
    (server, endpoint)
}

#[tokio::test]
async fn unknown_methods_and_services_are_unimplemented() {
    let (server, endpoint) = guarded_endpoint().await;
    for method in
        ["PullMessage", "PullMessage", "Nonsense", "/other.Service/Heartbeat", "/grpc.health.v1.Health/List", "/"]
    {
        assert_eq!(exchange::<Health>(&endpoint, method, &[]).await, (vec![], "12".into()), "{method}");
    }
    assert_eq!(exchange::<Health>(&endpoint, CHECK, &[0xff]).await, (vec![], "3".into()));
    let log = server.log();
    assert_eq!(log.matches("/PullMessage from 127.0.0.1 (gRPC) is not supported").count(), 1, "{log}");
    assert_eq!(log.matches("Health/Check from 127.0.0.1 (gRPC) cannot be parsed").count(), 1, "{log}");
}

#[tokio::test]
async fn health_needs_no_credentials_and_a_watcher_hears_of_a_stop() {
    let (server, endpoint) = guarded_endpoint().await;
    for service in ["", "apache.rocketmq.v2.MessagingService"] {
        assert_eq!(exchange(&endpoint, CHECK, &nest(&[(1, service.as_bytes())])).await, (vec![SERVING], "0".into()));
    }
    assert_eq!(exchange::<Health>(&endpoint, CHECK, &nest(&[(1, b"other")])).await, (vec![], "5".into()));

    let (answer, mut input) = endpoint.open("/grpc.health.v1.Health/Watch", None).await;
    input.send_data(framed(&[]), true).unwrap();
    let mut watch = answer.await.unwrap().into_body();
    assert_eq!(watch.data().await.unwrap().unwrap(), framed(&SERVING.encode_to_vec()));
    server.signal(Signal::TERM);
    assert_eq!(read_to_end(watch).await, (vec![NOT_SERVING], "14".into()));
}

#[tokio::test]
async fn a_broker_that_is_not_ready_is_not_serving() {
    let (_socket, name_server) = dead_address();
    let home = Home::new();
    let mut command = home.broker();
    let server = Server::start(command.args(["-n", &name_server.to_string(), "--set", "httpPort=0,grpcServerPort=0"]));
    assert_eq!(server.http().ask("GET /readyz", "").await.0, 503);
    assert_eq!(exchange(&Endpoint::connect(&server).await, CHECK, &[]).await, (vec![NOT_SERVING], "0".into()));
}
