//! A table's Bloom filter, in pages that are read and cached one by one.
//!
//! A key sets one bit in each of the eight words of one 32-byte line, so a
//! probe needs one page and touches one place in memory.

use crate::entry::Digest;
use strandlog_model::prefetch::prefetch;

const LINE_BYTES: usize = 32;
const PAGE_LINES: usize = 127;
/// Odd multipliers, one for each word of a line.
const SPREAD: [u32; 8] = [
    0x9e37_79b1,
    0x85eb_ca77,
    0xc2b2_ae3d,
    0x27d4_eb2f,
    0x1656_67b1,
    0xcc9e_2d51,
    0x1b87_3593,
    0xe654_6b65,
];

/// The page, among `pages`, that knows `digest`.
#[inline]
pub(super) fn page_of(digest: Digest, pages: u32) -> u32 {
    (((digest.0 >> 32) * u64::from(pages)) >> 32) as u32
}

/// The line within that page, from the bits that choosing the page left over.
#[inline]
fn line_of(digest: Digest, pages: u32, lines: usize) -> usize {
    let rest = ((digest.0 >> 32) as u32).wrapping_mul(pages);
    ((u64::from(rest) * lines as u64) >> 32) as usize
}

#[inline]
fn bits(digest: Digest) -> [u32; 8] {
    SPREAD.map(|odd| 1 << ((digest.0 as u32).wrapping_mul(odd) >> 27))
}

/// A question to a filter, whose line is on its way from memory.
#[derive(Clone, Copy)]
pub(crate) struct Probe<'a> {
    line: &'a [u8; LINE_BYTES],
    digest: Digest,
}

impl<'a> Probe<'a> {
    /// A page without lines rules out nothing.
    #[inline]
    pub(super) fn start(page: &'a [u8], pages: u32, digest: Digest) -> Self {
        let lines = page.as_chunks().0;
        let line = lines.get(line_of(digest, pages, lines.len())).unwrap_or(&[0xff; LINE_BYTES]);
        Self::of(line, digest)
    }

    #[inline]
    fn of(line: &'a [u8; LINE_BYTES], digest: Digest) -> Self {
        prefetch(&line[0]);
        prefetch(&line[LINE_BYTES - 1]);
        Self { line, digest }
    }

    /// Whether the table may hold the key.
    #[inline]
    pub fn passes(self) -> bool {
        let words = self.line.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        words.zip(bits(self.digest)).fold(0, |missing, (word, bit)| missing | bit & !word) == 0
    }
}

pub(crate) struct FilterBuilder {
    lines: Vec<[u8; LINE_BYTES]>,
    pages: u32,
    page_lines: usize,
}

impl FilterBuilder {
    pub fn new(keys: usize, bits_per_key: usize) -> Self {
        let lines = (keys * bits_per_key).div_ceil(8 * LINE_BYTES).max(1);
        let pages = lines.div_ceil(PAGE_LINES);
        let page_lines = lines.div_ceil(pages);
        Self { lines: vec![[0; LINE_BYTES]; pages * page_lines], pages: pages as u32, page_lines }
    }

    #[inline]
    fn place_of(&self, digest: Digest) -> usize {
        page_of(digest, self.pages) as usize * self.page_lines
            + line_of(digest, self.pages, self.page_lines)
    }

    /// Adds a key, and says whether it would not have passed before.
    #[inline]
    pub fn add(&mut self, digest: Digest) -> bool {
        let (place, mut missing) = (self.place_of(digest), 0);
        for (word, bit) in self.lines[place].as_chunks_mut().0.iter_mut().zip(bits(digest)) {
            missing |= bit & !u32::from_le_bytes(*word);
            *word = (u32::from_le_bytes(*word) | bit).to_le_bytes();
        }
        missing != 0
    }

    #[inline]
    pub fn probe(&self, digest: Digest) -> Probe<'_> {
        Probe::of(&self.lines[self.place_of(digest)], digest)
    }

    pub fn pages(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.lines.chunks(self.page_lines).map(<[_]>::as_flattened)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_is_missed_and_few_strangers_pass() {
        let digest = |number: u32| Digest::of_plain(&number.to_le_bytes());
        let mut filter = FilterBuilder::new(20_000, 16);
        (0..20_000).for_each(|number| _ = filter.add(digest(number)));
        let pages: Vec<_> = filter.pages().collect();
        let passes = |&number: &u32| {
            let page = pages[page_of(digest(number), filter.pages) as usize];
            Probe::start(page, filter.pages, digest(number)).passes()
        };
        assert_eq!((0..20_000).filter(passes).count(), 20_000);
        let strangers = (20_000..120_000).filter(passes).count();
        assert!(strangers < 200, "{strangers} of 100,000");
    }
}
