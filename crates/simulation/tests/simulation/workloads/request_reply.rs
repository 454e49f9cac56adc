//! A requester, which is sometimes gone, and a responder that answers each request that it pulls.

use std::cell::RefCell;
use std::collections::BTreeSet;

use ogive_model::message::property;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use tokio::join;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::{Client, Draft, Reach, Reader, Received, Topic, requests};
use crate::cluster::World;
use crate::time::{millis, now, pause};

const IS_TAKEN: Check = Check::of_guarantee(
    "replies: one succeeds only if the requester has taken it",
    "only if the requester has taken it",
);

pub const WORKLOAD: Workload =
    Workload { name: "request-reply", checks: &[&IS_TAKEN], is_constant: false, run: |world| Box::pin(run(world)) };

/// The bodies of replies that have reached a requester, each with that requester's id.
type Taken = RefCell<BTreeSet<(String, String)>>;

async fn run(world: &'static World) {
    let responder = with_new_topic(world, "questions", 1, "").await;
    let taken = Taken::default();
    join!(ask(world, responder.topic, &taken), respond(&responder, &taken));
}

/// Each requester dies without waiting for its last replies.
async fn ask(world: &'static World, topic: Topic, taken: &Taken) {
    while world.is_troubled() {
        let client = Client::new(world, topic);
        let until = now() + millis(fastrand::u64(1000..10_000));
        let send = async {
            while world.is_troubled() && now() < until {
                pause(300..1500).await;
                client.send(&Draft::new(topic).with(property::REPLY_TO, &client.id)).await;
            }
        };
        let note = |request: &Command| {
            if request.header.code == request::PUSH_REPLY {
                taken.borrow_mut().insert((String::from_utf8_lossy(&request.body).into(), client.id.clone()));
            }
        };
        let heartbeat = requests::producer_heartbeat(&client.id, "requesters");
        client.with_heartbeats(&heartbeat, client.with_listener(|_, request| note(&request), send)).await;
    }
}

async fn respond(client: &Client, taken: &Taken) {
    let mut reader = Reader::new("responders", client.topic.name, 0);
    while client.world.is_troubled() {
        if let Some(pulled) = reader.pull(client, Reach::AnyReplica).await {
            for question in &pulled.messages {
                answer(client, question, taken).await;
            }
        }
    }
}

async fn answer(client: &Client, question: &Received, taken: &Taken) {
    let requester = question.property(property::REPLY_TO).unwrap();
    let replies = Topic { name: "DefaultCluster_REPLY_TOPIC", queues: 1, ..client.topic };
    let draft = Draft::new(replies).with(property::REPLY_TO, requester).with(property::KIND, "reply");
    let (attempt, send) = client.begin_send(request::SEND_REPLY_V2, &draft);
    if let Some(reply) = client.write(&send).await.filter(|reply| reply.is_ok()) {
        let is_taken = taken.borrow().contains(&(draft.body(attempt), requester.into()));
        check!(IS_TAKEN, is_taken, "{requester} has not got {}, and {}", draft.label(attempt), reply.describe());
    }
}
