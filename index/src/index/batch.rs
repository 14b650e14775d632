//! The slots of a whole batch. Its keys go through each table and filter together, so
//! that their waits for memory overlap, and what was found outlasts a wait for the disk.

use smallvec::SmallVec;
use strandlog_model::{KeyHash, Result, TopicId};

use super::State;
use crate::entry::{Digest, state_key};
use crate::{Head, Index, Slot, Tree};

/// The keys that are looked for together, and the fewest that are worth a walk.
const TOGETHER: usize = 32;

/// How many keys ahead the active memtable is asked for a slot, and twice as far for a bucket.
const AHEAD: usize = 12;

/// The slots of a batch's keys, as far as they have been found.
#[derive(Debug, Default)]
pub struct BatchSlots {
    slots: Vec<Option<Slot>>,
    /// The freezes that came before them.
    freezes: u64,
}

impl BatchSlots {
    /// For each key its slot, or `None` if it must be loaded first.
    pub fn each(&self) -> impl ExactSizeIterator<Item = Option<Slot>> {
        self.slots.iter().copied()
    }
}

/// A key whose slot is still to be found.
#[derive(Clone, Copy)]
struct Sought<'a> {
    place: usize,
    key: &'a [u8],
    digest: Digest,
}

type Several<'a> = SmallVec<[Sought<'a>; 2 * TOGETHER]>;

impl State {
    /// Gives slots to those of `sought` that a frozen memtable or the head cache knows, and leaves the rest.
    ///
    /// A slot's place is known only once its bucket has arrived, so each table is gone
    /// through three times: for the buckets, for the slots, and for the answers.
    fn find_older(&self, topic: TopicId, sought: &mut Several<'_>, found: &mut [Option<Slot>]) {
        for table in self.older_slots() {
            if sought.is_empty() {
                return;
            }
            let table = table.borrow();
            sought.iter().for_each(|sought| table.prefetch_bucket(sought.digest));
            let mut candidates = [None; TOGETHER];
            for (candidate, sought) in candidates.iter_mut().zip(&*sought) {
                *candidate = table.prefetch_slot(sought.digest);
            }
            let mut candidates = candidates.into_iter();
            sought.retain(|&mut Sought { place, key, digest }| {
                let slot = candidates.next().flatten().and_then(|candidate| {
                    let is_it = table.holds(candidate, topic, key);
                    if is_it { Some(candidate) } else { table.find(topic, key, digest) }
                });
                found[place] =
                    slot.map(|older| self.slot_with(topic, key, digest, table.get(older).head()));
                slot.is_none()
            });
        }
    }
}

impl Index {
    /// Finds or makes the slot of each of `keys` that needs no I/O, as [`Index::slot`] does.
    ///
    /// `found` is new, or what an earlier call with the same keys left.
    pub fn slots<'a>(
        &self,
        topic: TopicId,
        keys: impl ExactSizeIterator<Item = (&'a [u8], KeyHash)> + Clone,
        found: &mut BatchSlots,
    ) {
        let state = &*self.state.borrow();
        if std::mem::replace(&mut found.freezes, state.freezes) != state.freezes {
            found.slots.clear();
        }
        let digests = keys.clone().map(|(_, hash)| Digest::new(topic, hash));
        let (mut near, mut far) = (digests.clone(), digests);
        near.nth(AHEAD);
        far.nth(2 * AHEAD);
        let (slots, mut keys) = (&mut found.slots, keys.enumerate());
        slots.resize(keys.len(), None);
        let (mut sought, mut strangers, mut is_walking) = (Several::new(), Several::new(), false);
        while keys.len() > 0 {
            let active = state.active.keys.slots.borrow();
            while sought.len() < TOGETHER
                && let Some((place, (key, hash))) = keys.next()
            {
                far.next().inspect(|&digest| active.prefetch_bucket(digest));
                near.next().and_then(|digest| active.prefetch_slot(digest));
                let digest = Digest::new(topic, hash);
                slots[place] = slots[place].or_else(|| active.find(topic, key, digest));
                if slots[place].is_none() {
                    sought.push(Sought { place, key, digest });
                }
            }
            drop(active);
            state.find_older(topic, &mut sought, slots);
            strangers.extend(sought.drain(..));
            if strangers.len() >= TOGETHER {
                is_walking = strangers.is_sorted_by_key(|stranger| stranger.key)
                    && (is_walking || self.new_among(state, topic, &strangers[..1]) == 0);
                if !is_walking {
                    self.admit_all(state, topic, &strangers, slots);
                }
                strangers.clear();
            }
        }
        if !is_walking && !strangers.is_empty() {
            self.admit_all(state, topic, &strangers, slots);
        }
    }

    /// For one who goes through `found`, and is at the key with `number`: starts to bring a later
    /// slot into the processor's cache, from which finding the others has pushed it.
    #[inline]
    pub fn prefetch_after(&self, found: &BatchSlots, number: usize) {
        if let Some(&Some(slot)) = found.slots.get(number + AHEAD) {
            self.state.borrow().active.keys.slots.borrow().prefetch(slot);
        }
    }

    fn admit_all(
        &self,
        state: &State,
        topic: TopicId,
        strangers: &[Sought<'_>],
        slots: &mut [Option<Slot>],
    ) {
        let new = self.new_among(state, topic, strangers);
        self.store.count(|stats| stats.lookups += u64::from(new.count_ones()));
        for (bit, &Sought { place, key, digest }) in strangers.iter().enumerate() {
            slots[place] = match new >> bit & 1 {
                1 => Some(state.slot_with(topic, key, digest, None)),
                _ => self.admit(state, topic, key, digest),
            };
        }
    }

    /// A bit for each of `strangers` that the filters at hand prove to be new.
    fn new_among(&self, state: &State, topic: TopicId, strangers: &[Sought<'_>]) -> u64 {
        let (runs, cache) = (&state.forest[Tree::KEY_STATE.number()], self.store.cache.borrow());
        let digests = strangers.iter().map(|stranger| stranger.digest);
        runs.rule_out(&cache, digests, |at| state_key(topic, strangers[at].key))
    }

    /// Gives slots to those of the ascending `keys` that lie close together in the tables,
    /// far more cheaply than [`Index::load`]. That is for the rest, which this returns.
    pub async fn load_neighbours<'a>(
        &self,
        topic: TopicId,
        keys: Vec<&'a [u8]>,
    ) -> Result<Vec<&'a [u8]>> {
        if keys.len() < TOGETHER {
            return Ok(keys);
        }
        let (keys, freezes) = {
            let state = self.state.borrow();
            let mut unknown = Vec::with_capacity(keys.len());
            for keys in keys.chunks(TOGETHER) {
                let sought = keys.iter().enumerate().map(|(place, &key)| Sought {
                    place,
                    key,
                    digest: Digest::new(topic, KeyHash::of(key)),
                });
                let mut sought = sought.collect();
                state.find_older(topic, &mut sought, &mut [None; TOGETHER]);
                unknown.extend(sought);
            }
            (unknown, state.freezes)
        };
        let stored: Vec<_> = keys.iter().map(|sought| state_key(topic, sought.key)).collect();
        let heads = self.runs(Tree::KEY_STATE).walk(&stored, Head::decode).await?;
        let state = self.state.borrow();
        let left = keys.iter().zip(heads).filter_map(|(sought, head)| {
            // With no freeze meanwhile, any later version of a key is in the active memtable.
            let Some(head) = head.filter(|_| state.freezes == freezes) else {
                return Some(sought.key);
            };
            self.count_lookup();
            state.slot_with(topic, sought.key, sought.digest, head);
            None
        });
        Ok(left.collect())
    }
}
