//! The versions that a memtable has added to its keys.
//!
//! Each record appends one link, which points to its key's link before, so an
//! append writes nowhere but in its slot and at the end of a page. A chain is
//! cut into short runs, and the closed ones are kept sorted, so that a version
//! is found without walking all that came after it.

use std::collections::BTreeMap;

use strandlog_model::bytes::Put;
use strandlog_model::{Offset, Version};

use super::slots::{KeyState, Slot};
use crate::Head;
use crate::entry::VersionRun;
use strandlog_model::prefetch::prefetch;

const CHAIN_VERSIONS: usize = 64;
/// What a closed run takes in a tree whose nodes are half full.
const CLOSED_BYTES: usize = 2 * size_of::<((Slot, Version), Chain)>();

#[derive(Clone, Copy)]
struct Link {
    before: u32,
    /// The distance from the offset of the version before.
    step: u32,
}

/// A run of consecutive versions, known by its end. Its first version needs no link.
#[derive(Clone, Copy)]
pub(crate) struct Chain {
    pub last: Version,
    last_offset: Offset,
    link: u32,
    len: u8,
}

/// The steps of a chain, oldest first.
pub(crate) type Steps = [u32; CHAIN_VERSIONS - 1];
pub(crate) const NO_STEPS: Steps = [0; _];

impl Chain {
    fn open(state: &KeyState) -> Self {
        let KeyState { last, link, run_len, .. } = *state;
        Self { last: last.version, last_offset: last.offset, link, len: run_len }
    }

    pub fn first(&self) -> Version {
        Version(self.last.0 - u64::from(self.len - 1))
    }

    /// Appends the value of this run's history entry.
    pub fn encode(&self, steps: &Steps, out: &mut Vec<u8>) {
        let steps = steps[..usize::from(self.len) - 1].iter().map(|&step| u64::from(step));
        let first = Offset(self.last_offset.0 - steps.clone().sum::<u64>());
        VersionRun { len: self.len.into(), first, last: self.last_offset, steps: [] }.encode(out);
        steps.for_each(|step| out.put_varint(step));
    }
}

pub(crate) struct Versions {
    pages: Vec<Vec<Link>>,
    page_shift: u32,
    links: u32,
    closed: BTreeMap<(Slot, Version), Chain>,
}

impl Versions {
    pub fn new(page_bytes: usize) -> Self {
        let page_shift = (page_bytes / size_of::<Link>()).ilog2();
        Self { pages: Vec::new(), page_shift, links: 0, closed: BTreeMap::new() }
    }

    pub fn memory(&self) -> usize {
        (self.pages.len() << self.page_shift) * size_of::<Link>() + self.closed.len() * CLOSED_BYTES
    }

    /// Makes `next` the last version in `state`, which is that of `slot`.
    #[inline]
    pub(super) fn add(&mut self, slot: Slot, state: &mut KeyState, next: Head) {
        let step = next.offset.0.checked_sub(state.last.offset.0).and_then(|s| s.try_into().ok());
        let goes_on = (1..CHAIN_VERSIONS).contains(&state.run_len.into())
            && next.version == state.last.version.next();
        if let Some(step) = step.filter(|_| goes_on) {
            state.link = self.push(Link { before: state.link, step });
            state.run_len += 1;
        } else {
            if state.is_changed() {
                self.closed.insert((slot, state.last.version), Chain::open(state));
                state.has_closed_runs = true;
            }
            state.run_len = 1;
        }
        state.last = next;
    }

    /// Drops all versions of `slot`, whose state is `state`.
    pub(super) fn forget(&mut self, slot: Slot, state: &mut KeyState) {
        let own = (slot, Version(0))..=(slot, Version(u64::MAX));
        self.closed.extract_if(own, |_, _| true).for_each(drop);
        (state.last.version, state.run_len, state.has_closed_runs) = (Version(0), 0, false);
    }

    /// The first run of `slot` that ends at `from` or later, and whether it is the last.
    #[inline]
    pub fn chain(&self, slot: Slot, state: &KeyState, from: Version) -> Option<(Chain, bool)> {
        if state.has_closed_runs
            && let Some((&(owner, _), &chain)) = self.closed.range((slot, from)..).next()
            && owner == slot
        {
            return Some((chain, false));
        }
        (state.is_changed() && state.last.version >= from).then(|| (Chain::open(state), true))
    }

    /// Walks several chains side by side, so that their cache misses overlap.
    pub fn gather<const N: usize>(&self, chains: &[Chain], steps: &mut [Steps; N]) {
        // For each chain with steps to go: its place, how many, and its next link.
        let (mut walks, mut walking) = ([(0, 0, 0); N], 0);
        for (place, chain) in chains.iter().enumerate().filter(|(_, chain)| chain.len > 1) {
            prefetch(self.link(chain.link));
            walks[walking] = (place, usize::from(chain.len) - 1, chain.link);
            walking += 1;
        }
        while walking > 0 {
            for walk in 0..std::mem::take(&mut walking) {
                let (place, left, link) = walks[walk];
                let Link { before, step } = *self.link(link);
                // A chain's first link points to some other that exists, so this needs no branch.
                prefetch(self.link(before));
                steps[place][left - 1] = step;
                walks[walking] = (place, left - 1, before);
                walking += usize::from(left > 1);
            }
        }
    }

    /// Appends the value of one run's history entry.
    pub fn encode(&self, chain: Chain, out: &mut Vec<u8>) {
        let mut steps = [NO_STEPS];
        self.gather(&[chain], &mut steps);
        chain.encode(&steps[0], out);
    }

    #[inline]
    fn link(&self, number: u32) -> &Link {
        let page = &self.pages[(number >> self.page_shift) as usize];
        &page[number as usize & ((1 << self.page_shift) - 1)]
    }

    #[inline]
    fn push(&mut self, link: Link) -> u32 {
        let (number, page) = (self.links, (self.links >> self.page_shift) as usize);
        if page == self.pages.len() {
            self.pages.push(Vec::with_capacity(1 << self.page_shift));
        }
        self.pages[page].push(link);
        self.links = number.checked_add(1).expect("a memtable is frozen long before 32 GiB");
        number
    }
}
