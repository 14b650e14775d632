//! A shard that moves between the nodes of a cluster.

mod catalog;
mod costs;
mod directories;
mod promises;

use std::rc::Rc;

use strandlog_engine::Tiering;
use strandlog_engine::catalog::Wish;
use strandlog_model::{Durability, TopicChange};
use strandlog_sim::host::MemoryStore;

use crate::host::MemoryDisk;
use crate::rig::{Rig, SECOND};

/// A shard of a cluster whose topic has the durability `level`, and its store.
fn clustered(level: Durability) -> (Rig, MemoryStore) {
    clustered_with(level, Rig::new(0, TopicChange::new()))
}

fn clustered_with(level: Durability, mut rig: Rig) -> (Rig, MemoryStore) {
    let store = MemoryStore::new(rig.thread.clone());
    rig.tiering = Some(Tiering::new(Rc::new(store.clone()), 1, None).for_cluster());
    rig.restart();
    rig.wish("t", &Wish::SetTopic { settings: TopicChange::new().durability(level) });
    (rig, store)
}

/// Kills the shard, and opens it on a node that has never had it. Gives the former directory.
fn fail_over(rig: &mut Rig) -> Rc<MemoryDisk> {
    rig.kill();
    let former = rig.disk.take_away();
    rig.start().unwrap();
    former
}

fn flush(rig: &Rig) {
    rig.finish(rig.shard().flush()).unwrap();
}

/// Lets uploads and deletes come to an end.
fn rest(rig: &Rig) {
    (0..8).for_each(|_| rig.wait(45 * SECOND));
}
