//! The offsets that a lost delta may have examined, and that no later one has named.
//!
//! Spans are kept as such, since a damaged file may claim any: their memory must not follow their width.

use std::ops::Range;

use roaring::RoaringTreemap;

#[derive(Default)]
pub(super) struct Doubt {
    /// Rising, and apart.
    spans: Vec<Range<u64>>,
    /// Those within the spans that are no longer in doubt.
    named: RoaringTreemap,
}

impl Doubt {
    pub fn insert(&mut self, span: Range<u64>) {
        self.named.remove_range(span.clone());
        let first = self.spans.partition_point(|it| it.end < span.start);
        let end = self.spans.partition_point(|it| it.start <= span.end);
        let touched = self.spans[first..end].iter();
        let joined = touched.fold(span, |all, it| all.start.min(it.start)..all.end.max(it.end));
        self.spans.splice(first..end, [joined]);
    }

    pub fn remove(&mut self, offset: u64) {
        if self.is_spanned(offset) {
            self.named.insert(offset);
        }
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.is_spanned(offset) && !self.named.contains(offset)
    }

    /// How many of `offsets` are in doubt.
    pub fn count(&self, offsets: Range<u64>) -> u64 {
        let overlap =
            |it: &Range<u64>| it.end.min(offsets.end).saturating_sub(it.start.max(offsets.start));
        self.spans.iter().map(overlap).sum::<u64>() - self.named.range_cardinality(offsets.clone())
    }

    fn is_spanned(&self, offset: u64) -> bool {
        let at = self.spans.partition_point(|it| it.end <= offset);
        self.spans.get(at).is_some_and(|it| it.start <= offset)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_set_would() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut doubt, mut model) = (Doubt::default(), BTreeSet::new());
            for _ in 0..100 {
                let start = random.u64(..200);
                let span = start..start + random.u64(1..20);
                assert_eq!(doubt.count(span.clone()), model.range(span.clone()).count() as u64);
                assert_eq!(doubt.contains(start), model.contains(&start), "seed {seed}");
                if random.u8(..4) == 0 {
                    doubt.insert(span.clone());
                    model.extend(span);
                } else {
                    doubt.remove(start);
                    model.remove(&start);
                }
            }
        }
    }

    #[test]
    fn a_span_of_any_width_takes_no_memory() {
        let mut doubt = Doubt::default();
        doubt.insert(3..u64::MAX);
        doubt.remove(1 << 60);
        assert_eq!(doubt.count(0..u64::MAX), u64::MAX - 4);
    }
}
