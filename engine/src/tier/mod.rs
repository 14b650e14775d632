//! The object tier: a store that has the shard's files, and a local disk that need not.
//!
//! It lies beneath [`Files`](crate::files::Files) as a [`disk`] whose files may be [`cold`], so
//! nothing above can tell where one lives. An [`upload`] ends in a manifest, and only what a
//! manifest names is evicted. The log beyond the manifest's checkpoint goes up as [`tail`]s.
//!
//! In a cluster a shard opens by a [`takeover`], for which its former owner's [`succession`] has prepared.

mod cold;
mod collect;
mod disk;
mod fetch;
mod holdings;
mod inspect;
mod mend;
mod open;
mod restore;
mod room;
mod send;
mod succession;
mod tail;
mod takeover;
mod tasks;
mod tenure;
mod unstored;
mod upload;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use strandlog_index::TableId;
use strandlog_model::{Error, ShardId};
use strandlog_tier::{Chain, Store};

pub use self::inspect::{repair_tiered, verify_tiered};
use self::{cold::Cold, collect::Garbage, disk::Move, holdings::Holdings, upload::Published};
use crate::Options;
use crate::checkpoint::Checkpoint;
use crate::counters::TierCounters;
use crate::files::Name;
use crate::host::{Disk, PAGE, Runtime};
use crate::log::Place;
use crate::signal::{Gate, Signal};

/// In a cluster a takeover fetches the open segment and the log after it, while clients wait.
/// Smaller ones would make the manifest's listing, which it reads too, longer by as much.
const SHARED_SEGMENT_BYTES: u32 = 16 << 20;
const SHARED_REPLAY_BYTES: u64 = 8 << 20;

/// How a shard uses an object store.
#[derive(Clone)]
pub struct Tiering {
    /// The shard's own folder of it.
    pub store: Rc<dyn Store>,
    /// Rises with each restore. A shard does not open once a higher one has claimed its folder.
    pub owner: u64,
    /// A directory without a checkpoint is filled from the store.
    pub is_restoring: bool,
    /// The shard moves between the nodes of a cluster. See [`Tiering::for_cluster`].
    pub is_shared: bool,
    /// The most that its files may take of the local disk. Without it, none is evicted.
    pub local_bytes: Option<u64>,
    /// The most of the local disk for what it could fetch again.
    pub cache_bytes: u64,
    /// How long the log may wait for its upload.
    pub upload_after: Duration,
    /// A checkpoint follows so many tails, since a restore has to fetch each one.
    pub replay_links: u64,
    /// How long an object stays once no manifest names it.
    pub grace: Duration,
}

impl Tiering {
    /// The least for [`Tiering::local_bytes`] that takes a batch of the largest size.
    pub const LEAST_LOCAL_BYTES: u64 = 32 << 20;

    /// The usual settings, with `local_bytes` as the shard's part of `--local-disk`.
    pub fn new(store: Rc<dyn Store>, owner: u64, local_bytes: Option<u64>) -> Self {
        Self {
            store,
            owner,
            is_restoring: false,
            is_shared: false,
            local_bytes,
            cache_bytes: local_bytes.unwrap_or(256 << 20),
            upload_after: Duration::from_secs(10),
            replay_links: 1024,
            grace: Duration::from_secs(60),
        }
    }

    /// The same for a shard of a cluster, whose nodes all have the same `owner`.
    ///
    /// Its directory is used if nobody has claimed the chain since that last did, and is otherwise
    /// emptied and filled from the store. It keeps short what the next owner has to replay.
    #[must_use]
    pub fn for_cluster(self) -> Self {
        Self { is_shared: true, replay_links: 128, ..self }
    }

    /// `options`, such that what cannot be evicted yet is a small part of the local budget.
    pub(crate) fn fit(&self, mut options: Options) -> Options {
        options.segment_bytes = self.file_bytes().min(options.segment_bytes.into()) as u32;
        options.replay_bytes = options.replay_bytes.min(self.file_bytes().saturating_mul(2));
        if self.is_shared {
            options.segment_bytes = options.segment_bytes.min(SHARED_SEGMENT_BYTES);
            options.replay_bytes = options.replay_bytes.min(SHARED_REPLAY_BYTES);
        }
        options
    }

    /// The size at which a segment or a table must end.
    pub(crate) fn file_bytes(&self) -> u64 {
        self.local_bytes.map_or(u64::MAX, |bytes| (bytes / 16).next_multiple_of(PAGE as u64))
    }
}

