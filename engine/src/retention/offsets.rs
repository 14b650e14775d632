//! A set of a topic's offsets that starts whole and only loses members.
//!
//! Its memory follows the places where members and others lie mixed, not the number of
//! offsets. A clone shares all of it, so a set can be kept as it was at some moment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use roaring::RoaringBitmap;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, Offset, Result};

const SHIFT: u32 = 18;
const CHUNK: u64 = 1 << SHIFT;
/// No topic has an offset this high, so all chunks from here on are whole.
const CHUNKS: u64 = 1 << (63 - SHIFT);
/// An encoded part ends at about this size.
const PART_BYTES: usize = 64 << 10;

/// The members of some chunks.
#[derive(Clone, Debug)]
enum Piece {
    Empty,
    Whole,
    /// Of one chunk, which is neither of those.
    Mixed(Rc<RoaringBitmap>),
}

impl Piece {
    fn of(mut members: RoaringBitmap) -> Self {
        match members.len() {
            0 => Self::Empty,
            CHUNK => Self::Whole,
            _ => {
                members.optimize();
                Self::Mixed(Rc::new(members))
            }
        }
    }

    /// Whether it is known to be `other` without a look at its bits.
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Mixed(a), Self::Mixed(b)) => Rc::ptr_eq(a, b),
            (Self::Empty, Self::Empty) | (Self::Whole, Self::Whole) => true,
            _ => false,
        }
    }

    fn members(&self) -> RoaringBitmap {
        let mut members = RoaringBitmap::new();
        match self {
            Self::Empty => {}
            Self::Whole => _ = members.insert_range(0..CHUNK as u32),
            Self::Mixed(own) => members.clone_from(own),
        }
        members
    }

    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Empty => out.put_u8(0),
            Self::Whole => out.put_u8(1),
            Self::Mixed(members) => {
                out.put_u8(2);
                out.put_varint(members.serialized_size() as u64);
                members.serialize_into(out).expect("a vector takes every write");
            }
        }
    }

    fn decode(input: &mut Reader<'_>) -> Result<Self> {
        match input.u8()? {
            0 => Ok(Self::Empty),
            1 => Ok(Self::Whole),
            2 => RoaringBitmap::deserialize_from(input.sized()?)
                .ok()
                .filter(|it| it.internal_validate().is_ok() && it.max() < Some(CHUNK as u32))
                .map(Self::of)
                .ok_or_else(malformed),
            _ => Err(malformed()),
        }
    }
}

fn malformed() -> Error {
    Error::damaged("a set of offsets is malformed")
}

/// Each piece holds from its chunk up to the next piece's. Before the first, all are whole.
#[derive(Clone, Debug, Default)]
pub(crate) struct Offsets(Option<Rc<BTreeMap<u64, Piece>>>);

fn low_bits(offsets: &Range<u64>) -> Range<u32> {
    let start = offsets.start % CHUNK;
    start as u32..(start + offsets.end - offsets.start) as u32
}

impl Offsets {
    /// All offsets there can be.
    pub const ALL: Range<Offset> = Offset(0)..Offset(CHUNKS * CHUNK);

