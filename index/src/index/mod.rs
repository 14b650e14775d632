//! The index itself: its state, and what opens and describes it.

mod append;
mod batch;
mod compact;
mod flush;
mod ids;
mod plain;
mod read;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use strandlog_model::Result;

pub use batch::BatchSlots;
pub use ids::BatchIds;
pub use plain::{PLAIN_KEY_BYTES, PLAIN_VALUE_BYTES};

use crate::manifest::{self, Forest};
use crate::memtable::{Generations, Memtable};
use crate::run::{Runs, Sieve};
use crate::store::Store;
use crate::{Storage, TableId, Tree};

/// The bytes that an index may use.
///
/// A frozen memtable comes on top of the active one until it is flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The size of the active memtables at which [`Index::is_full`].
    pub memtable: usize,
    /// The head cache.
    pub heads: usize,
    /// The cache of data blocks, filters and fences.
    pub cache: usize,
}

/// What an index has done since it was opened, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexStats {
    /// Lookups of one key that memtables and the head cache could not answer.
    pub lookups: u64,
    /// Bytes of every block that was asked for, cached or not.
    pub bytes_asked: u64,
    /// The share of `bytes_asked` that is filter pages. A probe looks at 32 bytes of one.
    pub filter_bytes_asked: u64,
    /// Bytes asked of the storage.
    pub bytes_read: u64,
    /// Bytes given to the storage.
    pub bytes_written: u64,
    /// Flushes that succeeded.
    pub flushes: u64,
    /// Compactions that succeeded.
    pub compactions: u64,
    /// Tables in the manifest.
    pub tables: u64,
    /// Their size.
    pub table_bytes: u64,
    /// Bytes in memtables, caches and the list of tables.
    pub memory: u64,
}

/// The trees that an append asks for keys that are mostly new.
const SIEVED: [Tree; 2] = [Tree::KEY_STATE, Tree::IDS];

pub(crate) struct State {
    active: Rc<Memtable>,
    frozen: Option<Rc<Memtable>>,
    generations: Generations,
    forest: Forest,
    /// For each of [`SIEVED`], the sieve that takes the keys of its new runs.
    sieves: [Option<Rc<Sieve>>; 2],
    freezes: u64,
    /// A bit for each tree that is to be merged whole.
    sweeps: u64,
    /// The same for those that get only one try, and why the last such try has failed.
    recodes: u64,
    recode_failure: Option<strandlog_model::Error>,
    history: compact::HistoryMerges,
    is_flushing: Rc<Cell<bool>>,
    is_compacting: Rc<Cell<bool>>,
}

impl State {
    /// Newest first.
    pub fn memtables(&self) -> impl Iterator<Item = &Rc<Memtable>> {
        std::iter::once(&self.active).chain(&self.frozen)
    }
}

/// The index of one shard. A clone is another handle to the same one.
#[derive(Clone)]
pub struct Index {
    pub(crate) store: Rc<Store>,
    pub(crate) state: Rc<RefCell<State>>,
}

impl Index {
    /// Opens the index that `manifest` describes, or an empty one. It reads nothing yet.
    pub fn open(storage: Rc<dyn Storage>, budget: Budget, manifest: Option<&[u8]>) -> Result<Self> {
        let store = Rc::new(Store::new(storage, budget));
        let forest = match manifest {
            Some(bytes) => manifest::decode(bytes, &store).map_err(|e| e.at("index manifest"))?,
            None => manifest::empty(),
        };
        let state = State {
            active: Rc::new(Memtable::new(budget.memtable, None)),
            frozen: None,
            generations: Generations::default(),
            forest,
            sieves: Default::default(),
            freezes: 0,
            sweeps: 0,
            recodes: 0,
            recode_failure: None,
            history: compact::HistoryMerges::Due,
            is_flushing: Rc::default(),
            is_compacting: Rc::default(),
        };
        Ok(Self { store, state: Rc::new(RefCell::new(state)) })
    }

    /// Describes all that has been flushed, for [`Index::open`].
    pub fn manifest(&self) -> Vec<u8> {
        manifest::encode(&self.state.borrow().forest, self.store.next_table.get())
    }

    /// The tables that the manifest names, in ascending order.
    pub fn tables(&self) -> Vec<TableId> {
        let state = self.state.borrow();
        let tables = state.forest.iter().flat_map(Runs::tables);
        let mut ids: Vec<_> = tables.map(|table| table.layout.id()).collect();
        ids.sort_unstable();
        ids
    }

    /// Counters and sizes.
    pub fn stats(&self) -> IndexStats {
        let (state, mut stats) = (self.state.borrow(), self.store.counted());
        let mut memory = state.memtables().map(|memtable| memtable.memory()).sum::<usize>()
            + state.generations.memory()
            + self.store.cache.borrow().memory();
        for table in state.forest.iter().flat_map(Runs::tables) {
            let layout = &table.layout;
            stats.tables += 1;
            stats.table_bytes += layout.bytes();
            memory += size_of_val(&**table) + layout.first_key.len() + layout.last_key.len();
        }
        IndexStats { memory: memory as u64, ..stats }
    }

    pub(crate) fn runs(&self, tree: Tree) -> Runs {
        self.state.borrow().forest[tree.number()].clone()
    }

    /// A sieve with room for a new run of `keys` entries, if the tree has sieves and runs.
    fn sieve_for(&self, tree: Tree, keys: usize) -> Option<Rc<Sieve>> {
        let State { forest, sieves, .. } = &mut *self.state.borrow_mut();
        let (runs, sieve) = (&forest[tree.number()].0, &mut sieves[sieve_number(tree)?]);
        if !runs.is_empty() && sieve.as_ref().is_none_or(|sieve| !sieve.has_room(keys)) {
            // It should last until the new runs weigh enough to be merged with the oldest.
            let wanted = runs.iter().map(|run| run.size.entries as usize).sum::<usize>() + 3 * keys;
            *sieve = None;
            *sieve = Sieve::new(&mut self.store.cache.borrow_mut(), 2 * keys, wanted);
        }
        sieve.clone()
    }

    fn count_lookup(&self) {
        self.store.count(|stats| stats.lookups += 1);
    }
}

fn sieve_number(tree: Tree) -> Option<usize> {
    SIEVED.iter().position(|&sieved| sieved == tree)
}

/// The right to run a job of which there may be only one at a time.
struct Turn(Rc<Cell<bool>>);

impl Turn {
    fn take(is_taken: &Rc<Cell<bool>>, job: &str) -> Self {
        assert!(!is_taken.replace(true), "only one {job} may run at a time");
        Self(is_taken.clone())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.set(false);
    }
}
