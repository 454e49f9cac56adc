//! Everything that can be asked is denied unless it is allowed, and no answer holds a password. What Remoting and HTTP
//! serve is found out here, so a new request fails these tests until it has a rule.

use base64::Engine;
use ogive_model::message::checksum;
use ogive_protocol::code::request::*;

use super::grpc::{self, nest, resource, with_number};
use super::*;
use crate::harness::{assert_contains, send};

/// Any user may ask for these.
const FOR_ALL_USERS: [i32; 9] = [
    LEAVE,
    CHECK_FILTER,
    BROKER_SYSTEM_TOPICS,
    CLUSTER_INFO,
    TOPIC_NAMES,
    CLUSTER_TOPIC_NAMES,
    SYSTEM_TOPICS,
    GET_KV,
    LIST_KV,
];
/// No grant is enough for these.
const FOR_SUPER_USERS: [i32; 12] = [
    DRAIN_CLUSTER_NODE,
    REMOVE_CLUSTER_NODE,
    READ_BACKUP,
    PASSWORD_DIGESTS,
    UNHANDLED_REQUESTS,
    REGISTER_BROKER,
    UNREGISTER_BROKER,
    BROKER_HEARTBEAT,
    DATA_VERSION,
    BROKER_MEMBERS,
    ADD_NODE,
    REMOVE_NODE,
];

/// With what any request may need, about the topic `orders`, the group `readers` and the user `bystander`.
fn whole(code: i32, position: u64) -> Command {
    const BODY: &str = r#"{"topic":"orders","consumerGroup":"readers","groupName":"readers","subject":"User:bystander",
        "consumerDataSet":[{"groupName":"readers"}],"topicConfigList":[{"topicName":"orders"}],
        "groupConfigList":[{"groupName":"readers"}],"acks":[{"c":"readers","t":"orders"}],"mode":"PULL"}"#;
    const FIELDS: &str = "topic=orders username=bystander subject=User:bystander consumerGroup=readers group=readers \
        groupName=readers producerGroup=writers clientId=one queueId=0 queueOffset=0 commitOffset=0 sysFlag=4 \
        maxMsgNums=1 maxNum=1 delayLevel=0 commitOrRollback=0 invisibleTime=1000 timestamp=0 key=key beginTimestamp=0 \
        endTimestamp=1 readQueueNums=4 writeQueueNums=4 perm=6 salt=salt drained=false statsName=TOPIC_PUT_NUMS \
        statsKey=orders name=n9 node=n9 address=127.0.0.1:1";
    let mut request = Command::new(code).body(BODY);
    for (name, value) in FIELDS.split(' ').map(|field| field.split_once('=').unwrap()) {
        request = request.field(name, value);
    }
    request
        .field("msgId", format!("{position:032X}"))
        .field("offset", position)
        .field("commitLogOffset", position)
        .field("extraInfo", "0 0 0 0")
        .field("recallHandle", base64::engine::general_purpose::URL_SAFE.encode("v1 orders broker-a 0 01AB"))
}

fn is_denial(answer: &Command) -> bool {
    let says = |words| answer.header.remark.contains(words);
    answer.header.code == DENIED && ["lacks the permission", "takes a super user", "password"].into_iter().any(says)
}

/// The codes for whose answer to a bare request `holds`.
async fn codes_where(client: &Client, holds: impl Fn(&Command) -> bool) -> Vec<i32> {
    let codes = (-10..10_000).chain(200_000..201_000);
    let calls: Vec<_> = codes.map(|code| (code, client.0.call(&Command::new(code), 4 * PATIENCE))).collect();
    let mut found = Vec::new();
    for (code, answer) in calls {
        found.extend(holds(&answer.await.unwrap()).then_some(code));
    }
    found
}

