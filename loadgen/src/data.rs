//! The keys and values that workloads send.
//!
//! A key is its topic and a number. A value follows from its key and version alone, so a
//! receiver can check every byte without remembering what was sent.

/// The most keys that a workload can have.
pub const MAX_KEYS: u32 = 100_000_000;
const DIGITS: usize = 8;

/// Spells keys such as `bench/00004711`, without allocating.
#[derive(Clone, Debug)]
pub struct Keys(Vec<u8>);

impl Keys {
    /// The keys of `topic`.
    pub fn of(topic: &str) -> Self {
        Self(format!("{topic}/{:0DIGITS$}", 0).into_bytes())
    }

    /// The key with `number`.
    #[inline]
    pub fn name(&mut self, number: u32) -> &str {
        debug_assert!(number < MAX_KEYS);
        let mut rest = number;
        for digit in self.0.iter_mut().rev().take(DIGITS) {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
        str::from_utf8(&self.0).expect("a topic and digits are UTF-8")
    }

    /// The number of `key`, if it is one of these.
    #[inline]
    pub fn number(&self, key: &[u8]) -> Option<u32> {
        let digits = key.strip_prefix(&self.0[..self.0.len() - DIGITS])?;
        (digits.len() == DIGITS && digits.iter().all(u8::is_ascii_digit))
            .then(|| digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
    }
}

/// Makes values that do not compress, without allocating.
#[derive(Clone, Debug)]
pub struct Values {
    words: Vec<[u8; 8]>,
    size: usize,
}

impl Values {
    /// Values of `size` bytes.
    pub fn of(size: usize) -> Self {
        Self { words: vec![[0; 8]; size.div_ceil(8)], size }
    }

    /// The value of `key` at `version`.
    #[inline]
    pub fn value(&mut self, key: u32, version: u32) -> &[u8] {
        let mut random = fastrand::Rng::with_seed(u64::from(key) << 32 | u64::from(version));
        self.words.fill_with(|| random.u64(..).to_le_bytes());
        &self.words.as_flattened()[..self.size]
    }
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
    fn no_two_values_share_a_word() {
        let (mut values, mut words) = (Values::of(96), HashSet::new());
        for (key, version) in (0..50).flat_map(|key| (1..50).map(move |version| (key, version))) {
            assert!(values.value(key, version).chunks(8).all(|word| words.insert(word.to_vec())));
        }
    }
}
