//! What an operator does to folders and to the members of a shard.

use std::collections::BTreeSet;
use std::sync::Arc;

use ogive_broker::Seed;
use ogive_cluster::Members;
use ogive_faulty_disk::FaultyDisk;
use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_protocol::json;
use ogive_store::{Options, Store};
use tracing::info;

use super::node::peer;
use super::{Duty, Event, World};
use crate::client::{Client, Reply};
use crate::machine::{FOLDER, log_end};
use crate::time::seconds;

/// What a node's folder held at some time.
pub enum Snapshot {
    /// By `ogive backup`.
    Backup(Vec<u8>),
    /// A copy of every file.
    Copy(FaultyDisk),
}

impl World {
    pub fn back_up(&self, number: usize) -> Snapshot {
        let mut backup = Vec::new();
        ogive_store::back_up(Arc::new(self.disk(number)), &Options::new(FOLDER), &mut backup, &mut drop).unwrap();
        Snapshot::Backup(backup)
    }

    pub fn copy_folder(&self, number: usize) -> Snapshot {
        Snapshot::Copy(self.disk(number).copy())
    }

    /// Kills a node, and gives it an empty disk.
    pub fn wipe(&self, number: usize) {
        info!("n{number} gets an empty disk");
        self.kill(number);
        self.note_on(number, Event::DiskLoss);
        let mut node = self.node(number);
        let shard = node.shard;
        node.hardware.disk = FaultyDisk::new(fastrand::u64(..));
        node.hardware.volume += 1;
        if let Duty::Replica(peers) = &mut node.duty {
            peers.clone_from(&self.shards[shard.unwrap()].members.borrow());
            peers.insert(number);
        }
        self.lacks_copies.set(true);
        self.history.borrow_mut().calm.end();
    }

    pub fn restore(&self, number: usize, snapshot: &Snapshot) {
        self.wipe(number);
        match snapshot {
            Snapshot::Backup(backup) => {
                info!("n{number} is restored from a backup");
                let disk = Arc::new(self.disk(number));
                ogive_store::restore(disk, &Options::new(FOLDER), backup.as_slice(), &mut drop).unwrap();
            }
            Snapshot::Copy(disk) => {
                info!("n{number} gets an old copy of its folder");
                self.node(number).hardware.disk = disk.copy();
            }
        }
    }

    /// Stops a node of a shard that elects its leader, and works on its store.
    pub fn edit_offline(&self, number: usize, edit: impl FnOnce(&Store)) {
        self.kill(number);
        let options = Options { replicated: true, segment_bytes: self.plan.segment_bytes, ..Options::new(FOLDER) };
        let mut stopped = Seed::open_on(Arc::new(self.disk(number)), &options).unwrap();
        let (store, _) = stopped.log();
        edit(store);
        store.close().unwrap();
    }

    /// Does `ogive restore --peers` on one node.
    pub fn order_restore(&self, number: usize, peers: &[usize]) {
        info!("n{number} is to make a new shard of {peers:?}");
        let peers = Vec::from_iter(peers.iter().copied().map(peer));
        self.edit_offline(number, |store| ogive_cluster::restore_offline(&peers, store).unwrap());
    }

    /// The master loses its disk and becomes a slave. The slave with the longest log takes its place.
    pub fn promote(&self, shard: usize) {
        let mut slaves = Vec::from_iter(self.shards[shard].machines.clone());
        let master = slaves.extract_if(.., |number| self.node(*number).duty == Duty::Master).next().unwrap();
        self.wipe(master);
        self.node(master).duty = Duty::Slave;

        for slave in &slaves {
            self.kill(*slave);
        }
        let promoted = slaves.into_iter().max_by_key(|slave| log_end(&self.disk(*slave), FOLDER)).unwrap();
        info!("n{promoted} is promoted");
        self.node(promoted).duty = Duty::Master;
        self.history.borrow_mut().note(shard, Event::Promotion);
    }

    /// The shard's members, as one node knows them.
    pub async fn list_members(&'static self, asked: usize) -> Option<Members> {
        let reply = Client::of_operator(self, asked).call_at(asked, &Command::new(request::LIST_NODES)).await?;
        reply.is_ok().then(|| json::from_slice(&reply.command.body).unwrap())
    }

    /// Sets a spare machine up, if it is one, and asks a node to add it.
    pub async fn add_member(&'static self, asked: usize, number: usize) -> Option<Reply> {
        info!("n{number} is added");
        let shard = self.node(asked).shard.unwrap();
        if self.node(number).duty == Duty::Spare {
            let peers = &*self.shards[shard].members.borrow() | &BTreeSet::from([number]);
            self.node(number).duty = Duty::Replica(peers);
        }
        self.start(number);
        let added = peer(number);
        let add = Command::new(request::ADD_NODE).field("name", added.name).field("address", added.address);
        self.change_members(asked, &add).await
    }

    pub async fn remove_member(&'static self, asked: usize, number: usize) -> Option<Reply> {
        info!("n{number} is removed");
        self.change_members(asked, &Command::new(request::REMOVE_NODE).field("name", peer(number).name)).await
    }

    async fn change_members(&'static self, asked: usize, change: &Command) -> Option<Reply> {
        self.history.borrow_mut().calm.end();
        self.lacks_copies.set(true);
        let reply = Client::of_operator(self, asked).call_within(asked, change, seconds(60)).await;
        info!("the change of members has ended: {:?}", reply.as_ref().map(Reply::describe));
        reply
    }
}
