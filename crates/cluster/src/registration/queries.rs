//! What a node asks of the name servers that it is connected to.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ogive_protocol::body::{Roster, UnhandledRequest, UnhandledRequests};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_remoting::Peer;

use super::Registrar;
use super::call::{NameServerError, call, look_up};
use super::roster::read_shards;
use crate::route::{RouteSurvey, ShardNodes, ShardQueues};

impl Registrar {
    /// A topic's queues, sorted by shard. It gives nothing unless a name server answers.
    pub async fn route(&self, topic: &str) -> Option<Vec<ShardQueues>> {
        let ask = |name_server: Peer| async move { read_route(&name_server, topic).await };
        self.ask_for_best(ask, |route| !route.is_empty()).await
    }

    pub(crate) async fn survey(&self, topic: &str) -> Option<RouteSurvey> {
        let ask = |name_server: Peer| async move {
            let (roster, registered) = read_shards(&name_server).await?;
            Ok(RouteSurvey::new(registered, roster, read_route(&name_server, topic).await?))
        };
        self.ask_for_best(ask, |survey| !survey.route.is_empty()).await
    }

    /// The shards of this node's cluster, as the name servers' rosters last had them.
    pub(crate) fn known_shards(&self) -> Vec<String> {
        let roster = self.0.roster.lock();
        let own = roster.members().filter(|(_, cluster)| **cluster == self.0.identity.cluster);
        own.map(|(shard, _)| shard.clone()).collect()
    }

    /// The shards that have a registered node, of every cluster and sorted by name. It gives nothing unless a name
    /// server answers.
    pub async fn shards(&self) -> Option<Vec<ShardNodes>> {
        let answer = self.ask_any(&Command::new(request::CLUSTER_INFO)).await?;
        let info = json::from_slice(&answer.body).ok()?;
        Some(ShardNodes::in_cluster_info(info))
    }

    /// Where clients reach a shard's master, if a name server answers and knows of one.
    pub async fn master_of(&self, shard: &str) -> Option<String> {
        let shards = self.shards().await?;
        let nodes = shards.iter().find(|nodes| nodes.shard == shard)?;
        nodes.master().map(str::to_owned)
    }

    /// The names of the shards that have ever registered and have not been forgotten, whether or not they run. It gives
    /// nothing unless a name server answers and has a roster.
    pub async fn roster(&self) -> Option<Vec<String>> {
        let answer = self.ask_any(&Roster::request()).await?;
        let roster = Roster::decode(&answer.body).ok()?;
        Some(roster.members().map(|(shard, _)| shard.clone()).collect())
    }

    /// The address of each name server that answers, with the recent requests that it could not handle.
    pub async fn unhandled_requests(&self) -> Vec<(String, Vec<UnhandledRequest>)> {
        let question = Command::new(request::UNHANDLED_REQUESTS);
        let connections = self.0.connections.lock().clone();
        let answers = join_all(connections.values().map(|name_server| call(name_server, &question))).await;

        let mut reports = Vec::new();
        for (address, answer) in connections.keys().zip(answers) {
            // Apache's name servers do not know the request.
            if let Ok(answer) = answer
                && let Ok(UnhandledRequests { cases }) = json::from_slice(&answer.body)
            {
                reports.push((address.clone(), cases));
            }
        }
        reports
    }

    /// Asks every name server, and gives the first answer that is a success.
    async fn ask_any(&self, question: &Command) -> Option<Command> {
        self.ask_for_best(|name_server| async move { call(&name_server, question).await }, |_| true).await
    }

    /// Asks every name server, and gives the first answer that `is_good`, or else any.
    async fn ask_for_best<T, F>(&self, ask: impl Fn(Peer) -> F, is_good: impl Fn(&T) -> bool) -> Option<T>
    where
        F: Future<Output = Result<T, NameServerError>>,
    {
        let mut answers: FuturesUnordered<_> = self.0.connections.lock().values().cloned().map(ask).collect();
        let mut any = None;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(answer) if is_good(&answer) => return Some(answer),
                Ok(answer) => any = Some(answer),
                Err(_) => {}
            }
        }
        any
    }
}

async fn read_route(name_server: &Peer, topic: &str) -> Result<Vec<ShardQueues>, NameServerError> {
    let question = Command::new(request::ROUTE).field("topic", topic);
    match look_up(name_server, &question, reply::NO_TOPIC).await? {
        Some(answer) => Ok(ShardQueues::in_route(json::from_slice(&answer.body)?)),
        None => Ok(Vec::new()),
    }
}
