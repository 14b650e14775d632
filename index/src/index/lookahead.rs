//! Brings what [`Index::slot`] will touch into the processor's cache.
//!
//! Each place is known only once the one before has arrived: the active bucket,
//! then the active slot or the older buckets, then an older slot. So a key goes
//! through those stages a few calls apart.

use std::mem::replace;

use strandlog_model::{KeyHash, TopicId};

use super::State;
use crate::Index;
use crate::entry::Digest;

/// The calls between one stage of a key and the next.
const LAG: usize = 6;

#[derive(Default)]
pub(super) struct Lookahead {
    awaiting_active: [Option<Digest>; LAG],
    awaiting_older: [Option<Digest>; LAG],
    turn: usize,
    /// How many more lookups may find keys still on their way.
    draining: usize,
}

impl State {
    #[inline]
    fn advance_lookahead(&mut self, new: Option<Digest>) {
        let Lookahead { awaiting_active, awaiting_older, turn, .. } = &mut self.lookahead;
        *turn = (*turn + 1) % LAG;
        let absent = {
            let active = self.active.keys.slots.borrow();
            new.inspect(|&digest| active.prefetch_bucket(digest));
            replace(&mut awaiting_active[*turn], new).filter(|&key| !active.prefetch_slot(key))
        };
        if let Some(digest) = replace(&mut awaiting_older[*turn], absent) {
            self.older_slots().any(|slots| slots.borrow().prefetch_slot(digest));
        }
        if let Some(digest) = absent {
            self.older_slots().for_each(|slots| slots.borrow().prefetch_bucket(digest));
        }
    }

    /// Moves the last keys of a batch along, once lookups come with no prefetch between them.
    #[inline]
    pub(super) fn drain_lookahead(&mut self) {
        if self.lookahead.draining > 0 {
            self.lookahead.draining -= 1;
            if self.lookahead.draining < 2 * LAG {
                self.advance_lookahead(None);
            }
        }
    }
}

impl Index {
    /// Warms the processor's cache for [`Index::slot`]. Call it 16 to 64 keys ahead,
    /// either for a whole batch first or once before each lookup.
    #[inline]
    pub fn prefetch(&self, topic: TopicId, hash: KeyHash) {
        let mut state = self.state.borrow_mut();
        state.lookahead.draining = 2 * LAG + 1;
        state.advance_lookahead(Some(Digest::new(topic, hash)));
    }
}
