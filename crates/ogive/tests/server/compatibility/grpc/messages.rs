//! What each SDK may send, and what it is told.

use ogive_model::message::compression::Compression;
use prost::Message;

use super::{Status, ask, connect, received};
use crate::access::grpc::{Endpoint, OK, nest, resource, with_number};
use crate::harness::{Server, assert_contains};

const GZIP: i32 = 2;

#[derive(Message)]
struct Queue {
    #[prost(int32, repeated, tag = 5)]
    accepted_types: Vec<i32>,
}

/// Sends a message to `orders`, with these system properties and one of the user's.
async fn send(endpoint: &Endpoint, system: Vec<u8>, (name, value): (&str, &str), body: &[u8]) -> Status {
    let system = [nest(&[(3, b"01AB")]), system].concat();
    let property = nest(&[(1, name.as_bytes()), (2, value.as_bytes())]);
    let message = nest(&[(1, &resource("orders")), (2, &property), (3, &system), (4, body)]);
    ask(endpoint, "SendMessage", &nest(&[(1, &message)])).await.status.unwrap()
}

#[tokio::test]
async fn a_route_lists_only_the_message_types_that_the_sdk_can_take() {
    let server = Server::plain();
    for (language, version, count) in [
        ("JAVA", "5.0.7", 4),
        ("JAVA", "${project.version}", 4),
        ("JAVA", "5.1.0", 5),
        ("JAVA", "5.2.0-SNAPSHOT", 6),
        ("JAVA", "5.10.0", 6),
        ("DOTNET", "5.2.0-rc1", 4),
        ("DOTNET", "5.2.1+0a1b2c", 6),
        ("GO", "5.0.1-rc1", 6),
        ("", "", 4),
    ] {
        let endpoint = connect(&server, &format!("{language}@{version}")).await;
        let endpoint = endpoint.with("x-mq-language", language).with("x-mq-client-version", version);
        let route = ask(&endpoint, "QueryRoute", &nest(&[(1, &resource("orders"))])).await;
        let queue = Queue::decode(&route.items[0][..]).unwrap();
        assert_eq!(queue.accepted_types, Vec::from_iter(1..=count), "{language} {version}");
    }
}

#[tokio::test]
async fn an_empty_property_value_and_zlib_labelled_gzip_are_taken() {
    let server = Server::plain();
    let endpoint = connect(&server, "client").await;
    let (zlib, _) = Compression::Zlib.deflate(b"packed").unwrap();
    assert_eq!(send(&endpoint, with_number(Vec::new(), 5, GZIP), ("empty", ""), &zlib).await.code, OK);
    let delivery = received(&endpoint).await;
    assert_eq!(delivery.body, b"packed");
    assert_eq!(delivery.properties, [].into());
    assert_eq!(server.broker().await.read_queue("orders", 0).await, ["packed"]);

    let refusal = send(&endpoint, with_number(Vec::new(), 5, GZIP), ("a", "b"), b"plain").await;
    assert_contains(&refusal.message, "neither gzip nor zlib");
}

#[tokio::test]
async fn refusals_have_apaches_codes_and_words() {
    let server = Server::with(&["--set", "grpcServerPort=0,autoCreateTopicEnable=false"]);
    let endpoint = connect(&server, "client").await;
    let missing = ask(&endpoint, "QueryRoute", &nest(&[(1, &resource("orders"))])).await.status.unwrap();
    let message = "CODE: 17  DESC: No topic route info in name server for the topic: orders".into();
    assert_eq!(missing, Status { code: 40402, message });

    let server = Server::plain();
    let endpoint = connect(&server, "client").await;
    for (system, name, code, message) in [
        (nest(&[(1, b"a\0b")]), "a", 40004, "tag cannot contain control character"),
        (nest(&[(1, b"a|b")]), "a", 40004, "tag cannot contain '|'"),
        (nest(&[(2, b"a\0b")]), "a", 40005, "key cannot contain control character"),
        (nest(&[(2, b" ")]), "a", 40005, "key cannot be the char sequence of whitespace"),
        (nest(&[(17, b"a\0b")]), "a", 40006, "message group cannot contain control character"),
        (Vec::new(), "a\0b", 40007, "the key of property cannot contain control character"),
        (Vec::new(), "TAGS", 40007, "property is used by system: TAGS"),
    ] {
        assert_eq!(send(&endpoint, system, (name, "value"), b"body").await, Status { code, message: message.into() });
    }
}
