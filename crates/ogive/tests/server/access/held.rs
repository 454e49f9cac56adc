//! Requests that are held while their user loses the right to them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ogive_protocol::code::pull_flag::{HOLD, SUBSCRIPTION};

use super::*;
use crate::harness::{eventually, pull, send};

#[tokio::test]
async fn a_held_request_gets_no_message_once_its_user_may_not_have_it() {
    let server = guarded();
    let admin = as_user(&server, "admin").await;
    let change = |name: &str, password: Option<&str>, status: Option<&str>| {
        let password = password.map(|password| Password(password.into()));
        let user = UserInfo { username: name.into(), password, user_type: None, user_status: status.map(Into::into) };
        Command::new(request::CHANGE_USER).field("username", name).json(&user)
    };
    for (name, change, is_served) in [
        ("disabled", change("disabled", None, Some("disable")), false),
        ("rotated", change("rotated", Some("another"), None), false),
        ("denied", grant("denied", &["Deny Sub Topic:denied"]), false),
        ("promoted", grant("promoted", &["Allow Pub Topic:other"]), true),
    ] {
        admin.ok(send(name, 0, "", "before")).await;
        let reader = user(&server, name, &["Allow Sub Topic:*", "Allow Sub Group:*"]).await;
        let pull = pull(name, 1, 0, SUBSCRIPTION | HOLD).field("suspendTimeoutMillis", 25_000);
        let pulled = reader.0.call(&pull, PATIENCE);
        let pop = Command::new(request::POP).field("consumerGroup", "poppers").field("topic", name).field("queueId", 1);
        let pop =
            pop.field("maxMsgNums", 1).field("invisibleTime", 60_000).field("pollTime", 25_000).field("initMode", 0);
        let popped = reader.0.call(&pop, PATIENCE);
        // Requests are read in order, so this reply shows that the others have been admitted.
        reader.ok(crate::harness::pull(name, 0, 0, SUBSCRIPTION)).await;
        let login = STANDARD.encode(format!("{name}:{SECRET}{name}"));
        let http = server.http().with(&format!("Authorization: Basic {login}"));
        let receive = format!("POST /api/topics/{name}/groups/{name}/receive?waitMs=20000&tags=late");
        let received = tokio::spawn(async move { http.ask(&receive, "").await });
        let groups = Command::new(request::ALL_GROUPS);
        let has_group = async || String::from_utf8_lossy(&admin.ok(groups.clone()).await.body).contains(name);
        eventually("the receive is held", has_group).await;

        admin.ok(change).await;
        admin.ok(send(name, 1, "TAGS\x01late", "after")).await;
        let code = if is_served { reply::SUCCESS } else { DENIED };
        assert_eq!([pulled.await.unwrap().header.code, popped.await.unwrap().header.code], [code; 2], "{name}");
        assert_eq!(received.await.unwrap().0, if is_served { 200 } else { 403 }, "{name}");
    }
}
