//! What a name server answers.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ogive_model::{ErrorKind, Malformed, name};
use ogive_protocol::body::{BrokerMembers, DataVersion, SystemTopics, Table, TopicNames, table_part};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Fields, Header, Language};
use ogive_protocol::json;
use ogive_remoting::{Peer, Reason, Replies, Session};
use tokio::time::Instant;

use super::NameServer;
use super::registration::Registration;
use super::routes::{Address, RegisterError, RegisteredNode};
use crate::identity::MASTER_ID;

const ORDER_TOPICS: &str = "ORDER_TOPIC_CONFIG";

/// One connection to a name server.
pub struct NameServerSession {
    server: Arc<NameServer>,
    /// The nodes that register over it leave the routes when it closes, and are found by this.
    number: u64,
    peer: Peer,
    has_registered: bool,
    /// The last topic for which it had no route. A producer then asks for the template's.
    missing_topic: Option<String>,
}

type Answer = Result<Command, Malformed>;

impl NameServer {
    /// Serves one connection.
    pub fn session(self: &Arc<Self>, peer: &Peer) -> NameServerSession {
        let number = self.connections.fetch_add(1, Ordering::Relaxed);
        NameServerSession {
            server: self.clone(),
            number,
            peer: peer.clone(),
            has_registered: false,
            missing_topic: None,
        }
    }
}

impl Session for NameServerSession {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        let fields = &header.fields;
        let answer = match header.code {
            request::ROUTE => self.route(header),
            request::CLUSTER_INFO => Ok(self.cluster_info()),
            request::TOPIC_NAMES | request::CLUSTER_TOPIC_NAMES => Ok(self.topic_names(header, |_| true)),
            request::SYSTEM_TOPICS => Ok(self.system_topics()),
            request::DELETE_ROUTE => self.delete_route(fields),
            request::WIPE_WRITE_PERM => self.wipe_write_permission(fields),
            request::ADD_WRITE_PERM => self.add_write_permission(fields),
            request::REGISTER_BROKER => self.register(fields, body),
            request::UNREGISTER_BROKER => self.unregister(fields),
            request::BROKER_HEARTBEAT => self.heartbeat(fields),
            request::DATA_VERSION => self.data_version(fields, body),
            request::BROKER_MEMBERS => self.broker_members(fields),
            request::NAME_SERVER_CONFIG => Ok(Command::success().body(self.server.configuration.shown())),
            request::CHANGE_NAME_SERVER_CONFIG => {
                return replies.later(header.reply_to(), body.len(), self.change_configuration(body));
            }
            request::GET_KV => self.get_value(fields),
            request::LIST_KV => self.list_values(fields),
            request::PUT_KV | request::DELETE_KV => match self.change_value(header) {
                Ok(answer) => return replies.later(header.reply_to(), 0, answer),
                Err(error) => Err(error),
            },
            _ => return replies.unsupported(header),
        };

        if let Err(error) = &answer
            && let Some(unhandled) = self.peer.unhandled()
        {
            unhandled.note_request(self.peer.source(), header, Reason::Malformed, &error.to_string());
        }
        replies.now(header.reply_to(), &answer.unwrap_or_else(failure));
    }

    fn closed(&mut self) {
        if self.has_registered {
            let mut routes = self.server.routes.write();
            routes.remove_nodes("its connection closed", |_, node| node.is_on_connection(self.number));
        }
    }
}

impl NameServerSession {
    /// Answers a request for the topics of one cluster or of all, with those that `is_shown`.
    pub fn topic_names(&self, header: &Header, is_shown: impl Fn(&str) -> bool) -> Command {
        let mut cluster = None;
        if header.code == request::CLUSTER_TOPIC_NAMES {
            match header.fields.text("cluster") {
                Ok(name) => cluster = Some(name),
                Err(error) => return failure(error),
            }
        }
        let mut topic_list = self.server.routes.read().topic_names(cluster);
        topic_list.retain(|topic| is_shown(topic));
        Command::success().json(&TopicNames { topic_list })
    }

    /// Whether a request to delete a route has nothing left to delete.
    pub fn is_route_deleted(&self, fields: &Fields) -> bool {
        let Some(topic) = fields.get("topic") else { return true };
        let Some(route) = self.server.routes.read().route(topic, self.local_ip()) else { return true };
        let Some(cluster) = fields.get("clusterName") else { return false };
        route.broker_datas.iter().all(|shard| shard.cluster != cluster)
    }

