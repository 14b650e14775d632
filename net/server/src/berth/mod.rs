//! A shard's place on a core. A single server's shards keep theirs; in a cluster each has a [`stay`].

mod directories;
mod disk;
mod stay;
mod tether;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_channel::oneshot;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_engine::host::{Disk, Runtime};
use strandlog_engine::signal::Signal;
use strandlog_engine::{Options, Shard};
use strandlog_model::{Result, ShardId};

pub(crate) use self::directories::{Sweep, keep_sweeping};
use self::disk::WatchedDisk;
pub(crate) use self::stay::begin_stay;
pub(crate) use self::tether::Tether;
use crate::Parting;
use crate::core::{Core, REPLAY_BYTES, open_disk};
use crate::courier::Courier;
use crate::seat::Seat;

#[derive(Default)]
enum State {
    /// It has no catalog yet, or has no more use for one.
    #[default]
    Idle,
    /// With the changes that its catalog lacks.
    Opening(Vec<Arc<[Change]>>),
    Open(Rc<Seat>),
}

#[derive(Default)]
pub(crate) struct Berth {
    state: RefCell<State>,
    /// The edition of the catalog that it was opened with. Mail with older changes may still come.
    edition: Cell<u64>,
    parting: RefCell<Option<Parting>>,
    /// Those who wait for it to be gone.
    closers: RefCell<Vec<oneshot::Sender<Result<()>>>>,
    changed: Signal,
}

impl Berth {
    /// Opens a shard that stays for as long as the server runs.
    pub async fn for_good(core: &Core, id: ShardId, catalog: &Catalog) -> Result<Self> {
        let seat = open(core, id, catalog, None).await?;
        Ok(Self { state: RefCell::new(State::Open(seat)), ..Self::default() })
    }

    pub fn seat(&self) -> Option<Rc<Seat>> {
        match &*self.state.borrow() {
            State::Open(seat) => Some(seat.clone()),
            State::Idle | State::Opening(_) => None,
        }
    }

    /// Follows the changes that have made `edition` of the catalog.
    pub fn apply(&self, changes: &Arc<[Change]>, edition: u64) {
        if edition <= self.edition.get() {
            return;
        }
        if let State::Opening(backlog) = &mut *self.state.borrow_mut() {
            backlog.push(changes.clone());
        }
        self.seat().inspect(|seat| seat.apply(changes));
    }

    pub fn is_parting(&self) -> bool {
        self.parting.borrow().is_some()
    }

    /// Has it leave, and tells `done` once it has. Abandoning overrules a handover.
    pub fn part(&self, parting: Parting, done: oneshot::Sender<Result<()>>) {
        if !matches!(*self.parting.borrow(), Some(Parting::Abandon(_))) {
            self.parting.replace(Some(parting));
        }
        self.closers.borrow_mut().push(done);
        self.changed.notify();
    }
}

async fn open(
    core: &Core,
    id: ShardId,
    catalog: &Catalog,
    tether: Option<Rc<Tether>>,
) -> Result<Rc<Seat>> {
    let (post, settings) = (&core.post, &core.post.settings);
    let disk = open_disk(post.directory(id)).await?;
    disk.limit_read_files(post.descriptors.read_files);
    disk.use_coding(settings.coding.clone());
    let (disk, thread): (Rc<dyn Disk>, Rc<dyn Runtime>) = match &tether {
        Some(tether) => {
            let (writes, _count) = (tether.writes.clone(), post.shards_in_memory.clone());
            (Rc::new(WatchedDisk { disk, writes, _count }), tether.clone())
        }
        None => (disk, core.runtime.clone()),
    };
    let options = Options {
        id,
        shards: post.shards(),
        budget: settings.budget,
        segment_bytes: settings.segment_bytes,
        replay_bytes: REPLAY_BYTES,
    };
    let courier = Rc::new(Courier::new(post.clone()));
    let neighbours = courier.clone();
    let shard = match settings.remote.as_ref().map(|remote| remote.tiering(id)) {
        Some(it) => Shard::open_tiered(options, (disk, thread), it, neighbours, catalog).await?,
        None => Shard::open(options, disk, thread, neighbours, catalog).await?,
    };
    let seat = Rc::new(Seat::new(shard, post.clone(), core.runtime.clone(), tether));
    courier.seat.replace(Rc::downgrade(&seat));
    Ok(seat)
}
