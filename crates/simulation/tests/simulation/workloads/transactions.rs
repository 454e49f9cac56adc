//! A producer decides its half messages at once, when it is asked, or never, and sometimes contradicts itself.

use std::cell::RefCell;
use std::collections::BTreeMap;

use ogive_model::{Position, name};
use ogive_protocol::body::{Undecided, UndecidedTransactions};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use tokio::sync::mpsc;

use super::{Workload, with_new_topic};
use crate::check::{Check, check};
use crate::client::requests::{self, PRODUCER_GROUP};
use crate::client::{Client, Draft, MessageId};
use crate::cluster::World;
use crate::time::{one_in, pause};

const FIRST_WINS: Check = Check::of_guarantee("transactions: a later decision changes nothing", "The first decision");
const COMMITTED_ONCE: Check = Check::of_guarantee("transactions: a commit delivers once", "A commit puts the message");
const ROLLED_BACK: Check =
    Check::of_guarantee("transactions: a rollback delivers nothing", "after a rollback it never");
const IS_LISTED: Check =
    Check::of_guarantee("transactions: one without an answer is listed", "runs out of checks is listed");

pub const WORKLOAD: Workload = Workload {
    name: "transactions",
    checks: &[&FIRST_WINS, &COMMITTED_ONCE, &ROLLED_BACK, &IS_LISTED],
    is_constant: false,
    run: |world| Box::pin(run(world)),
};

#[derive(Debug)]
struct Transaction {
    id: MessageId,
    commits: bool,
    /// The producer answers no check.
    is_silent: bool,
    is_acknowledged: bool,
    /// The opposite was sent after the decision was confirmed.
    is_contradicted: bool,
}

/// By unique id.
type Transactions = RefCell<BTreeMap<String, Transaction>>;

fn decision(unique_id: &str, position: Position, commits: bool) -> Command {
    requests::end_transaction(PRODUCER_GROUP, unique_id, position, commits)
}

async fn run(world: &'static World) {
    let client = with_new_topic(world, "transactional", 2, "").await;
    let transactions = Transactions::default();
    let (checks, mut asked) = mpsc::unbounded_channel::<(usize, Command)>();
    let answer_checks = async {
        while let Some((node, check)) = asked.recv().await {
            answer(&client, node, &check, &transactions).await;
        }
    };
    let work = async {
        while world.is_troubled() {
            transact(&client, &transactions).await;
            pause(200..1200).await;
        }
        settle(&client, &transactions).await;
    };
    let work = client.with_listener(move |node, request| checks.send((node, request)).unwrap(), work);
    let heartbeat = requests::producer_heartbeat(&client.id, PRODUCER_GROUP);
    tokio::join!(client.with_heartbeats(&heartbeat, work), answer_checks);

    // The ledger checks that none is there twice.
    let stored = client.read_topic(client.topic.name, client.topic.queues).await;
    for transaction in transactions.borrow().values() {
        let is_there = stored.iter().any(|message| message.id == transaction.id);
        if transaction.is_contradicted {
            check!(FIRST_WINS, is_there == transaction.commits, "{transaction:?} is delivered: {is_there}");
        } else if !transaction.commits {
            check!(ROLLED_BACK if transaction.is_acknowledged, !is_there, "{transaction:?} is delivered");
        } else if transaction.is_acknowledged {
            check!(COMMITTED_ONCE, is_there, "{transaction:?} is not delivered");
        }
    }
}

async fn transact(client: &Client, transactions: &Transactions) {
    let half = Draft::new(client.topic).half(PRODUCER_GROUP);
    let unique_id = half.unique_id();
    let commits = !one_in(3);
    let is_silent = one_in(8);
    let transaction = Transaction { id: half.id, commits, is_silent, is_acknowledged: false, is_contradicted: false };
    transactions.borrow_mut().insert(unique_id.into(), transaction);

    let Some(receipt) = client.send(&half).await else { return };
    transactions.borrow_mut().get_mut(unique_id).unwrap().is_acknowledged = true;
    if is_silent || one_in(4) {
        return;
    }
    // The decision may meet a check, and the answer to that.
    if one_in(4) {
        pause(900..1100).await;
    }
    let decided = client.write(&decision(unique_id, receipt.position, commits)).await;
    if decided.is_some_and(|reply| reply.is_ok()) && one_in(2) {
        pause(0..1000).await;
        transactions.borrow_mut().get_mut(unique_id).unwrap().is_contradicted = true;
        client.write(&decision(unique_id, receipt.position, !commits)).await;
    }
}

async fn answer(client: &Client, node: usize, check: &Command, transactions: &Transactions) {
    if check.header.code != request::CHECK_TRANSACTION {
        return;
    }
    let fields = &check.header.fields;
    let unique_id = fields.text("msgId").unwrap();
    let Transaction { commits, is_silent, .. } = transactions.borrow()[unique_id];
    if !is_silent {
        client.notify(node, &decision(unique_id, fields.required("commitLogOffset").unwrap(), commits)).await;
    }
}

async fn list(client: &Client) -> Vec<Undecided> {
    let list = Command::new(request::LIST_TRANSACTIONS).field("topic", client.topic.name).field("maxNum", 1000);
    loop {
        if let Some(reply) = client.ask_leader(&list).await {
            return json::from_slice::<UndecidedTransactions>(&reply.command.body).unwrap().transactions;
        }
    }
}

/// Waits until each transaction is decided or has run out of checks, and then decides the rest.
async fn settle(client: &Client, transactions: &Transactions) {
    let mut undecided = Vec::new();
    let first_open = async || {
        undecided = list(client).await;
        undecided.iter().find(|open| !open.given_up).map(|open| format!("{open:?} is neither decided nor given up"))
    };
    client.world.await_delivery(&IS_LISTED, first_open).await;

    let copies = client.read_topic(name::UNDECIDED_TOPIC, 1).await;
    for (unique_id, transaction) in transactions.borrow().iter() {
        if transaction.is_silent && transaction.is_acknowledged {
            let is_undecided = undecided.iter().any(|open| open.unique_id == *unique_id);
            let count = copies.iter().filter(|copy| copy.id == transaction.id).count();
            check!(
                IS_LISTED,
                is_undecided && count == 1,
                "{transaction:?} has {count} copies; undecided: {is_undecided}"
            );
        }
    }
    for open in undecided {
        let commits = transactions.borrow()[&open.unique_id].commits;
        client.insist(&decision(&open.unique_id, Position(open.position), commits)).await;
    }
}
