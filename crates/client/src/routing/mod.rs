//! Finding servers and reaching them: what the name servers say, the routes that are kept of it, and connections.

mod connections;
mod name_servers;
mod route;
mod routes;

pub(crate) use self::connections::{Connections, Listener, call_failure, refusal, reply_for, request};
pub(crate) use self::name_servers::{GRACE, has_master, most_telling};
pub(crate) use self::route::{MASTER, NEW_TOPIC_QUEUES, Route, about_queue};
pub(crate) use self::routes::Routes;