#[tokio::test]
async fn every_request_code() {
    let secrets = "innerClientAuthenticationCredentials=inner:secret-of-inner,tls.server.keyPassword=secret-of-key";
    let server = Server::with(&["--set", GUARDED, "--set", secrets]);
    user(&server, "nobody", &["Allow All Topic:other", "Allow All Group:other", "Allow All Cluster:other"]).await;
    user(&server, "granted", &["Allow All *"]).await;
    user(&server, "bystander", &["Allow Pub Topic:orders"]).await;
    // The name server comes first, because the broker is also asked to delete things.
    for (address, unsigned, least) in
        [(server.name_server_address(), vec![ROUTE], 18), (server.broker_address(), vec![], 70)]
    {
        assert_eq!(codes_where(&Client::connect(address).await, |answer| !is_denial(answer)).await, unsigned);
        let as_user = async |name| sign_in(address, name, &format!("{SECRET}{name}")).await;
        let admin = as_user("admin").await;
        let nobody = as_user("nobody").await;
        let granted = as_user("granted").await;
        let guesser = sign_in(address, "admin", "guess").await;
        let served = codes_where(&admin, |answer| answer.header.code != reply::NOT_SUPPORTED).await;
        assert!(served.len() >= least, "{served:?}");

        let sender = super::as_user(&server, "admin").await;
        // Downwards, which shows the user before it deletes it.
        for code in served.into_iter().rev().filter(|code| !unsigned.contains(code)) {
            let request = whole(code, stored(&sender, send("orders", 0, "", "hello")).await);
            for (client, is_allowed) in [
                (&guesser, false),
                (&nobody, FOR_ALL_USERS.contains(&code)),
                (&granted, !FOR_SUPER_USERS.contains(&code)),
                (&admin, true),
            ] {
                let answer = client.call(request.clone()).await;
                assert_eq!(!is_denial(&answer), is_allowed, "request {code} got {:?}", answer.header);
                let text = format!("{:?}{}", answer.header, String::from_utf8_lossy(&answer.body));
                assert!(!text.contains(SECRET), "request {code} got {text}");
            }
        }
    }
    assert!(!(server.log() + &server.output()).contains(SECRET));
}

#[tokio::test]
async fn an_unknown_code_is_unsupported_for_a_user_too_and_the_log_says_so() {
    let server = guarded();
    user(&server, "shop", &["Allow Pub Topic:orders"]).await;
    for (address, code) in [(server.broker_address(), 4711), (server.name_server_address(), 4712)] {
        sign_in(address, "shop", "secret-of-shop").await.expect(reply::NOT_SUPPORTED, Command::new(code)).await;
        assert_contains(&server.log(), &format!("request {code} from 127.0.0.1 ("));
    }
}

/// Every method of `apache.rocketmq.v2.MessagingService`, with a request that gets as far as the check of its grants.
fn methods() -> Vec<(&'static str, Vec<u8>)> {
    let topic = &resource("orders")[..];
    let group = &resource("readers")[..];
    let handle = format!("{:x} 0 0 1 broker-a", checksum(b"readers orders 0 0 1 broker-a"));
    let settle = nest(&[(1, group), (2, topic), (3, handle.as_bytes())]);
    let recall = base64::engine::general_purpose::URL_SAFE.encode("v1 orders broker-a 0 01AB");
    let receive = nest(&[(1, group), (2, &nest(&[(1, topic)])), (5, &with_number(vec![], 1, 30)), (7, &[])]);
    let unserved = ["PullMessage", "UpdateOffset", "GetOffset", "QueryOffset"].map(|method| (method, vec![]));
    let served = [
        ("QueryRoute", nest(&[(1, topic)])),
        ("QueryAssignment", nest(&[(1, topic), (2, group)])),
        ("SendMessage", grpc::send("orders")),
        ("RecallMessage", nest(&[(1, topic), (2, recall.as_bytes())])),
        ("ReceiveMessage", with_number(receive, 4, 1)),
        ("AckMessage", nest(&[(1, group), (2, topic), (3, &nest(&[(2, handle.as_bytes())]))])),
        ("ChangeInvisibleDuration", settle.clone()),
        ("ForwardMessageToDeadLetterQueue", settle),
        ("SyncLiteSubscription", nest(&[(2, topic), (3, group)])),
        ("Heartbeat", nest(&[(1, group)])),
        ("Telemetry", nest(&[(2, &nest(&[(5, &nest(&[(1, topic)]))]))])),
        ("Telemetry", nest(&[(2, &nest(&[(6, &nest(&[(1, group), (2, &nest(&[(1, topic)]))]))]))])),
    ];
    unserved.into_iter().chain(served).collect()
}

