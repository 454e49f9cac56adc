//! Every route of the API. Who may call one follows from the operation that its handler stands for.

use std::sync::Arc;

use axum::http::Method;

use super::joined::{Spread, merge};
use super::route::Route;
use super::{cluster, dead_letters, delivery, doctor, groups, messages, pending, send, topics};

const SETS_ATTRIBUTE: &str = "sets an attribute, and an empty value removes it";

/// Each row is a name, a method, a path, its [`Spread`] in a joined cluster, the handler and its peculiarities, and then
/// a summary.
macro_rules! table {
    ($(
        $name:ident $method:ident $path:literal [$spread:ident $(($merge:path))?]
        $handle:path $(=> $with:ident($($argument:expr),*))*, $summary:literal;
    )*) => {
        vec![$({
            let spread = Spread::$spread$(($merge))?;
            let route = Route::new(stringify!($name), Method::$method, $path, $handle, spread, $summary);
            Arc::new(route$(.$with($($argument),*))*)
        }),*]
    };
}

pub fn routes() -> Vec<Arc<Route>> {
    table! {
        overview GET "/api/overview" [One] cluster::overview, "The broker's figures, and their last quarter of an hour";
        cluster GET "/api/cluster" [Node] cluster::describe,
            "The brokers that name servers know, and the nodes of this one";
        doctor GET "/api/doctor" [Doctor] doctor::diagnose,
            "What is wrong with this node and its leader, and what to do";

        topics GET "/api/topics" [List(merge::topics)] topics::list, "List topics";
        topic GET "/api/topics/{topic}" [One] topics::show, "A topic, its queues and its groups";
        putTopic PUT "/api/topics/{topic}" [Catalog] topics::put => with_prefix("attribute", SETS_ATTRIBUTE),
            "Create a topic, or change what is given";
        deleteTopic DELETE "/api/topics/{topic}" [Catalog] topics::delete,
            "Delete a topic with its messages, timers, transactions and offsets";
        purge POST "/api/topics/{topic}/purge" [Change(merge::counted)] topics::purge, "Delete a topic's messages";

        send POST "/api/topics/{topic}/messages" [Send] send::send
            => with_message_body() => with_prefix("property", "sets a property"), "Send the body as a message";
        receive POST "/api/topics/{topic}/groups/{group}/receive" [Receive] delivery::receive,
            "Take messages, which return unless they are acknowledged in time";
        ack POST "/api/topics/{topic}/groups/{group}/ack" [Receipts] delivery::acknowledge,
            "Acknowledge received messages";
        extend POST "/api/topics/{topic}/groups/{group}/extend" [Receipt] delivery::extend,
            "Keep a received message for longer, or hand it back";

        messages GET "/api/topics/{topic}/messages" [Search] messages::search,
            "Read messages by key, id, time or position, without consuming them";
        story GET "/api/topics/{topic}/messages/{position}" [Position] messages::history,
            "A message, and what has become of it in each group";

        groups GET "/api/groups" [List(merge::groups)] groups::list, "List consumer groups";
        group GET "/api/groups/{group}" [One] groups::show, "A group, its members and its lag";
        putGroup PUT "/api/groups/{group}" [Catalog] groups::put => with_prefix("attribute", SETS_ATTRIBUTE),
            "Create a group, or change what is given";
        deleteGroup DELETE "/api/groups/{group}" [Catalog] groups::delete,
            "Delete a group with its offsets, retries and dead letters, unless a member is online";
        pause POST "/api/groups/{group}/pause" [Catalog] groups::pause, "Stop giving a group messages, or go on";
        reset POST "/api/topics/{topic}/groups/{group}/reset" [Reset] groups::reset,
            "Move a group to a time, an offset or the end";

        timers GET "/api/timers" [All(merge::timers)] pending::timers, "Pending timers, earliest first";
        cancelTimer DELETE "/api/topics/{topic}/timers/{id}" [ChangeWhereFound] pending::cancel_timer, "Cancel a timer";
        transactions GET "/api/transactions" [All(merge::transactions)] pending::transactions,
            "Open transactions, oldest first";
        decide POST "/api/topics/{topic}/transactions/{position}" [Position] pending::decide,
            "Commit an open transaction, or roll it back";

        deadLetters GET "/api/dead-letters" [All(merge::dead_letters)] dead_letters::list,
            "The groups that have dead letters";
        purgeDeadLetters DELETE "/api/groups/{group}/dead-letters" [Change(merge::counted)] dead_letters::purge,
            "Delete dead letters";
        redrive POST "/api/groups/{group}/redrive" [Redrive] dead_letters::start_redrive,
            "Start giving a group its dead letters back";
        stopRedrive DELETE "/api/groups/{group}/redrive" [Change(merge::counted)] dead_letters::stop_redrive,
            "Stop a redrive";
    }
}
