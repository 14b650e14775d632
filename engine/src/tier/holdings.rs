//! Which files are on the local disk, which are in the store, and which to evict next. No I/O.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::time::Duration;

use strandlog_index::TableId;
use strandlog_tier::Replica;

use crate::files::Name;
use crate::host::File;

/// An open local file, until it is evicted.
pub(super) type Descriptor = RefCell<Option<Rc<dyn File>>>;

/// One local file, under whatever name. A new file of the same name is another.
#[derive(Default)]
pub(super) struct Local {
    len: Cell<u64>,
    /// It has been written to its end.
    pub is_whole: Cell<bool>,
    /// It has been read since it last came up for eviction.
    pub was_read: Cell<bool>,
    /// The uptime at which it came from the store, if it did.
    pub fetched: Cell<Option<Duration>>,
    /// Where its readers go, once it is evicted.
    pub evicted_to: Cell<Option<Replica>>,
    descriptors: RefCell<Vec<Weak<Descriptor>>>,
    is_held: Cell<bool>,
    /// Its place among those that may be evicted.
    turn: Cell<Option<u64>>,
}

impl Local {
    pub fn len(&self) -> u64 {
        self.len.get()
    }

    pub fn track(&self, descriptor: &Rc<Descriptor>) {
        let mut descriptors = self.descriptors.borrow_mut();
        descriptors.retain(|it| it.strong_count() > 0);
        descriptors.push(Rc::downgrade(descriptor));
    }
}

#[derive(Default)]
pub(super) struct Holdings {
    local: BTreeMap<String, Rc<Local>>,
    /// Files that count as removed and may still be on the disk, with their lengths.
    debris: BTreeMap<String, u64>,
    /// What the newest manifest names.
    replicas: BTreeMap<Name, Replica>,
    /// Those of them whose file has been replaced or removed since.
    stale: BTreeSet<Name>,
    /// The local segments, maps and tables that the store lacks.
    unstored: BTreeSet<Name>,
    history: BTreeSet<TableId>,
    /// Whether anything but cached chunks is ever evicted.
    evicts: bool,
    queue: BTreeMap<u64, String>,
    turns: u64,
    used: u64,
    evictable: u64,
    replica_bytes: u64,
}

fn tiered(name: &str) -> Option<Name> {
    Name::parse(name).filter(|&name| name != Name::Checkpoint)
}

