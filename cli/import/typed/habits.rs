//! How each column of a table writes what could be read in two ways.
//!
//! A column keeps to one way. A cell that fits both is read as the others of its column are, or
//! else as those of all other columns are.

use std::collections::{BTreeMap, BTreeSet};

use super::cell::Place;
use crate::notation::{DateOrder, DecimalMark};

/// All that a table has shown so far.
#[derive(Clone, Default)]
pub struct Habits {
    pub marks: Habit<DecimalMark>,
    pub orders: Habit<DateOrder>,
    pub currencies: Habit<char>,
}

impl Habits {
    /// For a first look, in which only cells that leave no doubt count.
    pub fn survey() -> Self {
        let mut habits = Self::default();
        habits.marks.doubts = Some(BTreeSet::new());
        habits.orders.doubts = Some(BTreeSet::new());
        habits
    }

    /// Whether a column has had cells that fit both ways, and no other.
    pub fn has_doubts(&self) -> bool {
        [&self.marks.doubts, &self.orders.doubts].into_iter().flatten().any(|it| !it.is_empty())
    }

    /// What a survey has found.
    pub fn settled(mut self) -> Self {
        (self.marks.doubts, self.orders.doubts) = (None, None);
        self
    }
}

/// One choice, for each column.
#[derive(Clone)]
pub struct Habit<T> {
    /// Each with the line that showed it.
    shown: BTreeMap<usize, (T, u64)>,
    /// The columns that have shown both ways.
    mixed: BTreeSet<usize>,
    /// Only in a survey.
    doubts: Option<BTreeSet<usize>>,
}

impl<T> Default for Habit<T> {
    fn default() -> Self {
        Self { shown: BTreeMap::new(), mixed: BTreeSet::new(), doubts: None }
    }
}

impl<T: Copy + PartialEq> Habit<T> {
    /// Takes in a cell that is written in `way`. The error is a line that has another.
    pub fn see(&mut self, place: Place, way: T) -> Result<(), u64> {
        self.doubts.as_mut().map(|doubts| doubts.remove(&place.column));
        match *self.shown.entry(place.column).or_insert((way, place.line)) {
            (known, _) if known == way => Ok(()),
            (_, line) => {
                self.mixed.insert(place.column);
                Err(line)
            }
        }
    }

    /// The one way that the column has shown.
    pub fn known(&self, place: Place) -> Option<T> {
        self.shown.get(&place.column).filter(|_| !self.mixed.contains(&place.column)).map(|it| it.0)
    }

    /// The way to read a cell that fits both. `usual` holds if the table shows none at all.
    pub fn choose(&mut self, place: Place, usual: Option<T>) -> Option<T> {
        if self.shown.contains_key(&place.column) {
            return self.known(place);
        }
        if let Some(doubts) = &mut self.doubts {
            doubts.insert(place.column);
            return None;
        }
        let mut ways = self.shown.values().map(|shown| shown.0);
        let way = ways
            .next()
            .or(usual)
            .filter(|&way| ways.all(|it| it == way) && self.mixed.is_empty())?;
        // A later cell that shows the other way is then refused, and this guess with it.
        self.shown.insert(place.column, (way, place.line));
        Some(way)
    }
}
