//! The path of an append: find the key's slot, then add a version to it.

use std::cell::RefCell;
use std::rc::Rc;

use strandlog_model::{KeyHash, Offset, Result, Timestamp, TopicId, Version};

use super::State;
use crate::entry::{Digest, state_key};
use crate::memtable::Slots;
use crate::{Head, Index, Slot, Tree};

impl State {
    /// The slots that are older than the active ones, newest first.
    pub(super) fn older_slots(&self) -> impl Iterator<Item = &Rc<RefCell<Slots>>> {
        self.frozen.iter().map(|frozen| &frozen.keys.slots).chain(self.generations.iter())
    }

    #[inline]
    fn active_slot(&self, topic: TopicId, key: &[u8], digest: Digest) -> Option<Slot> {
        self.active.keys.slots.borrow().find(topic, key, digest)
    }

    fn older_head(&self, topic: TopicId, key: &[u8], digest: Digest) -> Option<Option<Head>> {
        self.older_slots().find_map(|slots| {
            let slots = slots.borrow();
            slots.find(topic, key, digest).map(|slot| slots.get(slot).head())
        })
    }

    /// The key's head, if a memtable or the head cache knows it.
    pub(super) fn head(&self, topic: TopicId, key: &[u8], digest: Digest) -> Option<Option<Head>> {
        match self.active_slot(topic, key, digest) {
            Some(slot) => Some(self.active.keys.slots.borrow().get(slot).head()),
            None => self.older_head(topic, key, digest),
        }
    }

    /// The key's slot, if a memtable or the head cache knows its head.
    #[inline]
    fn known_slot(&self, topic: TopicId, key: &[u8], digest: Digest) -> Option<Slot> {
        self.active_slot(topic, key, digest).or_else(|| {
            Some(self.new_slot(topic, key, digest, self.older_head(topic, key, digest)?))
        })
    }

    /// The key's slot, which is made with `head` unless it has one.
    #[inline]
    pub(super) fn slot_with(
        &self,
        topic: TopicId,
        key: &[u8],
        digest: Digest,
        head: Option<Head>,
    ) -> Slot {
        (self.active_slot(topic, key, digest))
            .unwrap_or_else(|| self.new_slot(topic, key, digest, head))
    }

    fn new_slot(&self, topic: TopicId, key: &[u8], digest: Digest, head: Option<Head>) -> Slot {
        self.active.keys.slots.borrow_mut().insert(topic, key, digest, head)
    }
}

impl Index {
    /// Finds or makes the key's slot, without I/O. `None` means: [`Index::load`] it first.
    ///
    /// `key` is a valid, whole key, and `hash` is its [`KeyHash`].
    #[inline]
    pub fn slot(&self, topic: TopicId, key: &[u8], hash: KeyHash) -> Option<Slot> {
        let (state, digest) = (self.state.borrow(), Digest::new(topic, hash));
        state.known_slot(topic, key, digest).or_else(|| self.admit(&state, topic, key, digest))
    }

    /// Makes the slot of a key that only the tables know, if their cached blocks tell its head.
    pub(super) fn admit(
        &self,
        state: &State,
        topic: TopicId,
        key: &[u8],
        digest: Digest,
    ) -> Option<Slot> {
        let (runs, cache) = (&state.forest[Tree::KEY_STATE.number()], self.store.cache.borrow());
        let head = runs.try_get(&cache, &state_key(topic, key), digest, Head::decode)?;
        self.count_lookup();
        Some(state.slot_with(topic, key, digest, head))
    }

    /// Reads the key's head and gives it a slot, which [`Index::slot`] then finds.
    pub async fn load(&self, topic: TopicId, key: &[u8], hash: KeyHash) -> Result<()> {
        let (digest, stored) = (Digest::new(topic, hash), state_key(topic, key));
        let mut read = None;
        loop {
            let flushes = self.store.counted().flushes;
            {
                let state = self.state.borrow();
                if state.active_slot(topic, key, digest).is_some() {
                    return Ok(());
                }
                // What was read holds only if no flush has ended since it began:
                //
                //   load:   reads head 5 ........................................ installs 5?
                //   others:    load, push 6, freeze, flush, evict from the head cache
                let fresh = read.and_then(|(head, since)| (since == flushes).then_some(head));
                if let Some(head) = state.older_head(topic, key, digest).or(fresh) {
                    state.new_slot(topic, key, digest, head);
                    return Ok(());
                }
            }
            self.count_lookup();
            let runs = self.runs(Tree::KEY_STATE);
            read = Some((runs.get(&stored, digest, Head::decode).await?, flushes));
        }
    }

    /// The head of the slot's key, or `None` if it has no record.
    #[inline]
    pub fn head_at(&self, slot: Slot) -> Option<Head> {
        self.state.borrow().active.keys.slots.borrow().get(slot).head()
    }

    /// Has the slot's key start again at version 1. All of its records must be forgotten.
    pub fn forget(&self, slot: Slot) {
        self.state.borrow().active.keys.forget(slot);
    }

    /// Adds the key's next version, and gives its former head.
    #[inline]
    pub fn push(&self, slot: Slot, offset: Offset, time: Timestamp) -> Option<Head> {
        self.state.borrow().active.keys.add(slot, |before| {
            let version = before.map_or(Version(1), |head| head.version.next());
            Some(Head { version, offset, time })
        })
    }

    /// Adds exactly this version, without asking the tables what came before.
    ///
    /// It must be later than any in the tables. Versions may be skipped, and one that
    /// is not later than the last replayed is ignored, unless that one is forgotten.
    pub fn replay(&self, topic: TopicId, key: &[u8], hash: KeyHash, head: Head) {
        let (state, digest) = (self.state.borrow(), Digest::new(topic, hash));
        if head.version == Version(0) {
            return;
        }
        let slot = state.active_slot(topic, key, digest).unwrap_or_else(|| {
            state.new_slot(topic, key, digest, state.older_head(topic, key, digest).flatten())
        });
        let before = state.active.keys.slots.borrow().get(slot).head();
        if before.is_some_and(|before| self.store.storage.is_forgotten(topic, before.offset)) {
            state.active.keys.forget(slot);
        }
        let is_later = |before: Option<Head>| before.is_none_or(|b| b.version < head.version);
        state.active.keys.add(slot, |before| is_later(before).then_some(head));
    }
}
