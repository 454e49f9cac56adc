//! The API: its table of routes, and carrying a request out by that table. Handlers are grouped by what they are about.

mod call;
mod cluster;
mod dead_letters;
mod delivery;
mod doctor;
mod groups;
mod joined;
mod lists;
mod messages;
mod pending;
mod reply;
mod request;
mod route;
mod schema;
mod send;
mod sessions;
mod table;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use ogive_model::{ErrorKind, Result};
use ogive_protocol::frame::Command;
use ogive_remoting::Server;
use ogive_service::{Caller, Service, Session};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use self::joined::{BROKER, Coverage};
pub use self::reply::Reply;
pub use self::request::ApiRequest;
pub use self::route::{BodyKind, Route};
use self::sessions::Sessions;

/// How long a receive has to end by itself when the server stops.
const LAST_RECEIVE: Duration = Duration::from_secs(1);

/// The API of one node.
pub struct Api {
    service: Arc<Service>,
    server: Server,
    routes: Vec<Arc<Route>>,
    sessions: Sessions,
}

impl Api {
    pub fn new(service: Arc<Service>, server: Server) -> Self {
        Self { sessions: Sessions::new(service.clone()), service, server, routes: table::routes() }
    }

    pub fn routes(&self) -> &[Arc<Route>] {
        &self.routes
    }

    /// A session with one of the node's replicas, for an operation that no route stands for.
    pub fn session_of(&self, service: Arc<Service>) -> Session {
        self.sessions.open_for_client_of(service)
    }

    /// Answers a client's request. In a joined cluster that takes the shards which its route names.
    pub async fn answer(&self, route: &Route, caller: Caller, request: ApiRequest) -> Reply {
        let Some(cluster) = self.service.cluster_of_catalog() else {
            return self.answer_here(route, caller, request).await;
        };
        let (Ok(reply) | Err(reply)) = Box::pin(joined::answer(self, cluster, route, caller, request)).await;
        reply
    }

    /// Answers from this API's own shard, on this node or through the leader.
    async fn answer_here(&self, route: &Route, caller: Caller, request: ApiRequest) -> Reply {
        // If the client goes, this future is dropped with its session, and that closes the connection to the leader.
        let session = self.sessions.take();
        let reply = self.run(route, &session, caller, request).await;
        self.sessions.put_back(session);
        reply.unwrap_or_else(Reply::from)
    }

    /// Answers a request that a follower has authenticated and forwarded.
    pub async fn answer_forwarded(&self, frame: Command) -> Result<Command> {
        let request = ApiRequest::from_frame(frame)?;
        let Some(route) = self.routes.iter().find(|route| route.name == request.route) else {
            return Err(ErrorKind::Invalid.because("the leader's Ogive lacks this route"));
        };

        let result = match self.caller_of(&request) {
            Ok(caller) => self.run(route, &self.sessions.open_for_follower(), caller, request).await,
            Err(error) => Err(error),
        };
        match result {
            Ok(reply) => Ok(reply.into_frame()),
            // The follower then sends the request to the next leader.
            Err(error) if error.kind == ErrorKind::NotLeader => Err(error),
            Err(error) => Ok(Reply::from(error).into_frame()),
        }
    }

    fn caller_of(&self, forwarded: &ApiRequest) -> Result<Caller> {
        match &forwarded.user {
            Some(user) => self.service.access().recognize(user, forwarded.source()),
            None => Ok(Caller::unchecked(forwarded.source())),
        }
    }

    async fn run(&self, route: &Route, session: &Session, caller: Caller, request: ApiRequest) -> Result<Reply> {
        if !route.is_held {
            return route.run(session.clone(), caller, request).await;
        }

        // When the server stops, a hold on this node is ended. One on the leader is given up a moment later.
        let holds = CancellationToken::new();
        let given_up = async {
            self.server.last_calls().await;
            holds.cancel();
            sleep(LAST_RECEIVE).await;
        };
        tokio::select! {
            reply = route.run(session.until(holds.clone()), caller, request) => reply,
            () = given_up => Ok(Reply::ok(&messages::Messages::default())),
        }
    }
}
