//! What a node asks of the name servers that it is connected to.

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ogive_protocol::body::{Roster, UnhandledRequest, UnhandledRequests};
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;

use super::Registrar;
use super::call::call;
use crate::route::{ShardNodes, ShardQueues};

impl Registrar {
    /// A topic's queues, sorted by shard. It gives nothing unless a name server answers and knows the topic.
    pub async fn route(&self, topic: &str) -> Option<Vec<ShardQueues>> {
        let answer = self.ask_any(&Command::new(request::ROUTE).field("topic", topic)).await?;
        let route = json::from_slice(&answer.body).ok()?;
        Some(ShardQueues::in_route(route))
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
        let connections: Vec<_> = self.0.connections.lock().values().cloned().collect();
        let mut answers: FuturesUnordered<_> =
            connections.iter().map(|name_server| call(name_server, question)).collect();
        while let Some(answer) = answers.next().await {
            if let Ok(answer) = answer {
                return Some(answer);
            }
        }
        None
    }
}
