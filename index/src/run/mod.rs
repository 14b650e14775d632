//! A run: tables of one tree whose ranges do not overlap, in order of their keys.

mod cursor;
mod sieve;
mod walk;
mod writer;

use std::rc::Rc;

use smallvec::SmallVec;
use strandlog_model::Result;

pub(crate) use cursor::RunCursor;
pub(crate) use sieve::Sieve;
pub(crate) use writer::RunWriter;

use crate::cache::Cache;
use crate::entry::Digest;
use crate::table::{Decode, Found, Table};

/// Tables smaller than this on average are merged even if they do not overlap, to keep them few.
const JOINED_TABLE_BYTES: u64 = 256 << 10;

/// It has at least one table.
#[derive(Clone)]
pub(crate) struct Run {
    pub tables: Rc<[Rc<Table>]>,
    pub size: Size,
    /// It knows every key of this run, and of others.
    pub sieve: Option<Rc<Sieve>>,
}

/// How much a run holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub bytes: u64,
    pub entries: u64,
    pub tombstones: u64,
}

impl Run {
    /// `None` if there are no tables.
    pub fn new(tables: Vec<Rc<Table>>) -> Option<Self> {
        let mut size = Size::default();
        for table in &tables {
            size.bytes += table.layout.bytes();
            size.entries += table.layout.entries;
            size.tombstones += table.layout.tombstones;
        }
        (!tables.is_empty()).then(|| Self { tables: tables.into(), size, sieve: None })
    }

    /// One run of all the tables of `runs`, if a merge would only copy them. Keys
    /// that rise, as offsets, due times and many ids do, are then written once.
    pub fn join(runs: &[Self]) -> Option<Self> {
        let mut tables: Vec<_> = runs.iter().flat_map(|run| run.tables.iter().cloned()).collect();
        tables.sort_unstable_by(|a, b| a.layout.first_key.cmp(&b.layout.first_key));
        let is_apart = tables.is_sorted_by(|a, b| a.layout.last_key < b.layout.first_key);
        let least = tables.len() as u64 * JOINED_TABLE_BYTES;
        Self::new(tables)
            .filter(|run| is_apart && run.size.tombstones == 0 && run.size.bytes >= least)
    }

    /// The sieve that all of `runs` have, if they have the same.
    pub fn shared_sieve(runs: &[Self]) -> Option<Rc<Sieve>> {
        let first = runs.first()?.sieve.as_ref()?;
        let has_it = |run: &Self| run.sieve.as_ref().is_some_and(|own| Rc::ptr_eq(own, first));
        runs.iter().all(has_it).then(|| first.clone())
    }

    pub fn set_retired(&self, retired: bool) {
        self.tables.iter().for_each(|table| table.set_retired(retired));
    }

    /// The place of the first table that has a key from `key` on.
    #[inline]
    fn place_of(&self, key: &[u8]) -> usize {
        self.tables.partition_point(|table| *table.layout.last_key < *key)
    }

    /// The first table that may have a key from `from` on that starts with `prefix`.
    pub fn first_with(&self, prefix: &[u8], from: &[u8]) -> Option<&Rc<Table>> {
        self.tables.get(self.place_of(from)).filter(|table| {
            *table.layout.first_key <= *from || table.layout.first_key.starts_with(prefix)
        })
    }

    #[inline]
    pub fn covering(&self, key: &[u8]) -> Option<&Rc<Table>> {
        self.tables.get(self.place_of(key)).filter(|table| *table.layout.first_key <= *key)
    }
}

/// The runs of a tree, newest first. A clone is a snapshot that keeps its tables alive.
#[derive(Clone, Default)]
pub(crate) struct Runs(pub Rc<[Run]>);

impl Runs {
    pub fn tables(&self) -> impl Iterator<Item = &Rc<Table>> {
        self.0.iter().flat_map(|run| run.tables.iter())
    }

    #[inline]
    fn sieves(&self) -> impl Iterator<Item = &Rc<Sieve>> {
        let (sieves, mut last) = (self.0.iter().filter_map(|run| run.sieve.as_ref()), None);
        sieves.filter(move |&sieve| last.replace(Rc::as_ptr(sieve)) != Some(Rc::as_ptr(sieve)))
    }

    /// Whether any run that has a sieve may hold the key.
    #[inline]
    fn sieves_pass(&self, digest: Digest) -> bool {
        self.sieves().any(|sieve| sieve.passes(digest))
    }

    /// A bit for each of up to 64 keys that the filters at hand prove to be in no run. They are
    /// asked together, so that their waits for memory overlap.
    #[inline]
    pub fn rule_out<K: AsRef<[u8]>>(
        &self,
        cache: &Cache,
        digests: impl Iterator<Item = Digest> + Clone,
        key: impl Fn(usize) -> K,
    ) -> u64 {
        let sieves = SmallVec::<[_; 4]>::from_iter(self.sieves());
        let unsieved = SmallVec::<[_; 4]>::from_iter(self.0.iter().filter(|it| it.sieve.is_none()));
        for sieve in &sieves {
            digests.clone().for_each(|digest| sieve.prefetch(digest));
        }
        let (mut absent, mut probes) = (0, SmallVec::<[_; 64]>::new());
        for (bit, digest) in digests.enumerate() {
            if sieves.iter().any(|sieve| sieve.passes(digest)) {
                continue;
            }
            absent |= 1 << bit;
            let key = key(bit);
            for table in unsieved.iter().filter_map(|run| run.covering(key.as_ref())) {
                probes.push((bit, table.probe(cache, digest)));
            }
        }
        let passed = probes.iter().filter(|(_, probe)| probe.is_none_or(|probe| probe.passes()));
        passed.fold(absent, |absent, (bit, _)| absent & !(1 << bit))
    }

    /// The tables whose filters are to be asked about `key`, newest first.
    #[inline]
    fn suspects(&self, key: &[u8], digest: Digest) -> impl Iterator<Item = &Rc<Table>> {
        let passes = self.sieves_pass(digest);
        let runs = self.0.iter().filter(move |run| passes || run.sieve.is_none());
        runs.filter_map(move |run| run.covering(key))
    }

    /// Whether `key` is within the range of any table.
    pub fn cover(&self, key: &[u8]) -> bool {
        self.0.iter().any(|run| run.covering(key).is_some())
    }

    /// The newest value of `key`. The outer `None` means that only a read can tell.
    pub fn try_get<T>(
        &self,
        cache: &Cache,
        key: &[u8],
        digest: Digest,
        decode: Decode<T>,
    ) -> Option<Option<T>> {
        // All probes start before any is judged, so that their cache misses overlap.
        let mut probes = SmallVec::<[_; 16]>::new();
        for table in self.suspects(key, digest) {
            probes.push((table, table.probe(cache, digest)));
        }
        for &(table, probe) in &probes {
            if probe?.passes() {
                match table.try_get(cache, key, decode)? {
                    Found::Nothing => {}
                    Found::Tombstone => break,
                    Found::Value(value) => return Some(Some(value)),
                }
            }
        }
        Some(None)
    }

    /// The newest value of `key`.
    pub async fn get<T>(&self, key: &[u8], digest: Digest, decode: Decode<T>) -> Result<Option<T>> {
        for table in self.suspects(key, digest) {
            if table.may_hold(digest).await? {
                match table.get(key, decode).await? {
                    Found::Nothing => {}
                    Found::Tombstone => break,
                    Found::Value(value) => return Ok(Some(value)),
                }
            }
        }
        Ok(None)
    }
}