    /// Whether a request to delete a route would take away one that a joined cluster's catalog has.
    pub fn is_route_of_catalog(&self, fields: &Fields) -> bool {
        let Some(map) = self.server.map() else { return false };
        let mut route = fields.get("topic").into_iter().flat_map(|topic| self.server.local_route(topic));
        fields.get("clusterName").is_none_or(|name| name == map.name)
            && route.any(|queues| map.shards.contains_key(&queues.shard))
    }

    /// The address that the client came through.
    fn local_ip(&self) -> IpAddr {
        self.peer.local_address().ip()
    }

    fn route(&mut self, header: &Header) -> Answer {
        let topic = header.fields.text("topic")?;
        let routes = self.server.routes.read();
        let Some(mut route) = routes.route(topic, self.local_ip()) else {
            if self.server.is_joined() && self.server.map().is_none() {
                let cause = "this node has yet to join its cluster: its log says what it waits for";
                return Ok(ogive_protocol::error::to_reply(ErrorKind::Unavailable.because(cause)));
            }
            self.missing_topic = name::check_topic(topic).is_ok().then(|| topic.into());
            return Ok(Command::new(reply::NO_TOPIC).remark(format!("no broker has the topic {topic}")));
        };
        if topic == name::TEMPLATE_TOPIC
            && let Some(shards) = self.missing_topic.as_ref().and_then(|topic| self.server.shards_for_new_topic(topic))
        {
            route.queue_datas.retain(|queues| shards.contains(&queues.broker_name));
            route.broker_datas.retain(|nodes| shards.contains(&nodes.broker_name));
        }
        // Ogive's own client asks again when a send fails, and its tools must count each shard once.
        if header.language != Language::default() {
            routes.add_standbys(&mut route);
        }
        drop(routes);

        if self.server.order_topics.load(Ordering::Relaxed) {
            route.order_topic_conf = self.server.values.get(ORDER_TOPICS, topic);
        }
        Ok(Command::success().json(&route))
    }

    fn cluster_info(&self) -> Command {
        let info = self.server.routes.read().cluster_info(self.local_ip());
        let reply = Command::success().json(&info);
        if self.server.is_joined() { reply.field("joined", true) } else { reply }
    }

    /// Each cluster and each shard has a topic of its name. A broker knows the rest.
    fn system_topics(&self) -> Command {
        let info = self.server.routes.read().cluster_info(self.local_ip());
        let mut addresses = info.broker_addr_table.values().flat_map(|shard| shard.broker_addrs.values());
        let broker_addr = addresses.next().cloned();
        let topic_list = info.cluster_addr_table.into_keys().chain(info.broker_addr_table.into_keys()).collect();
        Command::success().json(&SystemTopics { topic_list, broker_addr })
    }

    fn delete_route(&self, fields: &Fields) -> Answer {
        let topic = fields.text("topic")?;
        let only = fields.get("clusterName");
        self.server.routes.write().remove_topic(topic, |_, cluster| only.is_none_or(|only| only == cluster));
        self.server.has_deleted_route.store(true, Ordering::Relaxed);
        Ok(Command::success())
    }

    fn wipe_write_permission(&self, fields: &Fields) -> Answer {
        let count = self.server.routes.write().set_drained(fields.text("brokerName")?, true);
        Ok(Command::success().field("wipeTopicCount", count))
    }

    fn add_write_permission(&self, fields: &Fields) -> Answer {
        let count = self.server.routes.write().set_drained(fields.text("brokerName")?, false);
        Ok(Command::success().field("addTopicCount", count))
    }

    fn register(&mut self, fields: &Fields, body: &[u8]) -> Answer {
        let registration = Registration::decode(fields, body)?;
        Ok(self.apply(registration).unwrap_or_else(failure))
    }

