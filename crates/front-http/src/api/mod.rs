//! The table of the API's operations. Handlers are grouped by what they are about.

mod cluster;
mod delivery;
mod groups;
mod held;
mod messages;
mod topics;

use ogive_broker::{Actions, Broker, Cause, Result};

pub use self::cluster::Health;

use crate::doctor;
use crate::guard::Need::{Cluster, DeadLetters, Group, Topic};
use crate::operation::{Operation, inputs, outputs};

const MAX_PAGE: usize = 1000;

/// Each row is a name, a route, the permissions, the handler and its peculiarities, and then a summary.
macro_rules! table {
    ($($name:ident $route:literal [$($kind:ident($($action:ident)|*)),*] $handler:path $(=> $with:ident($($it:expr),*))* , $summary:literal;)*) => {
        vec![$(Operation::new(stringify!($name), $route, vec![$($kind($(Actions::$action)|*)),*], $summary, $handler)$(.$with($($it),*))*),*]
    };
}

pub fn operations() -> Vec<Operation> {
    const ATTRIBUTE: &str = "sets an attribute, and an empty value removes it";
    table! {
        overview "GET /api/overview" [Cluster(GET)] cluster::overview,
            "The broker's figures, and their last quarter of an hour";
        cluster "GET /api/cluster" [Cluster(GET)] cluster::cluster,
            "The brokers that name servers know, and the nodes of this one";
        doctor "GET /api/doctor" [Cluster(GET)] doctor::findings => local(),
            "What is wrong with this node and its leader, and what to do";

        topics "GET /api/topics" [Topic(LIST)] topics::list, "List topics";
        topic "GET /api/topics/{topic}" [Topic(GET)] topics::show, "A topic, its queues and its groups";
        putTopic "PUT /api/topics/{topic}" [Topic(CREATE)] topics::put => family("attribute", ATTRIBUTE),
            "Create a topic on this broker, or change what is given";
        deleteTopic "DELETE /api/topics/{topic}" [Topic(DELETE)] topics::delete,
            "Delete a topic with its messages, timers, transactions and offsets";
        purge "POST /api/topics/{topic}/purge" [Topic(DELETE)] topics::purge, "Delete a topic's messages";

        send "POST /api/topics/{topic}/messages" [Topic(PUB)] delivery::send
            => raw() => family("property", "sets a property"), "Send the body as a message";
        receive "POST /api/topics/{topic}/groups/{group}/receive" [Topic(SUB), Group(SUB)] delivery::receive,
            "Take messages, which return unless they are acknowledged in time";
        ack "POST /api/topics/{topic}/groups/{group}/ack" [Topic(SUB), Group(SUB)] delivery::ack,
            "Acknowledge received messages";
        extend "POST /api/topics/{topic}/groups/{group}/extend" [Topic(SUB), Group(SUB)] delivery::extend,
            "Keep a received message for longer, or hand it back";

        messages "GET /api/topics/{topic}/messages" [Topic(SUB | GET)] messages::search,
            "Read messages by key, id, time or position, without consuming them";
        story "GET /api/topics/{topic}/messages/{position}" [Topic(SUB | GET)] messages::story,
            "A message, and what has become of it in each group";

        groups "GET /api/groups" [Group(LIST)] groups::list, "List consumer groups";
        group "GET /api/groups/{group}" [Group(GET)] groups::show, "A group, its members and its lag";
        putGroup "PUT /api/groups/{group}" [Group(CREATE)] groups::put => family("attribute", ATTRIBUTE),
            "Create a group on this broker, or change what is given";
        deleteGroup "DELETE /api/groups/{group}" [Group(DELETE)] groups::delete, "Delete a group and its offsets";
        pause "POST /api/groups/{group}/pause" [Group(UPDATE)] groups::pause, "Stop giving a group messages, or go on";
        reset "POST /api/topics/{topic}/groups/{group}/reset" [Topic(UPDATE), Group(UPDATE)] groups::reset,
            "Move a group to a time, an offset or the end";

        timers "GET /api/timers" [Topic(GET), Topic(SUB | GET)] held::timers,
            "Pending timers, earliest first";
        cancelTimer "DELETE /api/topics/{topic}/timers/{id}" [Topic(PUB | UPDATE)] held::cancel_timer, "Cancel a timer";
        transactions "GET /api/transactions" [Topic(GET), Topic(SUB | GET)] held::transactions,
            "Open transactions, oldest first";
        decide "POST /api/topics/{topic}/transactions/{position}" [Topic(PUB | UPDATE)] held::decide,
            "Commit an open transaction, or roll it back";
        deadLetters "GET /api/dead-letters" [Cluster(GET)] held::dead_letters, "The groups that have dead letters";
        purgeDeadLetters "DELETE /api/groups/{group}/dead-letters" [DeadLetters(DELETE)] held::purge,
            "Delete dead letters";
        redrive "POST /api/groups/{group}/redrive" [Group(UPDATE)] held::redrive,
            "Start giving a group its dead letters back";
        stopRedrive "DELETE /api/groups/{group}/redrive" [Group(UPDATE)] held::stop_redrive, "Stop a redrive";
    }
}

