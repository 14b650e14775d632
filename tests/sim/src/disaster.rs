//! The loss of the whole machine, and a former owner that is not as dead as it seemed.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::host::{Neighbours, Runtime};
use strandlog_engine::{Batch, Shard, Tiering};
use strandlog_model::batch::{Item, Terms};
use strandlog_model::record::Body;
use strandlog_model::{KeyHash, Result, TenantId};

use crate::host::MemoryDisk;
use crate::say;
use crate::server::Server;
use crate::world::{TENANT, World};

/// A shard's former disk, and how that used the store.
pub struct Remains(Rc<MemoryDisk>, Tiering);

/// Takes every disk away. The next start restores from the store.
pub fn strike(world: &World) {
    say!(world, "the machine is lost");
    world.trace.count("lost_machines");
    for site in &world.sites {
        let tiering = world.tiering(site).expect("only a machine with a store is lost");
        site.remains
            .replace(Some(Remains(site.disk.take_away(), tiering)).filter(|_| world.one_in(2)));
        site.model.borrow_mut().lose_machine();
    }
    world.owner.update(|owner| owner + 1);
    world.is_restoring.set(true);
}

/// Takes no dead letter, and never says so.
pub struct Nobody;

impl Neighbours for Nobody {
    fn append(&self, _: TenantId, _: Vec<u8>) -> LocalBoxFuture<'static, Result<()>> {
        Box::pin(std::future::pending())
    }
}

/// Runs the former owner of shard `at` beside the restore, if it is to wake up.
/// Until the new one serves, it may still add to the store; after that it must not.
pub async fn haunt(server: Rc<Server>, at: usize) {
    let site = &server.sites[at];
    let Some(Remains(disk, tiering)) = site.remains.take() else { return };
    let (catalog, host) =
        (server.catalog.borrow().clone(), (disk as _, server.thread.clone() as _));
    let opened = Shard::open_tiered(site.options, host, tiering, Rc::new(Nobody), &catalog);
    let Ok(ghost) = opened.await else { return };
    server.until_open().await;
    server.sleep(server.span(8 * server.plan.beat)).await;
    for topic in catalog.topics.after(TENANT, "") {
        let is_own = |key: &String| {
            topic.shard_of(KeyHash::of(key.as_bytes()), server.plan.shards) == site.options.id
        };
        let Some(key) = (0..20).map(|n| format!("{}/a/{n}", topic.name)).find(is_own) else {
            continue;
        };
        let mut records = Vec::new();
        Item::encode(
            Terms::default(),
            &Body { key: key.as_bytes(), ..Body::default() },
            &mut records,
        );
        let batch = Batch { tenant: TENANT, topic: topic.id, sender: None, records: &records };
        if ghost.append(&batch).await.is_ok() {
            assert!(ghost.flush().await.is_err(), "a former owner adds to the store");
            server.trace.count("fenced_owners");
        }
    }
}