    fn apply(&mut self, registration: Registration<'_>) -> Result<Command, RegisterError> {
        let Registration { cluster, shard, broker_id, address, table, .. } = registration;
        let mut routes = self.server.routes.write();
        if table.topic_config_table.len() == 1 && !routes.knows(shard, address) {
            return Err(RegisterError::TableMissing);
        }

        let node = RegisteredNode {
            address: Address::Remote {
                text: address.into(),
                replication: registration.replication_address.into(),
                connection: self.number,
                timeout: registration.timeout,
            },
            version: table.data_version,
            heard_at: Instant::now(),
            is_standby: registration.is_standby,
        };
        let is_new = routes.register(cluster, shard, broker_id, node)?;
        self.has_registered = true;
        if is_new {
            tracing::info!(shard, broker_id, address, "a broker has registered");
            self.server.add_to_roster(shard, cluster);
        }

        if broker_id != MASTER_ID {
            let Some(Address::Remote { text, replication, .. }) = routes.master(shard) else {
                return Ok(Command::success());
            };
            return Ok(Command::success().field("masterAddr", text).field("haServerAddr", replication));
        }

        if registration.is_first_part {
            routes.begin_table(shard);
        }
        routes.put_topics(shard, table.topic_config_table.into_values())?;
        if registration.is_last_part {
            routes.end_table(shard);
        }
        Ok(Command::success().field(table_part::DROPS_TOPICS, true))
    }

    fn unregister(&self, fields: &Fields) -> Answer {
        let name = fields.text("brokerName")?;
        let address = fields.text("brokerAddr")?;
        let mut routes = self.server.routes.write();
        routes.remove_nodes("it is shutting down", |shard, node| shard == name && node.is_at(address));
        Ok(Command::success())
    }

    fn heartbeat(&self, fields: &Fields) -> Answer {
        self.server.routes.write().note_heartbeat(fields.text("brokerAddr")?, Instant::now());
        Ok(Command::success())
    }

    /// Says whether a node's table has changed since its last registration. Asking counts as a heartbeat.
    fn data_version(&self, fields: &Fields, body: &[u8]) -> Answer {
        let known = self.server.routes.write().note_heartbeat(fields.text("brokerAddr")?, Instant::now());
        let current: DataVersion = json::from_slice(body)?;
        let Some(known) = known else { return Ok(Command::success().field("changed", true)) };
        Ok(Command::success().field("changed", known != current).json(&known))
    }

    fn broker_members(&self, fields: &Fields) -> Answer {
        let addresses = self.server.routes.read().addresses(fields.text("brokerName")?, self.local_ip());
        // A shard that is not known has no members.
        Ok(Command::success().json(&BrokerMembers { broker_member_group: addresses.unwrap_or_default() }))
    }

    fn change_configuration(&self, lines: &[u8]) -> impl Future<Output = Command> + use<> {
        let configuration = self.server.configuration.clone();
        let lines = lines.to_vec();
        outcome(self.server.clone(), move || configuration.change(&lines))
    }

    fn get_value(&self, fields: &Fields) -> Answer {
        let namespace = fields.text("namespace")?;
        let key = fields.text("key")?;
        Ok(match self.server.values.get(namespace, key) {
            Some(value) => Command::success().field("value", value),
            None => Command::new(reply::NOT_FOUND).remark(format!("namespace {namespace} has no key {key}")),
        })
    }

    fn list_values(&self, fields: &Fields) -> Answer {
        let namespace = fields.text("namespace")?;
        Ok(match self.server.values.namespace(namespace) {
            Some(table) => Command::success().json(&Table { table }),
            None => Command::new(reply::NOT_FOUND).remark(format!("namespace {namespace} is empty")),
        })
    }

    /// Puts or deletes a value, as the request's code says.
    fn change_value(&self, header: &Header) -> Result<impl Future<Output = Command> + use<>, Malformed> {
        let namespace = header.fields.text("namespace")?.to_owned();
        let key = header.fields.text("key")?.to_owned();
        let value = match header.code {
            // An empty field reads as an absent one.
            request::PUT_KV => Some(header.fields.get("value").unwrap_or_default().to_owned()),
            _ => None,
        };
        let server = self.server.clone();
        Ok(outcome(self.server.clone(), move || server.values.set(&namespace, key, value)))
    }
}

/// Like Apache's, a name server has one code for whatever goes wrong.
fn failure(cause: impl Display) -> Command {
    Command::new(reply::ERROR).remark(cause.to_string())
}

/// Does work that may wait for the disk, and says how it went.
async fn outcome<E: Display + Send + 'static>(
    server: Arc<NameServer>,
    work: impl FnOnce() -> Result<(), E> + Send + 'static,
) -> Command {
    match server.threads.run_blocking(work).await {
        Ok(Ok(())) => Command::success(),
        Ok(Err(error)) => failure(error),
        Err(error) => failure(error),
    }
}
