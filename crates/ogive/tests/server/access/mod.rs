//! Access control: proofs, grants, the 4.x file, clusters, and a walk over everything that can be asked.

mod accounts;
mod cluster;
mod grants;
pub mod grpc;
mod held;
#[cfg(target_os = "linux")]
mod joined;
mod proxy_protocol;
mod walk;

use std::net::SocketAddr;

use ogive_model::access::Password;
use ogive_protocol::body::{Acl, Policy, PolicyEntry, UserInfo};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::signature::Credentials;
use ogive_remoting::Dialer;

use crate::harness::{Client, PATIENCE, Server};

const GUARDED: &str = "authorizationEnabled=true,initAuthenticationUser=admin:secret-of-admin";
/// Starts every password.
const SECRET: &str = "secret-of-";
const DENIED: i32 = reply::NO_PERMISSION;

fn guarded() -> Server {
    Server::with(&["--set", GUARDED])
}

async fn sign_in(address: SocketAddr, user: &str, password: &str) -> Client {
    let dialer = Dialer::default().signing(Credentials::new(user, password));
    Client(dialer.connect(&address.to_string(), PATIENCE, |_| ()).await.unwrap())
}

async fn as_user(server: &Server, user: &str) -> Client {
    sign_in(server.broker_address(), user, &format!("{SECRET}{user}")).await
}

fn create_user(name: &str, user_type: &str) -> Command {
    let password = Some(Password(format!("{SECRET}{name}")));
    let user = UserInfo { username: name.into(), password, user_type: Some(user_type.into()), user_status: None };
    Command::new(request::CREATE_USER).json(&user)
}

/// Each grant is `Allow|Deny ACTIONS RESOURCE [SOURCES] [Default]`.
fn grant(user: &str, grants: &[&str]) -> Command {
    let policy = |grant: &&str| {
        let words: Vec<_> = grant.trim_end_matches(" Default").split(' ').map(String::from).collect();
        let entry = PolicyEntry {
            decision: words[0].clone(),
            actions: words[1].split(',').map(String::from).collect(),
            resource: words[2].clone(),
            source_ips: words[3..].into(),
        };
        Policy { policy_type: grant.ends_with(" Default").then(|| "Default".into()), entries: vec![entry] }
    };
    let acl = Acl { subject: format!("User:{user}"), policies: grants.iter().map(policy).collect() };
    Command::new(request::CREATE_ACL).json(&acl)
}

/// Makes a user with these grants, and connects as it.
async fn user(server: &Server, name: &str, grants: &[&str]) -> Client {
    let admin = as_user(server, "admin").await;
    admin.ok(create_user(name, "Normal")).await;
    admin.ok(grant(name, grants)).await;
    as_user(server, name).await
}

/// Sends a message, and returns its position.
async fn stored(client: &Client, send: Command) -> u64 {
    let id = client.ok(send).await.header.fields.text("msgId").unwrap().to_owned();
    u64::from_str_radix(&id[id.len() - 16..], 16).unwrap()
}

fn look_up(position: u64) -> Command {
    Command::new(request::FIND_BY_POSITION).field("topic", "open").field("offset", position)
}

fn send_back(position: u64) -> Command {
    let back = Command::new(request::SEND_BACK).field("group", "readers").field("originTopic", "open");
    back.field("offset", position).field("delayLevel", 1)
}
