//! How records leave: by retention, a snapshot or a delete. `docs/retention.md` gives the rules.
//!
//! Each of those takes the oldest versions of a key, so what a key has left is always its
//! newest. A record goes through these stages, each of which is a set of [`Offsets`] that it leaves:
//!
//! 1. [`Remains::readable`], once [`expiry`], a [`snapshot`] or a [`deletion`] says so.
//! 2. [`Remains::kept`], once no group is owed it ([`release`]).
//! 3. [`Remains::stated`], once the log says that, so that no repair takes it for lost.
//! 4. [`Remains::needed`], once that is durable and no read is under way that may want it.
//!
//! Only then do [`thinning`] and the index's merges take it off the disk.

mod deletion;
mod expiry;
mod fold;
mod folding;
mod forgetting;
mod measure;
mod note;
mod offsets;
mod presence;
mod release;
mod scales;
mod sieve;
mod sizes;
mod snapshot;
mod store;
mod task;
mod thinning;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use strandlog_model::{Offset, Timestamp, TopicId};

pub(crate) use self::folding::{Folding, Folds};
pub(crate) use self::note::Removal;
pub(crate) use self::offsets::Offsets;
pub use self::presence::{Presence, Standing};
pub(crate) use self::sizes::Sizes;
pub(crate) use self::snapshot::{StandIn, anchor_of, owner_of, shadow_of};
use crate::signal::{Gate, Signal};

/// The keys that may be deleted or given a snapshot at once.
const TURNS: usize = 16;

/// One stage's set.
#[derive(Debug, Default)]
pub(crate) struct Stage(RefCell<Offsets>);

impl Stage {
    /// The set as it is now. Whoever reads records by it holds a [`Lease`] from before this.
    pub fn get(&self) -> Offsets {
        self.0.borrow().clone()
    }

    pub fn contains(&self, offset: Offset) -> bool {
        self.0.borrow().contains(offset)
    }

    pub fn intersect(&self, other: &Offsets) {
        self.0.borrow_mut().intersect(other);
    }
}

/// What is left of one topic on this shard.
#[derive(Default)]
pub(crate) struct Remains {
    /// What the topic's limits allow. With `drop_unacked`, groups give up the rest.
    pub retained: Stage,
    pub readable: Stage,
    pub kept: Stage,
    pub stated: Stage,
    pub needed: Stage,
    /// Without the records of keys that are forgotten, and with all that is needed.
    pub remembered: Stage,
    /// The same as of the last time that it was durable.
    pub remembered_durably: Stage,
    /// What was needed when its segment was last looked at.
    pub swept: Stage,
    facts: RefCell<Facts>,
    saved: RefCell<store::Saved>,
    expiry: RefCell<expiry::Expiry>,
    scales: RefCell<scales::Scales>,
    measure: RefCell<measure::Measure>,
    release: RefCell<release::Release>,
    fading: Cell<forgetting::Fading>,
    /// What was needed when the snapshots' anchors were last looked at, and the uptime of the next look.
    anchors: RefCell<(Offsets, Duration)>,
}

/// What a checkpoint saves of a topic beside its sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Facts {
    /// The records below this have put their keys' older ones out, under a limit of `counted_for`.
    counted_to: Offset,
    counted_for: u64,
    /// Damage has kept some from doing that.
    has_missed: bool,
    /// The keys with no record from here on are forgotten, once their records are not needed.
    faded_to: Offset,
    /// The log has the whole of `stated` in this segment or later, so earlier notes may go.
    stated_in: u32,
    /// What `needed` and `remembered` had lost when the index was last swept of them.
    history_swept: u64,
    keys_swept: u64,
    /// The time of the oldest deletion whose records may still be on the disk.
    deleted: Option<Timestamp>,
}

impl Remains {
    /// Hides all that `rest` lacks from readers.
    fn expire(&self, rest: &Offsets) {
        self.retained.intersect(rest);
        self.readable.intersect(rest);
    }

    /// Takes all that `rest` lacks from readers and groups. No group may have it among its marks.
    pub fn remove(&self, rest: &Offsets) {
        self.readable.intersect(rest);
        self.kept.intersect(rest);
    }
}

/// Keeps on the disk every record that was kept when it was taken.
#[must_use]
pub(crate) struct Lease<'a>(&'a Register, u64);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let leases = &mut *self.0.leases.borrow_mut();
        if leases.get_mut(&self.1).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            leases.remove(&self.1);
        }
    }
}

/// The remains of each topic that has lost records, or has limits.
pub(crate) struct Register {
    topics: RefCell<BTreeMap<TopicId, Rc<Remains>>>,
    /// How many leases of each generation are held, and the generation of the next.
    leases: RefCell<BTreeMap<u64, usize>>,
    generation: Cell<u64>,
    /// Held from reading a key's head until its deletion or snapshot is logged.
    turns: [Gate; TURNS],
    /// Tells the task that there may be work.
    stirred: Cell<bool>,
    changed: Signal,
    thinning: thinning::Thinning,
    /// Held while records are read to be measured. The signal fires when a topic is done.
    measuring: Gate,
    measured: Signal,
}

impl Default for Register {
    fn default() -> Self {
        let (topics, leases, generation, stirred, changed, thinning) = Default::default();
        let turns = [1; TURNS].map(Gate::new);
        let (measuring, measured) = (Gate::new(1), Signal::default());
        Self { topics, leases, generation, turns, stirred, changed, thinning, measuring, measured }
    }
}

impl Register {
    #[inline]
    pub fn find(&self, topic: TopicId) -> Option<Rc<Remains>> {
        self.topics.borrow().get(&topic).cloned()
    }

    /// The topic's remains, for one who is about to change them.
    pub fn of(&self, topic: TopicId) -> Rc<Remains> {
        self.stir();
        self.topics.borrow_mut().entry(topic).or_default().clone()
    }

    fn stir(&self) {
        self.stirred.set(true);
        self.changed.notify();
    }

    pub fn forget(&self, topic: TopicId) {
        self.topics.borrow_mut().remove(&topic);
    }

    pub fn all(&self) -> Vec<(TopicId, Rc<Remains>)> {
        self.topics.borrow().iter().map(|(&topic, remains)| (topic, remains.clone())).collect()
    }

    /// One of the topic's sets, as it is now.
    #[inline]
    pub fn set(&self, topic: TopicId, stage: fn(&Remains) -> &Stage) -> Offsets {
        self.topics.borrow().get(&topic).map(|remains| stage(remains).get()).unwrap_or_default()
    }

    pub fn readable(&self, topic: TopicId) -> Offsets {
        self.set(topic, |remains| &remains.readable)
    }

    pub fn kept(&self, topic: TopicId) -> Offsets {
        self.set(topic, |remains| &remains.kept)
    }

    /// Whether one of the topic's sets has `offset`.
    #[inline]
    pub fn has(&self, topic: TopicId, stage: fn(&Remains) -> &Stage, offset: Offset) -> bool {
        self.topics.borrow().get(&topic).is_none_or(|remains| stage(remains).contains(offset))
    }

    pub fn lease(&self) -> Lease<'_> {
        *self.leases.borrow_mut().entry(self.generation.get()).or_default() += 1;
        Lease(self, self.generation.get())
    }

    /// Gives the generation of all leases so far, which later ones are not of.
    fn renew_leases(&self) -> u64 {
        self.generation.replace(self.generation.get() + 1)
    }

    fn have_leases_ended(&self, generation: u64) -> bool {
        self.leases.borrow().keys().next().is_none_or(|&oldest| oldest > generation)
    }
}