    /// Whether it has lost nothing.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    /// Whether it is a clone of `other`, and neither has changed since.
    pub fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }

    #[inline]
    fn piece(&self, chunk: u64) -> &Piece {
        let found = self.0.as_ref().and_then(|pieces| pieces.range(..=chunk).next_back());
        found.map_or(&Piece::Whole, |(_, piece)| piece)
    }

    /// The pieces that reach into `range`, each with the offsets of it that do.
    fn pieces(&self, range: Range<Offset>) -> impl Iterator<Item = (Range<u64>, &Piece)> {
        let (mut at, end) = (range.start.0, range.end.0);
        let mut piece = self.piece(at >> SHIFT);
        let mut later = self.0.iter().flat_map(move |it| it.range((range.start.0 >> SHIFT) + 1..));
        std::iter::from_fn(move || {
            let next = later.next();
            let stop = next.map_or(end, |(chunk, _)| (chunk << SHIFT).min(end));
            let own = std::mem::replace(&mut piece, next.map_or(&Piece::Whole, |(_, it)| it));
            (at < stop).then(|| (std::mem::replace(&mut at, stop)..stop, own))
        })
    }

    #[inline]
    pub fn contains(&self, offset: Offset) -> bool {
        match self.piece(offset.0 >> SHIFT) {
            Piece::Empty => false,
            Piece::Whole => true,
            Piece::Mixed(members) => members.contains((offset.0 % CHUNK) as u32),
        }
    }

    /// Its members in `range`, in order.
    pub fn each(&self, range: Range<Offset>) -> impl Iterator<Item = Offset> {
        self.pieces(range).flat_map(|(offsets, piece)| {
            let base = offsets.start >> SHIFT << SHIFT;
            let (whole, mixed) = match piece {
                Piece::Empty => (0..0, None),
                Piece::Whole => (offsets, None),
                Piece::Mixed(members) => (0..0, Some(members.range(low_bits(&offsets)))),
            };
            let mixed = mixed.into_iter().flatten().map(move |low| base + u64::from(low));
            whole.chain(mixed).map(Offset)
        })
    }

    /// Its first member from `offset` on.
    pub fn first_from(&self, offset: Offset) -> Offset {
        self.each(offset..Offset(u64::MAX)).next().unwrap_or(offset)
    }

    /// The first offset of `range` that it lacks, or else the end of that.
    pub fn first_lost_in(&self, range: Range<Offset>) -> Offset {
        let first = self.pieces(range.clone()).find_map(|(offsets, piece)| match piece {
            Piece::Empty => Some(offsets.start),
            Piece::Whole => None,
            Piece::Mixed(members) => {
                let low = low_bits(&offsets);
                let run =
                    members.range(low.clone()).next_range().filter(|it| *it.start() == low.start);
                let end = offsets.start + run.map_or(0, |run| u64::from(run.end() + 1 - low.start));
                (end < offsets.end).then_some(end)
            }
        });
        first.map_or(range.end, Offset)
    }

    /// Its last member in `range`.
    pub fn last_in(&self, range: Range<Offset>) -> Option<Offset> {
        let lasts = self.pieces(range).filter_map(|(offsets, piece)| match piece {
            Piece::Empty => None,
            Piece::Whole => Some(offsets.end - 1),
            Piece::Mixed(members) => (members.range(low_bits(&offsets)).next_back())
                .map(|low| (offsets.start >> SHIFT << SHIFT) + u64::from(low)),
        });
        lasts.last().map(Offset)
    }

    /// How many members `range` has.
    pub fn count(&self, range: Range<Offset>) -> u64 {
        let counts = self.pieces(range).map(|(offsets, piece)| match piece {
            Piece::Empty => 0,
            Piece::Whole => offsets.end - offsets.start,
            Piece::Mixed(members) => members.range_cardinality(low_bits(&offsets)),
        });
        counts.sum()
    }

    /// How many offsets it has lost.
    pub fn lost(&self) -> u64 {
        Self::ALL.end.0 - self.count(Self::ALL)
    }

    /// The offset after the last that it has lost.
    pub fn reach(&self) -> Offset {
        let last = self.0.as_ref().and_then(|pieces| pieces.keys().next_back());
        let Some(&end) = last else { return Offset(0) };
        let mut others = Piece::Whole.members();
        others -= self.piece(end - 1).members();
        Offset(((end - 1) << SHIFT) + others.max().map_or(0, |last| u64::from(last) + 1))
    }

    fn set(&mut self, chunks: Range<u64>, piece: Piece) {
        let offsets = Offset(chunks.start << SHIFT)..Offset(chunks.end << SHIFT);
        if self.pieces(offsets).all(|(_, own)| own.is(&piece)) {
            return;
        }
        let before = chunks.start.checked_sub(1).map_or(&Piece::Whole, |it| self.piece(it)).clone();
        let after = self.piece(chunks.end).clone();
        let pieces = Rc::make_mut(self.0.get_or_insert_default());
        pieces.extract_if(chunks.start..=chunks.end, |_, _| true).for_each(drop);
        if !after.is(&piece) || matches!(after, Piece::Mixed(_)) {
            pieces.insert(chunks.end, after);
        }
        if !before.is(&piece) || matches!(before, Piece::Mixed(_)) {
            pieces.insert(chunks.start, piece);
        }
        self.0.take_if(|pieces| pieces.is_empty());
    }

    fn change(&mut self, chunk: u64, change: impl FnOnce(&mut RoaringBitmap)) {
        let mut members = self.piece(chunk).members();
        let before = members.len();
        change(&mut members);
        if members.len() < before {
            self.set(chunk..chunk + 1, Piece::of(members));
        }
    }

    pub fn remove_range(&mut self, range: Range<Offset>) {
        let (mut at, end) = (range.start.0, range.end.min(Self::ALL.end).0);
        while at < end {
            let (chunk, whole) = (at >> SHIFT, end >> SHIFT);
            if at % CHUNK == 0 && chunk < whole {
                self.set(chunk..whole, Piece::Empty);
                at = whole << SHIFT;
            } else {
                let part = at..end.min((chunk + 1) << SHIFT);
                self.change(chunk, |members| _ = members.remove_range(low_bits(&part)));
                at = part.end;
            }
        }
    }

    /// Removes the `offsets`, which is quickest if they rise.
    pub fn remove(&mut self, offsets: &[Offset]) {
        for same in offsets.chunk_by(|a, b| a.0 >> SHIFT == b.0 >> SHIFT) {
            let others: RoaringBitmap = same.iter().map(|it| (it.0 % CHUNK) as u32).collect();
            if same[0] < Self::ALL.end {
                self.change(same[0].0 >> SHIFT, |members| *members -= others);
            }
        }
    }

    /// Removes all that `other` lacks.
    pub fn intersect(&mut self, other: &Self) {
        self.intersect_within(other, Self::ALL);
    }

    /// Removes the offsets of `range` that `other` lacks.
    pub fn intersect_within(&mut self, other: &Self, range: Range<Offset>) {
        for (offsets, piece) in other.pieces(range) {
            let chunk = offsets.start >> SHIFT;
            match piece {
                Piece::Whole => {}
                Piece::Empty => self.remove_range(Offset(offsets.start)..Offset(offsets.end)),
                Piece::Mixed(_) if self.piece(chunk).is(piece) => {}
                Piece::Mixed(theirs) => {
                    let mut others = RoaringBitmap::new();
                    others.insert_range(low_bits(&offsets));
                    others -= &**theirs;
                    let mut members = self.piece(chunk).members();
                    let before = members.len();
                    members -= others;
                    if members.len() == theirs.len() && members.is_subset(theirs) {
                        self.set(chunk..chunk + 1, piece.clone());
                    } else if members.len() < before {
                        self.set(chunk..chunk + 1, Piece::of(members));
                    }
                }
            }
        }
    }

    /// The same as [`Offsets::intersect_within`] for a range within one chunk, but the `spared` stay.
    pub fn intersect_sparing(
        &mut self,
        other: &Self,
        range: Range<Offset>,
        spared: impl Iterator<Item = Offset>,
    ) {
        let chunk = range.start.0 >> SHIFT;
        let mut stay = other.piece(chunk).members();
        let before = stay.len();
        stay.extend(spared.map(|offset| (offset.0 % CHUNK) as u32));
        if stay.len() == before {
            return self.intersect_within(other, range);
        }
        let mut both = Self::default();
        both.set(chunk..chunk + 1, Piece::of(stay));
        self.intersect_within(&both, range);
    }

    /// Removes the offsets of `range` that both of `others` lack.
    pub fn intersect_union(&mut self, [a, b]: [&Self; 2], range: Range<Offset>) {
        for (offsets, piece) in b.pieces(range) {
            let (chunk, range) =
                (offsets.start >> SHIFT, Offset(offsets.start)..Offset(offsets.end));
            match piece {
                Piece::Whole => {}
                Piece::Empty => self.intersect_within(a, range),
                Piece::Mixed(members) => {
                    let mut both = Self::default();
                    both.set(chunk..chunk + 1, Piece::of(a.piece(chunk).members() | &**members));
                    self.intersect_within(&both, range);
                }
            }
        }
    }

    /// The chunks in which it may have members that `other` lacks, as ranges of offsets.
    /// Those of which `other` has nothing come together.
    pub fn beyond(&self, other: &Self) -> Vec<Range<Offset>> {
        let mut ranges = Vec::new();
        for (offsets, theirs) in other.pieces(Self::ALL).filter(|(_, it)| !it.is(&Piece::Whole)) {
            let own = self.pieces(Offset(offsets.start)..Offset(offsets.end));
            let own = own.filter(|(_, own)| !own.is(theirs) && !own.is(&Piece::Empty));
            ranges.extend(own.map(|(offsets, _)| Offset(offsets.start)..Offset(offsets.end)));
        }
        ranges
    }

    /// The part of `range` that lies in its last chunk.
    pub fn last_chunk(range: &Range<Offset>) -> Range<Offset> {
        Offset(range.end.0.saturating_sub(1) >> SHIFT << SHIFT).max(range.start)..range.end
    }

    /// About the memory that it takes, and the length of its encoding.
    pub fn bytes(&self) -> usize {
        let sizes = self.0.iter().flat_map(|pieces| pieces.values()).map(|piece| match piece {
            Piece::Mixed(members) => 16 + members.serialized_size(),
            _ => 16,
        });
        sizes.sum()
    }

    /// Sets that together lack what it does, each encoded, for rising offsets.
    pub fn encode(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut pieces = self.pieces(Self::ALL).filter(|(_, piece)| !piece.is(&Piece::Whole));
        std::iter::from_fn(move || {
            let mut part = Vec::new();
            while part.len() < PART_BYTES
                && let Some((offsets, piece)) = pieces.next()
            {
                part.put_varint(offsets.start >> SHIFT);
                part.put_varint((offsets.end - offsets.start) >> SHIFT);
                piece.encode(&mut part);
            }
            Some(part).filter(|part| !part.is_empty())
        })
    }

    /// Reads one of those.
    pub fn decode(part: &[u8]) -> Result<Self> {
        let (mut set, mut input) = (Self::default(), Reader::new(part));
        while !input.is_empty() {
            let (first, count) = (input.varint()?, input.varint()?);
            let (piece, end) = (Piece::decode(&mut input)?, first.saturating_add(count));
            if count == 0 || end >= CHUNKS || (count > 1 && matches!(piece, Piece::Mixed(_))) {
                return Err(malformed());
            }
            set.set(first..end, piece);
        }
        Ok(set)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Offsets around the ends of chunks, with one in the middle of each that stands for the rest.
    fn places() -> Vec<Offset> {
        let near = |chunk| [0, 1, 2, CHUNK / 2, CHUNK - 2, CHUNK - 1].map(|it| chunk * CHUNK + it);
        (0..5).flat_map(near).map(Offset).collect()
    }

    fn lost_in(set: &Offsets) -> BTreeSet<Offset> {
        places().into_iter().filter(|&offset| !set.contains(offset)).collect()
    }

    #[test]
    fn it_holds_what_a_set_would() {
        let places = places();
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sets: [(Offsets, BTreeSet<Offset>); 2] = Default::default();
            for _ in 0..12 {
                let mut place = || places[random.usize(..places.len())];
                let (a, b, c) = (place(), place(), place());
                let range = a.min(b)..a.max(b);
                sets.swap(0, random.usize(..2));
                let [(set, lost), (other, other_lost)] = &mut sets;
                let before = set.clone();
                match random.u8(..6) {
                    0 => {
                        set.remove_range(range.clone());
                        lost.extend(places.iter().filter(|it| range.contains(it)));
                    }
                    1 => {
                        set.intersect_within(other, range.clone());
                        lost.extend(other_lost.range(range.clone()));
                    }
                    2 => {
                        let range = Offsets::last_chunk(&range);
                        let spared = range.contains(&c).then_some(c);
                        set.intersect_sparing(other, range.clone(), spared.into_iter());
                        lost.extend(other_lost.range(range).filter(|&&it| it != c));
                    }
                    3 => {
                        let mut third = Offsets::default();
                        third.remove_range(range.clone());
                        set.intersect_union([other, &third], Offsets::ALL);
                        lost.extend(other_lost.range(range.clone()));
                    }
                    _ => {
                        set.remove(&[a, b, c]);
                        lost.extend([a, b, c]);
                    }
                }
                assert_eq!(lost_in(set), *lost, "seed {seed}");
                assert_eq!(set.is_whole(), set.lost() == 0, "seed {seed}");
                assert!(set.is_whole() || !set.contains(Offset(set.reach().0 - 1)), "seed {seed}");
                assert_eq!(set.count(Offset(0)..set.reach()) + set.lost(), set.reach().0);

                let near = Offset(c.0.saturating_sub(4))..Offset(c.0 + 4);
                let members = (near.start.0..near.end.0).map(Offset).filter(|&it| set.contains(it));
                let members: Vec<_> = members.collect();
                assert_eq!(set.each(near.clone()).collect::<Vec<_>>(), members, "seed {seed}");
                assert_eq!(set.count(near.clone()), members.len() as u64, "seed {seed}");
                let hole = (near.start.0..near.end.0).map(Offset).find(|&it| !set.contains(it));
                assert_eq!(
                    set.first_lost_in(near.clone()),
                    hole.unwrap_or(near.end),
                    "seed {seed}"
                );
                assert_eq!(set.last_in(near), members.last().copied(), "seed {seed}");

                let changed = before.beyond(set);
                let is_named = |offset| changed.iter().any(|range| range.contains(offset));
                assert!(lost.difference(&lost_in(&before)).all(is_named), "seed {seed}");

                let mut copy = Offsets::default();
                set.encode().for_each(|part| copy.intersect(&Offsets::decode(&part).unwrap()));
                assert_eq!(
                    (lost_in(&copy), copy.lost()),
                    (lost.clone(), set.lost()),
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn its_size_does_not_follow_the_offsets_that_it_has_lost() {
        let mut set = Offsets::default();
        set.remove_range(Offset(0)..Offset(7));
        set.remove_range(Offset(8)..Offset(1 << 50));
        set.remove(&[Offset(1 << 60)]);
        assert_eq!((set.first_from(Offset(0)), set.lost()), (Offset(7), 1 << 50));
        assert!(set.bytes() < 256);
    }
}
