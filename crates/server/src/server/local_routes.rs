//! Keeps a shard's topics in the routes of the name server that runs in the same process.

use std::sync::Arc;
use std::time::Duration;

use ogive_broker::{Shard, TopicEvent};
use ogive_cluster::{Identity, NameServer};

use super::context::Context;

pub fn register(context: &Context, shard: &Arc<Shard>, identity: Identity, name_server: Arc<NameServer>) {
    let routes = Arc::new(LocalRoutes { identity, name_server });
    let observer = routes.clone();
    shard.topics().observe(move |event| observer.apply(event));
    routes.put_all(shard);
    context.spawn(keep_refreshing(routes, shard.clone(), context.config.shard.register_period));
}

/// An operator's tool can change a name server's routes, as it can those of a shard elsewhere, until the next registration.
async fn keep_refreshing(routes: Arc<LocalRoutes>, shard: Arc<Shard>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        routes.put_all(&shard);
    }
}

struct LocalRoutes {
    identity: Identity,
    name_server: Arc<NameServer>,
}

impl LocalRoutes {
    fn apply(&self, event: TopicEvent) {
        match event {
            TopicEvent::Put(topic) => self.name_server.put_local(&self.identity, [topic]),
            TopicEvent::Deleted(topic) => self.name_server.remove_local(&self.identity, &topic),
        }
    }

    fn put_all(&self, shard: &Shard) {
        let topics = shard.topics().list_routed();
        let names: Vec<String> = topics.iter().map(|topic| topic.name.clone()).collect();
        self.name_server.put_local(&self.identity, topics);
        // One that was deleted meanwhile has just been put back.
        for name in names.iter().filter(|name| shard.topics().get(name).is_err()) {
            self.name_server.remove_local(&self.identity, name);
        }
    }
}