inputs! {
    pub struct Nothing {}

    pub struct Listing {
        /// Only names that contain this, in any letter case.
        search: Option<String>,
        /// By name unless given. Numbers sort from the highest.
        sort: Option<Sort>,
        /// Also those that the broker and its tools make.
        system: Option<bool>,
        skip: Option<usize>,
        /// 50 unless given, and at most 1,000.
        limit: Option<usize>,
    }

    pub enum Sort {
        Name,
        Rate,
        Lag,
    }
}

outputs! {
    /// It was carried out.
    pub struct Done {}

    pub struct Counted {
        /// How many messages that concerns.
        messages: u64,
    }

    #[schemars(rename = "{T}List")]
    pub struct Listed<T> {
        /// How many there are, beyond `skip` and `limit`.
        total: usize,
        items: Vec<T>,
    }
}

impl Listing {
    fn wants(&self, name: &str, is_system: bool) -> bool {
        let search = self.search.as_ref().filter(|search| !search.is_empty());
        (self.system == Some(true) || !is_system)
            && search.is_none_or(|search| name.to_ascii_lowercase().contains(&search.to_ascii_lowercase()))
    }

    /// `key` gives an item's name, rate and lag.
    fn page<T>(&self, mut items: Vec<T>, key: fn(&T) -> (&str, f64, u64)) -> Result<Listed<T>> {
        items.sort_unstable_by(|a, b| {
            let (a, b) = (key(a), key(b));
            match self.sort {
                Some(Sort::Rate) => b.1.total_cmp(&a.1).then(a.0.cmp(b.0)),
                Some(Sort::Lag) => (b.2, a.0).cmp(&(a.2, b.0)),
                Some(Sort::Name) | None => a.0.cmp(b.0),
            }
        });
        let (total, limit) = (items.len(), limit(self.limit, MAX_PAGE)?);
        Ok(Listed { total, items: items.into_iter().skip(self.skip.unwrap_or(0)).take(limit).collect() })
    }
}

fn limit(given: Option<usize>, most: usize) -> Result<usize> {
    let limit = Some(given.unwrap_or(50)).filter(|limit| (1..=most).contains(limit));
    limit.ok_or_else(|| Cause::Invalid.because(format!("limit is from 1 to {most}")))
}

/// An update of attributes, as the broker takes it.
fn attribute_update(family: std::collections::BTreeMap<String, String>) -> std::collections::BTreeMap<String, String> {
    family
        .into_iter()
        .map(|(name, value)| (format!("{}{name}", if value.is_empty() { '-' } else { '+' }), value))
        .collect()
}

/// Milliseconds since a time, or zero.
pub fn age(broker: &Broker, since_ms: Option<i64>) -> u64 {
    since_ms.map_or(0, |since_ms| (broker.now_ms() - since_ms).max(0).unsigned_abs())
}

/// The release that an ordinal stands for. From 4.0.0 on, each has ten of each digit, and a snapshot before it.
pub fn release(ordinal: i32) -> Option<String> {
    let nth = ordinal.checked_sub(212).filter(|nth| *nth >= 0)? / 2;
    Some(format!("{}.{}.{}", 4 + nth / 100, nth / 10 % 10, nth % 10))
}