impl Holdings {
    pub fn new(evicts: bool) -> Self {
        Self { evicts, ..Self::default() }
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn evictable(&self) -> u64 {
        self.evictable
    }

    pub fn replica_bytes(&self) -> u64 {
        self.replica_bytes
    }

    pub fn local(&self, name: &str) -> Option<Rc<Local>> {
        self.local.get(name).cloned()
    }

    /// Whether `local` is still the file called `name`.
    pub fn is(&self, name: Name, local: &Rc<Local>) -> bool {
        self.local.get(&name.to_string()).is_some_and(|now| Rc::ptr_eq(now, local))
    }

    /// The local files whose names start with `stem`.
    pub fn starting_with(&self, stem: &str) -> Vec<String> {
        let names = self.local.range(stem.to_owned()..).map(|(name, _)| name);
        names.take_while(|name| name.starts_with(stem)).cloned().collect()
    }

    pub fn is_debris(&self, name: &str) -> bool {
        self.debris.contains_key(name)
    }

    /// The replica of the file `name` as it is now.
    pub fn replica(&self, name: Name) -> Option<Replica> {
        self.replicas.get(&name).copied().filter(|_| !self.stale.contains(&name))
    }

    /// What the newest manifest names.
    pub fn published(&self) -> &BTreeMap<Name, Replica> {
        &self.replicas
    }

    /// The files that are only in the store.
    pub fn cold(&self) -> impl Iterator<Item = Name> {
        let current = self.replicas.keys().filter(|name| !self.stale.contains(name));
        current.copied().filter(|name| !self.local.contains_key(&name.to_string()))
    }

    /// The tables among them.
    pub fn cold_tables(&self) -> impl Iterator<Item = Name> {
        let tables = self.replicas.range(Name::Table(TableId(0))..=Name::Table(TableId(u64::MAX)));
        let current = tables.map(|(&name, _)| name).filter(|name| !self.stale.contains(name));
        current.filter(|name| !self.local.contains_key(&name.to_string()))
    }

    /// The names under which the manifest and the directory differ.
    pub fn changed(&self) -> impl Iterator<Item = Name> {
        self.stale.union(&self.unstored).copied()
    }

    /// Whether appends may need the file, so that it belongs on the local disk.
    pub fn must_be_local(&self, name: Name) -> bool {
        matches!(name, Name::Table(table) if !self.history.contains(&table))
    }

    pub fn note_history(&mut self, table: TableId) {
        self.history.insert(table);
        self.offer(Name::Table(table));
    }

    pub fn resize(&mut self, local: &Local, len: u64) {
        let before = local.len.replace(len);
        if local.is_held.get() {
            self.used = self.used - before + len;
        }
        if local.turn.get().is_some() {
            self.evictable = self.evictable - before + len;
        }
    }

    /// Notes a new file, which takes the place of any of that name.
    pub fn create(&mut self, name: &str, len: u64) -> Rc<Local> {
        let local = Rc::new(Local { len: Cell::new(len), ..Local::default() });
        self.put(name, local.clone());
        local
    }

    fn put(&mut self, name: &str, local: Rc<Local>) {
        self.take(name);
        self.swept(name);
        self.outdate(name);
        self.used += local.len();
        local.is_held.set(true);
        self.local.insert(name.to_owned(), local);
        self.unstored.extend(tiered(name));
    }

    fn take(&mut self, name: &str) -> Option<Rc<Local>> {
        let local = self.local.remove(name)?;
        self.used -= local.len();
        local.is_held.set(false);
        if let Some(turn) = local.turn.take() {
            self.queue.remove(&turn);
            self.evictable -= local.len();
        }
        tiered(name).map(|name| self.unstored.remove(&name));
        Some(local)
    }

    fn outdate(&mut self, name: &str) {
        self.stale.extend(tiered(name).filter(|name| self.replicas.contains_key(name)));
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        self.outdate(from);
        let local = self.take(from).unwrap_or_default();
        self.put(to, local);
    }

    /// Notes that the local file `name` is the same as its replica.
    pub fn confirm(&mut self, name: Name) {
        self.stale.remove(&name);
        self.unstored.remove(&name);
        self.offer(name);
    }

    /// Notes what a new manifest has for `name`, which `is_current` if the file is still that.
    /// Gives the replica that it had.
    pub fn publish(
        &mut self,
        name: Name,
        replica: Option<Replica>,
        is_current: bool,
    ) -> Option<Replica> {
        let before = match replica {
            Some(replica) => self.replicas.insert(name, replica),
            None => self.replicas.remove(&name),
        };
        self.replica_bytes += replica.map_or(0, |it| it.len);
        self.replica_bytes -= before.map_or(0, |it| it.len);
        match replica {
            Some(_) if is_current => self.confirm(name),
            Some(_) => _ = self.stale.insert(name),
            None => _ = self.stale.remove(&name),
        }
        before
    }

    /// Has a file that is gone for good count as removed.
    pub fn remove(&mut self, name: &str) {
        self.outdate(name);
        if let Some(Name::Table(table)) = tiered(name) {
            self.history.remove(&table);
        }
        self.discard(name);
    }

    /// Has the local file count as removed, and sends those who have it open to its replica.
    pub fn evict(&mut self, name: &str) {
        let replica = tiered(name).and_then(|name| self.replica(name));
        if let Some(local) = self.local(name).filter(|_| replica.is_some()) {
            local.evicted_to.set(replica);
            local.descriptors.take().iter().filter_map(Weak::upgrade).for_each(|it| _ = it.take());
        }
        self.discard(name);
    }

    fn discard(&mut self, name: &str) {
        let len = self.take(name).map_or(0, |local| local.len());
        self.used += len;
        *self.debris.entry(name.to_owned()).or_default() += len;
    }

    /// Notes that what was removed under `name` is off the disk.
    pub fn swept(&mut self, name: &str) {
        self.used -= self.debris.remove(name).unwrap_or(0);
    }

    fn offer(&mut self, name: Name) {
        if self.evicts && self.replica(name).is_some() && !self.must_be_local(name) {
            self.enqueue(&name.to_string());
        }
    }

    /// Lets the local file `name` be evicted, after those that already may be.
    pub fn enqueue(&mut self, name: &str) {
        if let Some(local) = self.local.get(name).filter(|local| local.turn.get().is_none()) {
            self.turns += 1;
            local.turn.set(Some(self.turns));
            self.queue.insert(self.turns, name.to_owned());
            self.evictable += local.len();
        }
    }

    /// What to take off the disk next: the oldest file that has not been read since its last turn.
    pub fn victim(&mut self) -> Option<String> {
        if let Some(name) = self.debris.keys().next() {
            return Some(name.clone());
        }
        loop {
            let (&turn, name) = self.queue.first_key_value()?;
            let (name, local) = (name.clone(), &self.local[name]);
            if !local.was_read.take() {
                return Some(name);
            }
            self.turns += 1;
            local.turn.set(Some(self.turns));
            self.queue.remove(&turn);
            self.queue.insert(self.turns, name);
        }
    }
}