#[tokio::test]
async fn every_grpc_method() {
    let server = Server::with(&["--set", GUARDED, "--set", "grpcServerPort=0"]);
    user(&server, "nobody", &[]).await;
    let granted = user(&server, "granted", &["Allow Pub,Sub Topic:orders", "Allow Sub Group:readers"]).await;
    let position = stored(&granted, send("orders", 0, "", "hello")).await;
    let verdict = with_number(nest(&[(1, &resource("orders")), (3, format!("{position}@broker-a").as_bytes())]), 4, 1);
    let endpoint = grpc::Endpoint::connect(&server).await;
    for (method, request) in
        methods().into_iter().chain([("EndTransaction", verdict), ("NotifyClientTermination", vec![])])
    {
        let call = async |user| endpoint.call(method, user, request.clone()).await;
        let allowed = call(Some(("granted", "secret-of-granted"))).await;
        assert!(![grpc::UNAUTHENTICATED, grpc::FORBIDDEN].contains(&allowed), "{method}");
        let is_unserved = ["PullMessage", "UpdateOffset", "GetOffset", "QueryOffset"].contains(&method);
        assert_eq!(allowed == grpc::UNKNOWN, is_unserved, "{method}");
        let unproven = if allowed == grpc::UNKNOWN { grpc::UNKNOWN } else { grpc::UNAUTHENTICATED };
        for user in [None, Some(("granted", "guess")), Some(("", ""))] {
            assert_eq!(call(user).await, unproven, "{method}");
        }
        let expected = match method {
            _ if allowed == grpc::UNKNOWN => grpc::UNKNOWN,
            "NotifyClientTermination" => grpc::OK,
            _ => grpc::FORBIDDEN,
        };
        assert_eq!(call(Some(("nobody", "secret-of-nobody"))).await, expected, "{method}");
    }
}

#[tokio::test]
async fn every_http_route() {
    let server = guarded();
    user(&server, "nobody", &["Allow All Topic:other", "Allow All Group:other", "Allow All Cluster:other"]).await;
    user(&server, "granted", &["Allow All *"]).await;
    let signed = |pair: String| {
        server.http().with(&format!("Authorization: Basic {}", base64::engine::general_purpose::STANDARD.encode(pair)))
    };
    let [nobody, granted] = ["nobody", "granted"].map(|name| signed(format!("{name}:{SECRET}{name}")));
    let open = ["GET /", "GET /main.js", "GET /openapi.json"].map(String::from);
    let mut guarded = granted.routes().await;
    guarded.push("GET /metrics".into());
    for line in open.iter().chain(&guarded) {
        for stranger in [server.http(), signed("admin:guess".into()), server.http().with("Authorization: Basic !")] {
            stranger.refused(line, "", 401, "password").await;
        }
        if !open.contains(line) {
            nobody.refused(line, "", 403, "lacks the permission").await;
        }
        let (status, answer) = granted.ask(line, "").await;
        assert!(![401, 403].contains(&status) && !answer.contains(SECRET), "{line}: {status} {answer}");
    }
    assert_eq!(server.http().ask("GET /readyz", "").await.0, 200);

    nobody.ok("POST /api/topics/other/messages").await;
    nobody.ok("POST /api/topics/other/groups/other/receive").await;
    nobody.ok("GET /api/timers?topic=other").await;
    nobody.refused("POST /api/topics/other/groups/readers/receive", "", 403, "lacks the permission").await;
    let closed = granted.ok("POST /api/topics/closed/messages").await;
    nobody.refused(&format!("GET /api/topics/other/messages/{}", closed["position"]), "", 404, "no message").await;
}
