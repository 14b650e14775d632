//! A cluster's shards move between directories, and leave a former owner that goes on writing.

use std::rc::Rc;

use strandlog_engine::host::{Disk, Runtime};
use strandlog_engine::{Batch, Shard};
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::Body;
use strandlog_model::{KeyHash, Result, Version};

use crate::disaster::Nobody;
use crate::say;
use crate::server::Server;
use crate::world::{TENANT, World};

/// The links after which a zombie must have given way, if no fault hides the notice from it.
const PATIENCE: usize = 20_000;

/// Gives some shards to other nodes. Each has an empty directory, or what it had when it last
/// tried to open the shard: that is stale, unless nobody has got as far as a claim since.
pub fn strike(world: &World) {
    for (at, site) in world.sites.iter().enumerate().filter(|_| !world.one_in(4)) {
        let node = world.below(site.others.len());
        say!(world, "shard {at} moves to the directory of node {node}");
        if world.one_in(4) {
            site.others[node].take_away();
        }
        let is_new = site.others[node].names().is_empty();
        world.trace.count(if is_new { "moves_to_empty_directories" } else { "moves_back" });
        site.disk.swap(&site.others[node]);
        site.zombie.set(world.one_in(2).then_some(node));
        site.model.borrow_mut().lose_machine();
        world.is_restoring.set(true);
    }
}

/// Has the former owner of shard `at` run again, if it is to. Its successor opens after this.
pub async fn raise_zombie(server: &Rc<Server>, at: usize) {
    let site = &server.sites[at];
    let Some((node, tiering)) = site.zombie.take().zip(server.tiering(site)) else { return };
    let (disk, catalog) = (site.others[node].clone(), server.catalog.borrow().clone());
    disk.coding.replace(site.disk.coding());
    let host = (disk as _, server.thread.clone() as _);
    match Shard::open_tiered(site.options, host, tiering, Rc::new(Nobody), &catalog).await {
        Ok(zombie) => server.start(write_on(server.clone(), zombie)),
        Err(error) => server.excuse(at, &error),
    }
}

/// Adds links as fast as it can. Until its successor serves they have no record, which the model
/// would not know; from then on, none may reach the store.
async fn write_on(server: Rc<Server>, zombie: Rc<Shard>) {
    let at = usize::from(zombie.options().id.0);
    for _ in 0..PATIENCE {
        let is_late = server.has_opened(at);
        let expect = (!is_late).then_some(Version(u64::MAX / 2));
        match append(&zombie, expect).await {
            Ok(false) => return,
            Ok(true) if zombie.flush().await.is_ok() => {
                assert!(!is_late, "a former owner adds to the store");
                server.trace.count("zombie_links");
            }
            _ if zombie.failure().is_some() => return server.trace.count("fenced_zombies"),
            _ => server.sleep(server.plan.beat).await,
        }
    }
    assert!(server.sites[at].store.has_failed.get(), "a former owner never gives way");
}

/// Appends a record to some topic, and says whether the shard has any.
async fn append(shard: &Shard, expect: Option<Version>) -> Result<bool> {
    let topics: Vec<_> = shard.catalog().topics.after(TENANT, "").cloned().collect();
    let mut keys =
        topics.iter().flat_map(|it| (0..20).map(move |n| (it, format!("{}/a/{n}", it.name))));
    let options = shard.options();
    let Some((topic, key)) = keys.find(|(topic, key)| {
        topic.shard_of(KeyHash::of(key.as_bytes()), options.shards) == options.id
    }) else {
        return Ok(false);
    };
    let (body, mut records) = (Body { key: key.as_bytes(), ..Body::default() }, Vec::new());
    Item::encode(Terms { joined: false, expect }, &body, &mut records);
    let batch = Batch { tenant: TENANT, topic: topic.id, sender: None, records: &records };
    shard.append(&batch).await.map(|_| true)
}
