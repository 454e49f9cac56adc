//! What a name server answers.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ogive_protocol::body::{BrokerMembers, DataVersion, Roster, SystemTopics, Table, TopicNames, table_part};
use ogive_protocol::code::{reply, request};
use ogive_protocol::frame::{Command, Fields, Header, Language};
use ogive_protocol::{Malformed, json, message};
use ogive_remoting::{Peer, Reason, Replies, Session};

use super::routes::{Address, Node};
use super::{NameServer, registration};

/// How long a broker may be silent, unless it names its own limit.
const BROKER_TIMEOUT: Duration = Duration::from_secs(120);
const ORDER_TOPICS: &str = "ORDER_TOPIC_CONFIG";

/// One connection to a name server.
pub struct NameServerSession {
    server: Arc<NameServer>,
    number: u64,
    peer: Peer,
    local: IpAddr,
    has_registered: bool,
}

impl NameServer {
    /// Serves one connection.
    pub fn session(self: &Arc<Self>, peer: &Peer) -> NameServerSession {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        NameServerSession {
            server: self.clone(),
            number,
            peer: peer.clone(),
            local: peer.local_address().ip(),
            has_registered: false,
        }
    }
}

impl Session for NameServerSession {
    fn request(&mut self, header: &Header, body: &[u8], replies: &mut Replies) {
        let fields = &header.fields;
        let answer = match header.code {
            request::ROUTE => self.route(header),
            request::CLUSTER_INFO => Ok(Command::success().json(&self.server.routes.read().cluster_info(self.local))),
            request::TOPIC_NAMES | request::CLUSTER_TOPIC_NAMES => Ok(self.topic_names(header, |_| true)),
            request::DELETE_ROUTE => self.delete_route(fields),
            request::WIPE_WRITE_PERM => self.set_writable(fields, false, "wipeTopicCount"),
            request::ADD_WRITE_PERM => self.set_writable(fields, true, "addTopicCount"),
            request::REGISTER_BROKER => self.register(fields, body),
            request::UNREGISTER_BROKER => self.unregister(fields),
            request::BROKER_HEARTBEAT => self.hear(fields).map(|_| Command::success()),
            request::DATA_VERSION => self.data_version(fields, body),
            request::BROKER_MEMBERS => self.broker_members(fields),
            request::NAME_SERVER_CONFIG => Ok(Command::success().body(self.server.configuration.shown())),
            request::CHANGE_NAME_SERVER_CONFIG => {
                let (configuration, lines) = (self.server.configuration.clone(), body.to_vec());
                return replies.later(header.reply_to(), body.len(), blocking(move || configuration.change(&lines)));
            }
            request::SYSTEM_TOPICS => Ok(self.system_topics()),
            request::GET_KV => self.get_value(fields),
            request::LIST_KV => self.list_values(fields),
            request::PUT_KV | request::DELETE_KV => match self.set_value(fields, header.code == request::PUT_KV) {
                Ok(answer) => return replies.later(header.reply_to(), 0, answer),
                Err(error) => Err(error),
            },
            _ => return replies.unsupported(header),
        };
        if let (Err(error), Some(unhandled)) = (&answer, self.peer.unhandled()) {
            unhandled.note_request(self.peer.source(), header, Reason::Malformed, &error.to_string());
        }
        replies.now(header.reply_to(), &answer.unwrap_or_else(failure));
    }

    fn closed(&mut self) {
        if self.has_registered {
            self.server.routes.write().remove_nodes(
                "its connection closed",
                |_, node| matches!(node.address, Address::Remote { connection, .. } if connection == self.number),
            );
        }
    }
}

fn failure(cause: impl ToString) -> Command {
    Command::new(reply::ERROR).remark(cause.to_string())
}

/// Does work that may wait for the disk, and says how it went.
async fn blocking<E: ToString + Send + 'static>(work: impl FnOnce() -> Result<(), E> + Send + 'static) -> Command {
    tokio::task::spawn_blocking(work)
        .await
        .map_or_else(failure, |done| done.map_or_else(failure, |()| Command::success()))
}

