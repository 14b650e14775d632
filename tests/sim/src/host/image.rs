//! The contents of a file at one moment. Copies share their pages.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use strandlog_engine::host::PAGE;

use super::Thread;

/// What a device writes whole or not at all.
const SECTOR: usize = 512;
static ZEROS: [u8; PAGE] = [0; PAGE];

#[derive(Clone, Default)]
pub(super) struct Image {
    /// Those that are not all zeros.
    pages: BTreeMap<usize, Rc<[u8]>>,
    pub len: usize,
}

impl Image {
    fn page(&self, number: usize) -> &[u8] {
        self.pages.get(&number).map_or(&ZEROS, |page| page)
    }

    pub fn read(&self, position: usize, len: usize) -> Vec<u8> {
        let end = (position + len).min(self.len).max(position);
        let mut bytes = Vec::with_capacity((end - position).next_multiple_of(PAGE));
        (position / PAGE..end.div_ceil(PAGE)).for_each(|at| bytes.extend_from_slice(self.page(at)));
        bytes.truncate(end - position);
        bytes
    }

    pub fn write(&mut self, position: usize, bytes: &[u8]) {
        for (number, page) in (position / PAGE..).zip(bytes.chunks(PAGE)) {
            if page == ZEROS {
                self.pages.remove(&number);
            } else {
                self.pages.insert(number, page.into());
            }
        }
        self.len = self.len.max(position + bytes.len());
    }

    pub fn truncate(&mut self, len: usize) {
        self.pages.split_off(&len.div_ceil(PAGE));
        self.len = len;
    }

    /// Takes over the length of `newer`, and its pages in `range`.
    pub fn adopt(&mut self, newer: &Self, range: Range<usize>) {
        for number in range.start / PAGE..range.end / PAGE {
            match newer.pages.get(&number) {
                Some(page) => self.pages.insert(number, page.clone()),
                None => self.pages.remove(&number),
            };
        }
        self.len = self.len.max(newer.len);
    }

    /// What a loss of power leaves of the way from this image to `newer`: any sector of either.
    pub fn torn(&self, newer: &Self, dice: &Thread) -> Self {
        let mut left = Self { len: [self.len, newer.len][dice.below(2)], ..self.clone() };
        let kept_in_eight = [0, 4, 7, 8][dice.below(4)];
        for &number in self.pages.keys().chain(newer.pages.keys()).collect::<BTreeSet<_>>() {
            let (old, new) = (self.page(number), newer.page(number));
            if !std::ptr::eq(old, new) {
                let sectors = old.chunks(SECTOR).zip(new.chunks(SECTOR));
                let pick = |(old, new)| if dice.below(8) < kept_in_eight { new } else { old };
                let page = sectors.map(pick).collect::<Vec<&[u8]>>().concat();
                match (page == old, page == new) {
                    (false, false) => dice.trace.count("torn_pages"),
                    (true, false) => dice.trace.count("lost_pages"),
                    (_, true) => {}
                }
                left.pages.insert(number, page.into());
            }
        }
        left.truncate(left.len);
        left
    }
}
