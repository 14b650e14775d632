//! A bound on a tenant's stored bytes: their last count, and all that was let in since.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

const UNKNOWN: i64 = i64::MAX;

pub(super) struct Room {
    /// That count, less `taken` as it was then.
    base: AtomicI64,
    taken: AtomicI64,
    /// What other nodes have said that they took.
    heard: AtomicI64,
    /// Those two as they were when the count began.
    marked: [AtomicI64; 2],
}

/// A moment in the life of a [`Room`].
pub(super) struct Mark([i64; 2]);

impl Default for Room {
    fn default() -> Self {
        let (taken, heard, marked) = Default::default();
        Self { base: AtomicI64::new(UNKNOWN), taken, heard, marked }
    }
}

impl Room {
    /// Lets `bytes` in if the bound stays within `most`, even if each of so many `rivals`, the
    /// other nodes, has let in as much as this one and has yet to say so.
    pub fn take(&self, bytes: u64, most: u64, rivals: u64) -> bool {
        let [taken_then, heard_then] = self.marked.each_ref().map(|it| it.load(Relaxed));
        let heard = self.heard.load(Relaxed).saturating_sub(heard_then);
        self.take_unless_over(bytes, most, |taken| {
            (taken - taken_then).saturating_mul(rivals as i64).saturating_add(heard)
        })
    }

    /// The same just after a count, which may well include what was heard during it.
    pub fn take_as_counted(&self, bytes: u64, most: u64) -> bool {
        self.take_unless_over(bytes, most, |_| 0)
    }

    fn take_unless_over(&self, bytes: u64, most: u64, elsewhere: impl Fn(i64) -> i64) -> bool {
        let base = self.base.load(Relaxed);
        let more = |taken: i64| {
            let taken = taken + bytes as i64;
            let bound = || (base + taken).saturating_add(elsewhere(taken)) as u64;
            (base != UNKNOWN && bound() <= most).then_some(taken)
        };
        self.taken.fetch_update(Relaxed, Relaxed, more).is_ok()
    }

    /// Takes `bytes` that were stored without asking.
    pub fn add(&self, bytes: u64) {
        self.taken.fetch_add(bytes as i64, Relaxed);
    }

    /// Takes `bytes` that another node has let in.
    pub fn hear(&self, bytes: u64) {
        self.heard.fetch_add(bytes as i64, Relaxed);
    }

    pub fn is_known(&self) -> bool {
        self.base.load(Relaxed) != UNKNOWN
    }

    pub fn forget(&self) {
        self.base.store(UNKNOWN, Relaxed);
    }

    /// All that it has ever let in.
    pub fn taken(&self) -> i64 {
        self.taken.load(Relaxed)
    }

    pub fn mark(&self) -> Mark {
        Mark([self.taken(), self.heard.load(Relaxed)])
    }

    /// Takes in a count, which began at `mark`.
    pub fn set(&self, stored: u64, Mark(mark): Mark) {
        self.base.store(stored.min(1 << 62) as i64 - mark[0], Relaxed);
        self.marked.iter().zip(mark).for_each(|(marked, then)| marked.store(then, Relaxed));
    }

    pub fn stored(&self) -> i64 {
        self.base.load(Relaxed).saturating_add(self.taken())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_known_only_after_a_count_and_keeps_what_came_during_it() {
        let room = Room::default();
        assert!(!room.take(1, u64::MAX, 0));
        room.set(10, room.mark());
        let before = room.mark();
        assert!(room.take(60, 100, 0) && !room.take(31, 100, 0));
        room.set(5, before);
        assert!(room.take(35, 100, 0) && !room.take(1, 100, 0));
    }

    #[test]
    fn between_counts_a_node_takes_only_its_part_of_what_others_have_left() {
        let room = Room::default();
        room.set(10, room.mark());
        assert!(!room.take(31, 100, 2) && room.take(20, 100, 2));
        room.hear(27);
        assert!(!room.take(2, 100, 2) && room.take(1, 100, 2));

        let before = room.mark();
        room.hear(40);
        room.set(98, before);
        assert!(!room.take(2, 100, 2), "it cannot tell whether the count has those 40");
        assert!(room.take_as_counted(2, 100) && !room.take_as_counted(1, 100));
    }
}
