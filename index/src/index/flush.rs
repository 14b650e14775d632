//! Turns the frozen memtables into one new run for each tree.

use std::ops::Bound;
use std::rc::Rc;

use strandlog_model::{Result, Version};

use super::Turn;
use crate::entry::{Digest, put_version};
use crate::memtable::{Chain, KeyMemtable, Memtable, NO_STEPS};
use crate::run::{Run, RunWriter, Runs};
use crate::{Index, Slot, Tree};

/// How many chains are walked side by side, and how far ahead slots are prefetched.
const BATCH: usize = 32;

impl Index {
    /// Whether the active memtables have outgrown their budget.
    pub fn is_full(&self) -> bool {
        let active = &self.state.borrow().active;
        active.memory() > self.store.budget.memtable && !active.is_empty()
    }

    /// Sets the active memtables aside for [`Index::flush`]. Every [`Slot`] becomes invalid.
    ///
    /// # Panics
    ///
    /// If the last frozen ones have not been flushed.
    pub fn freeze(&self) {
        let mut state = self.state.borrow_mut();
        assert!(state.frozen.is_none(), "the frozen memtables must be flushed first");
        let next = Rc::new(Memtable::new(self.store.budget.memtable, Some(&state.active)));
        state.freezes += 1;
        state.frozen = Some(std::mem::replace(&mut state.active, next));
    }

    /// Whether there are frozen memtables.
    pub fn is_frozen(&self) -> bool {
        self.state.borrow().frozen.is_some()
    }

    /// Writes the frozen memtables, if any, and puts their tables in the manifest.
    ///
    /// The manifest changes in one step, with no await between that and returning.
    /// After an error nothing has changed, and the call can be repeated.
    pub async fn flush(&self) -> Result<()> {
        let _turn = Turn::take(&self.state.borrow().is_flushing, "flush");
        let Some(frozen) = self.state.borrow().frozen.clone() else { return Ok(()) };
        let mut written = Vec::from(self.write_keys(&frozen.keys).await?);
        for tree in Tree::all().filter(|tree| tree.is_plain()) {
            let run = match tree {
                Tree::IDS => self.write_ids(&frozen).await?,
                _ => self.write_plain(&frozen, tree).await?,
            };
            written.push((tree, run));
        }

        let mut state = self.state.borrow_mut();
        for (tree, run) in written.into_iter().filter_map(|(tree, run)| Some((tree, run?))) {
            run.set_retired(false);
            let runs = &mut state.forest[tree.number()];
            *runs = Runs([run].into_iter().chain(runs.0.iter().cloned()).collect());
        }
        let slots = frozen.keys.slots.clone();
        drop((frozen, state.frozen.take()));
        state.generations.push(slots, self.store.budget.heads);
        self.store.count(|stats| stats.flushes += 1);
        Ok(())
    }

    async fn write_keys(&self, memtable: &KeyMemtable) -> Result<[(Tree, Option<Run>); 2]> {
        let sorted = memtable.sorted(&*self.store.storage).await;
        let sieve = self.sieve_for(Tree::KEY_STATE, sorted.len());
        let mut flush = KeyFlush {
            memtable,
            rest: &sorted,
            from: Version(0),
            states: RunWriter::new(&self.store, Tree::KEY_STATE).sieved_by(sieve),
            histories: RunWriter::new(&self.store, Tree::HISTORY),
        };
        while !flush.rest.is_empty() {
            flush.add_until_due()?;
            flush.states.drain().await?;
            flush.histories.drain().await?;
        }
        let states = flush.states.finish().await?;
        Ok([(Tree::KEY_STATE, states), (Tree::HISTORY, flush.histories.finish().await?)])
    }

    async fn write_ids(&self, memtable: &Memtable) -> Result<Option<Run>> {
        if memtable.ids.borrow().len() == 0 {
            return Ok(None);
        }
        let sorted = memtable.sorted_ids(&*self.store.storage).await;
        let sieve = self.sieve_for(Tree::IDS, sorted.len());
        let (mut writer, mut rest) =
            (RunWriter::new(&self.store, Tree::IDS).sieved_by(sieve), &*sorted);
        while !rest.is_empty() {
            {
                let ids = memtable.ids.borrow();
                while !writer.is_due()
                    && let Some(&slot) = rest.split_off_first()
                {
                    rest.get(BATCH).inspect(|&&ahead| ids.prefetch(ahead));
                    let (key, value) = ids.entry(slot);
                    writer.add(key, value, Digest::of_plain(key));
                }
            }
            writer.drain().await?;
        }
        writer.finish().await
    }

    async fn write_plain(&self, memtable: &Memtable, tree: Tree) -> Result<Option<Run>> {
        let mut writer = RunWriter::new(&self.store, tree);
        let mut from = Bound::Unbounded;
        loop {
            {
                let plain = memtable.plain.borrow();
                let paused_at = plain.range(tree, from.as_ref().map(Vec::as_slice)).find(|entry| {
                    writer.add(entry.0, entry.1, Digest::of_plain(entry.0));
                    writer.is_due()
                });
                let Some((key, _)) = paused_at else { break };
                from = Bound::Excluded(key.to_vec());
            }
            writer.drain().await?;
        }
        writer.finish().await
    }
}

/// Writes key states and histories in one pass over the sorted slots.
struct KeyFlush<'a> {
    memtable: &'a KeyMemtable,
    rest: &'a [Slot],
    /// The first version of the first of `rest` that is still to be written.
    from: Version,
    states: RunWriter,
    histories: RunWriter,
}

impl KeyFlush<'_> {
    fn add_until_due(&mut self) -> Result<()> {
        let (slots, versions) = (self.memtable.slots.borrow(), self.memtable.versions.borrow());
        let (mut owners, mut chains) = (Vec::new(), Vec::<Chain>::new());
        let (mut key, mut value, mut steps) = (Vec::new(), Vec::new(), [NO_STEPS; BATCH]);
        while !(self.rest.is_empty() || self.states.is_due() || self.histories.is_due()) {
            for _ in 0..BATCH {
                let Some(&slot) = self.rest.first() else { break };
                self.rest.get(BATCH).inspect(|&&ahead| slots.prefetch(ahead));
                let state = slots.get(slot);
                let Some((chain, is_last)) = versions.chain(slot, &state, self.from) else {
                    self.states.spend(50);
                    self.rest = &self.rest[1..];
                    continue;
                };
                let digest = Digest::of_stored(Tree::KEY_STATE, slots.key(slot))?;
                owners.push((slot, digest));
                chains.push(chain);
                self.from = chain.last.next();
                if is_last {
                    value.clear();
                    state.head().inspect(|head| head.encode(&mut value));
                    self.states.add(slots.key(slot), Some(&value), digest);
                    (self.rest, self.from) = (&self.rest[1..], Version(0));
                }
            }
            versions.gather(&chains, &mut steps);
            for (((slot, digest), chain), steps) in
                owners.drain(..).zip(chains.drain(..)).zip(&steps)
            {
                slots.key(slot).clone_into(&mut key);
                put_version(&mut key, chain.last);
                value.clear();
                chain.encode(steps, &mut value);
                self.histories.add(&key, Some(&value), digest);
                self.histories.spend(10 * value.len());
            }
        }
        Ok(())
    }
}