/// One shard's part of the object tier.
pub(crate) struct Tier {
    pub settings: Tiering,
    shard: ShardId,
    local: Rc<dyn Disk>,
    runtime: Rc<dyn Runtime>,
    /// `None` while a stopped shard is inspected, which starts no task and leaves the store alone.
    chain: Option<Rc<Chain>>,
    /// Held from making a link until the store has it.
    linking: Gate,
    holdings: RefCell<Holdings>,
    /// Held by whoever opens, renames or removes a local file, so that the holdings stay true.
    directory: Gate,
    /// A rename that may or may not have happened.
    doubt: RefCell<Option<Move>>,
    cold: Cold,
    /// Files that have failed a check, and the turn to fetch one.
    suspects: RefCell<BTreeSet<Name>>,
    fetching: Gate,
    /// The length of a segment's chunks, and the bytes that may be on their way to the store.
    chunk_bytes: u32,
    upload_bytes: usize,
    /// The checkpoint on the disk, and its tables.
    checkpoint: RefCell<(Checkpoint, Vec<TableId>)>,
    published: RefCell<Published>,
    /// The place of a published checkpoint that the chain has left so far behind that another was asked for.
    outgrown: Cell<Option<Place>>,
    garbage: RefCell<Garbage>,
    /// The next manifest may differ from the last; one is being made; somebody waits for it.
    is_due: Cell<bool>,
    is_uploading: Cell<bool>,
    is_hurried: Cell<bool>,
    /// Counts the puts that have ended, and the manifests that have made room.
    puts: Cell<u64>,
    reliefs: Cell<u64>,
    /// The uptime before which appends that lack room do not wait for it.
    refusing_until: Cell<Duration>,
    /// Why each kind of upload last failed, if it did, and how often any has.
    trouble: RefCell<BTreeMap<&'static str, Error>>,
    failures: Cell<u64>,
    /// Why appends to `store` topics are refused for now.
    pub outage: RefCell<Option<Error>>,
    /// Why its tasks have ended.
    ended: RefCell<Option<Error>>,
    counters: TierCounters,
    changed: Signal,
}

impl Tier {
    fn store(&self) -> &dyn Store {
        &*self.settings.store
    }

    fn chain(&self) -> &Chain {
        self.chain.as_deref().expect("only a shard that serves writes to the store")
    }

    /// Notes that the next manifest may differ from the last.
    fn stir(&self) {
        self.is_due.set(true);
        self.changed.notify();
    }

    /// Notes the checkpoint that is now on the disk.
    pub fn note_checkpoint(&self, checkpoint: Checkpoint, tables: Vec<TableId>) {
        self.checkpoint.replace((checkpoint, tables));
        self.stir();
    }

    /// The place of that checkpoint.
    fn checkpointed(&self) -> Place {
        self.checkpoint.borrow().0.moment.place
    }

    /// The place of the checkpoint in the store.
    pub fn published_place(&self) -> Place {
        self.published.borrow().checkpoint.moment.place
    }

    /// Waits until the store has the checkpoint that is on the disk now.
    pub async fn until_published(&self) {
        let place = self.checkpointed();
        self.changed.until(|| self.published_place() >= place || self.trouble().is_some()).await;
    }

    /// Lets a table be evicted. Every append may need the others.
    pub fn note_history(&self, table: TableId) {
        self.holdings.borrow_mut().note_history(table);
    }

    /// Whether the store has the file `name` as it is now.
    pub fn has(&self, name: Name) -> bool {
        self.holdings.borrow().replica(name).is_some()
    }

    /// Whether the file `name` is only in the store.
    pub fn is_cold(&self, name: Name) -> bool {
        self.has(name) && self.holdings.borrow().local(&name.to_string()).is_none()
    }

    fn trouble(&self) -> Option<Error> {
        self.ended.borrow().clone().or_else(|| self.trouble.borrow().values().next().cloned())
    }

    /// Whether the last upload has failed, or the store has long stopped answering.
    pub fn is_stalled(&self) -> bool {
        self.trouble().is_some() || self.outage.borrow().is_some()
    }

    /// Its counters and gauges.
    pub fn figures(&self) -> Vec<(&'static str, u64)> {
        let holdings = self.holdings.borrow();
        let gauges = [
            ("local_bytes", holdings.used()),
            ("local_bytes_evictable", holdings.evictable()),
            ("tiered_bytes", holdings.replica_bytes()),
            ("shards_failing_to_upload", self.trouble().is_some().into()),
        ];
        self.counters.named().chain(gauges).collect()
    }
}