type Answer = Result<Command, Malformed>;

impl NameServerSession {
    /// Answers a request for the topics of one cluster or of all, with those that `is_shown`.
    pub fn topic_names(&self, header: &Header, is_shown: impl Fn(&str) -> bool) -> Command {
        let cluster = (header.code == request::CLUSTER_TOPIC_NAMES).then(|| header.fields.text("cluster"));
        let mut topic_list = match cluster.transpose() {
            Ok(cluster) => self.server.routes.read().topic_names(cluster),
            Err(error) => return failure(error),
        };
        topic_list.retain(|topic| is_shown(topic));
        Command::success().json(&TopicNames { topic_list })
    }

    /// Whether a request to delete a route has nothing left to delete.
    pub fn is_route_deleted(&self, fields: &Fields) -> bool {
        let only = fields.get("clusterName");
        let route = fields.get("topic").and_then(|topic| self.server.routes.read().route(topic, self.local));
        !route.iter().flat_map(|route| &route.broker_datas).any(|group| only.is_none_or(|only| only == group.cluster))
    }

    fn route(&self, header: &Header) -> Answer {
        let (topic, routes) = (header.fields.text("topic")?, self.server.routes.read());
        let Some(mut route) = routes.route(topic, self.local) else {
            return Ok(Command::new(reply::NO_TOPIC).remark(format!("no broker has the topic {topic}")));
        };
        // Ogive's own client asks again when a send fails, and its tools must count each group once.
        if header.language != Language::default() {
            routes.add_standbys(&mut route);
        }
        drop(routes);
        route.order_topic_conf =
            self.server.kv.get(ORDER_TOPICS, topic).filter(|_| self.server.order_topics.load(Ordering::Relaxed));
        Ok(Command::success().json(&route))
    }

    /// Each cluster and broker group has a topic of its name. A broker knows the rest.
    fn system_topics(&self) -> Command {
        let info = self.server.routes.read().cluster_info(self.local);
        let broker_addr =
            info.broker_addr_table.values().find_map(|broker| broker.broker_addrs.values().next().cloned());
        let topic_list = info.cluster_addr_table.into_keys().chain(info.broker_addr_table.into_keys()).collect();
        Command::success().json(&SystemTopics { topic_list, broker_addr })
    }

    fn delete_route(&self, fields: &Fields) -> Answer {
        let only = fields.get("clusterName");
        self.server
            .routes
            .write()
            .remove_topic(fields.text("topic")?, |_, cluster| only.is_none_or(|only| only == cluster));
        Ok(Command::success())
    }

    fn set_writable(&self, fields: &Fields, writable: bool, count_field: &str) -> Answer {
        let count = self.server.routes.write().set_writable(fields.text("brokerName")?, writable);
        Ok(Command::success().field(count_field, count))
    }

    fn register(&mut self, fields: &Fields, body: &[u8]) -> Answer {
        let (cluster, name, text) =
            (fields.text("clusterName")?, fields.text("brokerName")?, fields.text("brokerAddr")?);
        let id: i64 = fields.required("brokerId")?;
        if fields.optional("bodyCrc32")?.is_some_and(|sum: u32| sum != 0 && sum != message::checksum(body)) {
            return Err(Malformed::new("the body does not match bodyCrc32"));
        }
        let table = registration::decode(body, fields.optional("compressed")?.unwrap_or(false))?;
        let address = Address::Remote {
            text: text.into(),
            replication: fields.get("haServerAddr").unwrap_or_default().into(),
            connection: self.number,
            timeout: fields.optional("heartbeatTimeoutMillis")?.map_or(BROKER_TIMEOUT, Duration::from_millis),
        };
        let mut routes = self.server.routes.write();
        if table.topic_config_table.len() == 1 && !routes.knows(name, text) {
            return Ok(failure("a broker must register all its topics before it adds one"));
        }
        let stands_by = fields.optional("standbyRoute")?.unwrap_or(false);
        let node = Node { address, version: table.data_version, heard_at: Instant::now(), stands_by };
        let is_new = match routes.register(cluster, name, id, node) {
            Ok(is_new) => is_new,
            Err(refusal) => return Ok(failure(refusal)),
        };
        if is_new {
            tracing::info!("broker {} {id} has registered at {}", name.escape_debug(), text.escape_debug());
            self.enroll(name, cluster);
        }
        self.has_registered = true;
        let mut answer = Command::success();
        if id == 0 {
            if fields.optional(table_part::IS_FIRST)? == Some(true) {
                routes.begin_table(name);
            }
            if let Err(refusal) = routes.put_topics(name, table.topic_config_table.into_values()) {
                return Ok(failure(refusal));
            }
            if fields.optional(table_part::IS_LAST)? == Some(true) {
                routes.end_table(name);
            }
            answer = answer.field(table_part::DROPS_TOPICS, true);
        } else if let Some(Address::Remote { text, replication, .. }) = routes.master(name) {
            answer = answer.field("masterAddr", text).field("haServerAddr", replication);
        }
        Ok(answer)
    }

