//! The keys and values that workloads send.
//!
//! A key is its topic and a number. A value follows from its key and version alone, so a
//! receiver can check every byte without remembering what was sent.

/// The keys that records are drawn from, unless they are given.
pub const KEYS: u32 = 100_000;
/// The most keys that a workload can have.
pub const MAX_KEYS: u32 = 100_000_000;
const DIGITS: usize = 8;

/// Spells keys such as `bench/00004711`, without allocating.
#[derive(Clone, Debug)]
pub struct Keys(String);

/// Each number below 100, in two digits.
const PAIRS: &str = match str::from_utf8(&PAIR_BYTES) {
    Ok(pairs) => pairs,
    Err(_) => unreachable!(),
};
const PAIR_BYTES: [u8; 200] = {
    let (mut bytes, mut at) = ([0; 200], 0);
    while at < 100 {
        (bytes[2 * at], bytes[2 * at + 1]) = (b'0' + at as u8 / 10, b'0' + at as u8 % 10);
        at += 1;
    }
    bytes
};

impl Keys {
    /// The keys of `topic`.
    pub fn of(topic: &str) -> Self {
        Self(format!("{topic}/{:0DIGITS$}", 0))
    }

    /// The key with `number`.
    #[inline]
    pub fn name(&mut self, number: u32) -> &str {
        debug_assert!(number < MAX_KEYS);
        self.0.truncate(self.0.len() - DIGITS);
        for unit in [1_000_000, 10_000, 100, 1] {
            let at = 2 * (number / unit % 100) as usize;
            self.0.push_str(&PAIRS[at..at + 2]);
        }
        &self.0
    }

    /// The number of `key`, if it is one of these.
    #[inline]
    pub fn number(&self, key: &[u8]) -> Option<u32> {
        let (topic, digits) = key.split_last_chunk::<DIGITS>()?;
        let is_ours = *topic == self.0.as_bytes()[..self.0.len() - DIGITS];
        (is_ours && digits.iter().all(u8::is_ascii_digit))
            .then(|| digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
    }
}

/// Makes values that do not compress, without allocating. Each is the same random words
/// plus one of its own, which takes a fraction of the time of drawing every word.
#[derive(Clone, Debug)]
pub struct Values {
    base: Vec<u64>,
    words: Vec<[u8; 8]>,
    size: usize,
    are_lines: bool,
}

impl Values {
    /// Values of `size` bytes.
    pub fn of(size: usize) -> Self {
        let (mut random, len) = (fastrand::Rng::with_seed(0), size.div_ceil(8));
        let base = (0..len).map(|_| random.u64(..)).collect();
        Self { base, words: vec![[0; 8]; len], size, are_lines: false }
    }

    /// The same with no line feed in them, for a program that takes a value a line.
    pub fn into_lines(self) -> Self {
        Self { are_lines: true, ..self }
    }

    /// The value of `key` at `version`.
    #[inline]
    pub fn value(&mut self, key: u32, version: u32) -> &[u8] {
        let own = fastrand::Rng::with_seed(u64::from(key) << 32 | u64::from(version)).u64(..);
        for (word, base) in self.words.iter_mut().zip(&self.base) {
            *word = base.wrapping_add(own).to_le_bytes();
        }
        if self.are_lines {
            let bytes = self.words.as_flattened_mut();
            bytes.iter_mut().for_each(|byte| *byte += u8::from(*byte == b'\n'));
        }
        &self.words.as_flattened()[..self.size]
    }
}

/// The append id of `key` at `version`: 16 bytes that look as random as a UUID's.
#[inline]
pub fn id(key: u32, version: u32) -> [u8; 16] {
    fastrand::Rng::with_seed(!(u64::from(key) << 32 | u64::from(version))).u128(..).to_le_bytes()
}

/// An endless draw from `keys` keys at random, the same in every run.
pub fn random_keys(keys: u32) -> impl Iterator<Item = u32> + Clone {
    let mut random = fastrand::Rng::with_seed(keys.into());
    std::iter::repeat_with(move || random.u32(..keys))
}

/// Each of `keys` keys once, in a random order that is the same in every run.
pub fn shuffled_keys(keys: u32) -> Vec<u32> {
    let mut order: Vec<u32> = (0..keys).collect();
    fastrand::Rng::with_seed(keys.into()).shuffle(&mut order);
    order
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    #[test]
    fn a_key_gives_its_number_back_and_a_stranger_none() {
        let mut keys = Keys::of("t");
        assert_eq!(keys.name(MAX_KEYS - 1), "t/99999999");
        assert_eq!(keys.name(4711), "t/00004711");
        assert_eq!(keys.number(b"t/00004711"), Some(4711));
        for stranger in ["u/00004711", "t/4711", "t/0000471x", "t/00004711/a"] {
            assert_eq!(keys.number(stranger.as_bytes()), None, "{stranger}");
        }
    }

    #[test]
    fn values_do_not_compress() {
        for size in [100, 1024] {
            let (mut values, mut gzip) =
                (Values::of(size), GzEncoder::new(Vec::new(), Compression::best()));
            for number in 0..400 {
                gzip.write_all(values.value(number % 20, number / 20)).unwrap();
            }
            assert!(gzip.finish().unwrap().len() >= 400 * size);
        }
    }

    #[test]
    fn no_two_values_share_a_word() {
        let (mut values, mut words) = (Values::of(96), HashSet::new());
        for (key, version) in (0..50).flat_map(|key| (1..50).map(move |version| (key, version))) {
            assert!(values.value(key, version).chunks(8).all(|word| words.insert(word.to_vec())));
        }
    }
}
