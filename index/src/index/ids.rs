//! The append ids of a whole batch. They go through each filter together, so that their
//! waits for memory overlap, and each is put together and hashed once.

use smallvec::SmallVec;

use super::State;
use super::plain::PLAIN_KEY_BYTES;
use crate::entry::Digest;
use crate::{Index, Tree};

/// The ids that are looked for together.
const TOGETHER: usize = 32;
/// How many records ahead the active memtable is asked for a bucket.
const AHEAD: usize = 8;

/// For each record of a batch, its key in [`Tree::IDS`] if it has one.
#[derive(Debug, Default)]
pub struct BatchIds {
    /// End to end.
    keys: Vec<u8>,
    ids: Vec<Id>,
    /// The freezes that came before any was found to be new.
    freezes: u64,
}

#[derive(Clone, Copy, Debug)]
struct Id {
    digest: Digest,
    start: u32,
    /// 0 for a record without one.
    len: u16,
    /// Whether nothing but the active memtable could have it.
    is_new: bool,
}

impl Id {
    #[inline]
    fn key<'a>(&self, keys: &'a [u8]) -> &'a [u8] {
        &keys[self.start as usize..][..self.len.into()]
    }
}

impl BatchIds {
    /// Whether no record has been added.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Adds a record, whose key is what `write` appends. If that is nothing, it has no id.
    ///
    /// # Panics
    ///
    /// Beyond [`PLAIN_KEY_BYTES`].
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.keys.len();
        write(&mut self.keys);
        let key = &self.keys[start..];
        assert!(key.len() <= PLAIN_KEY_BYTES);
        let (digest, len) = (Digest::of_plain(key), key.len() as u16);
        self.ids.push(Id { digest, start: start as u32, len, is_new: len == 0 });
    }

    /// The key of the record with `number`, if [`Index::sift_ids`] has left it in doubt.
    #[inline]
    pub fn doubtful(&self, number: usize) -> Option<&[u8]> {
        self.ids.get(number).filter(|id| !id.is_new).map(|id| id.key(&self.keys))
    }
}

impl Index {
    /// Finds those of `batch` that nothing but the active memtable can have, without I/O.
    /// That stays true until the next freeze, after which this is to be called again.
    pub fn sift_ids(&self, BatchIds { keys, ids, freezes }: &mut BatchIds) {
        let state = &*self.state.borrow();
        if std::mem::replace(freezes, state.freezes) != state.freezes {
            ids.iter_mut().for_each(|id| id.is_new = id.len == 0);
        }
        let mut doubtful = ids.iter_mut().filter(|id| !id.is_new);
        while let several = SmallVec::<[_; TOGETHER]>::from_iter(doubtful.by_ref().take(TOGETHER))
            && !several.is_empty()
        {
            self.store.count(|stats| stats.lookups += several.len() as u64);
            self.sift(state, keys, several);
        }
    }

    fn sift(&self, state: &State, keys: &[u8], mut ids: SmallVec<[&mut Id; TOGETHER]>) {
        let frozen = state.frozen.as_ref().map(|frozen| frozen.ids.borrow());
        if let Some(frozen) = &frozen {
            ids.iter().for_each(|id| frozen.prefetch_bucket(id.digest));
        }
        let (runs, cache) = (&state.forest[Tree::IDS.number()], self.store.cache.borrow());
        let new = runs.rule_out(&cache, ids.iter().map(|id| id.digest), |at| ids[at].key(keys));
        for (bit, id) in ids.iter_mut().enumerate() {
            let (key, digest) = (id.key(keys), id.digest);
            id.is_new = frozen.as_ref().is_none_or(|frozen| frozen.get(key, digest).is_none())
                && (new >> bit & 1 == 1
                    || runs.try_get(&cache, key, digest, |_| Ok(())) == Some(None));
        }
    }

    /// The value that the active memtable has for the id of the record with `number`.
    /// It is meant for one who goes through `batch` in order.
    #[inline]
    pub fn active_id(&self, batch: &BatchIds, number: usize) -> Option<Vec<u8>> {
        let state = self.state.borrow();
        let (active, id) = (state.active.ids.borrow(), &batch.ids[number]);
        batch.ids.get(number + AHEAD).inspect(|ahead| active.prefetch_bucket(ahead.digest));
        active.get(id.key(&batch.keys), id.digest)?.map(<[u8]>::to_vec)
    }

    /// Does [`Index::put`] for the id of the record with `number`.
    #[inline]
    pub fn put_id(&self, batch: &BatchIds, number: usize, value: &[u8]) {
        let (state, id) = (self.state.borrow(), &batch.ids[number]);
        state.active.ids.borrow_mut().insert(id.key(&batch.keys), id.digest, Some(value));
    }
}