    /// Puts a broker group on the roster. Its registration does not wait for the disk.
    fn enroll(&self, name: &str, cluster: &str) {
        let Some(entry) = self.server.kv.roster_entry_for(name, cluster) else { return };
        let server = self.server.clone();
        let name = name.to_owned();
        tokio::task::spawn_blocking(move || {
            if let Err(error) = server.kv.set(Roster::NAMESPACE, name.clone(), Some(entry.value())) {
                tracing::warn!("broker group {} will be unknown after a restart: {error}", name.escape_debug());
            }
        });
    }

    fn unregister(&self, fields: &Fields) -> Answer {
        let (name, address) = (fields.text("brokerName")?, fields.text("brokerAddr")?);
        self.server
            .routes
            .write()
            .remove_nodes("it is shutting down", |group, node| group == name && node.is_at(address));
        Ok(Command::success())
    }

    /// Notes that a broker is alive, and returns the version of its last registration.
    fn hear(&self, fields: &Fields) -> Result<Option<DataVersion>, Malformed> {
        let address = fields.text("brokerAddr")?;
        Ok(self.server.routes.write().nodes().find(|node| node.is_at(address)).map(|node| {
            node.heard_at = Instant::now();
            node.version.clone()
        }))
    }

    fn data_version(&self, fields: &Fields, body: &[u8]) -> Answer {
        let known = self.hear(fields)?;
        let answer = Command::success().field("changed", known != Some(json::from_slice(body)?));
        Ok(known.iter().fold(answer, Command::json))
    }

    fn broker_members(&self, fields: &Fields) -> Answer {
        let group = self.server.routes.read().broker(fields.text("brokerName")?, self.local);
        Ok(Command::success().json(&BrokerMembers { broker_member_group: group.unwrap_or_default() }))
    }

    fn get_value(&self, fields: &Fields) -> Answer {
        let (namespace, key) = (fields.text("namespace")?, fields.text("key")?);
        Ok(match self.server.kv.get(namespace, key) {
            Some(value) => Command::success().field("value", value),
            None => Command::new(reply::NOT_FOUND).remark(format!("namespace {namespace} has no key {key}")),
        })
    }

    fn list_values(&self, fields: &Fields) -> Answer {
        let namespace = fields.text("namespace")?;
        Ok(match self.server.kv.namespace(namespace) {
            Some(table) => Command::success().json(&Table { table }),
            None => Command::new(reply::NOT_FOUND).remark(format!("namespace {namespace} is empty")),
        })
    }

    fn set_value(&self, fields: &Fields, put: bool) -> Result<impl Future<Output = Command> + use<>, Malformed> {
        let (namespace, key) = (fields.text("namespace")?.to_owned(), fields.text("key")?.to_owned());
        let value = put.then(|| fields.get("value").unwrap_or_default().to_owned());
        let server = self.server.clone();
        Ok(blocking(move || server.kv.set(&namespace, key, value)))
    }
}
