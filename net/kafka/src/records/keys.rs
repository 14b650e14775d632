//! Kafka's keys as native ones, and back.
//!
//! A Kafka key `k` of the topic `t` is `t/k` wherever that is a valid key. The others, and null,
//! have *forms*: valid paths that stand for them. A key that happens to be a form, with any number
//! of `%` behind it, makes way by taking one more `%`. So no two keys meet, every native key is
//! some Kafka key, and `50%` or `a%20b` stay as they are.

use std::io::Write;

use strandlog_model::{KeyHash, ShardId, limits};

const EMPTY: &[u8] = b"%empty";
/// A number follows, which is there only to move the key to some shard.
const NULL: &[u8] = b"%null.";
/// The levels that the topic leaves.
const LEVELS: usize = limits::KEY_LEVELS - 1;

/// Appends what follows `t/` in the native key of `key`. `scratch` is left in any state.
#[inline]
pub(super) fn put_native(key: &[u8], out: &mut Vec<u8>, scratch: &mut Vec<u8>) {
    if !is_path(key) {
        return put_form(key, out);
    }
    out.extend_from_slice(key);
    if key.contains(&b'%') && meaning(without_marks(key), scratch).is_some() {
        out.push(b'%');
    }
}

/// The Kafka key of the `native` key, whose topic has `topic_len` bytes.
#[inline]
pub(super) fn to_kafka<'a>(
    native: &'a [u8],
    topic_len: usize,
    scratch: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    let path = native.get(topic_len + 1..)?;
    if !path.contains(&b'%') {
        return Some(path);
    }
    let form = without_marks(path);
    match meaning(form, scratch) {
        None => Some(path),
        Some(_) if form.len() < path.len() => Some(&path[..path.len() - 1]),
        Some(key) => key,
    }
}

/// The key for records of `topic` that have none, and that are to be on the shard `picked`.
pub(super) fn keyless(
    topic: &str,
    shard_of: impl Fn(KeyHash) -> ShardId,
    picked: ShardId,
) -> Vec<u8> {
    let (mut key, mut number) = (topic.as_bytes().to_vec(), 0_u64);
    while shard_of(KeyHash::of(&key)) != picked {
        number += 1;
        key.truncate(topic.len());
        key.extend(b"/".iter().chain(NULL));
        write!(key, "{number}").expect("a vector takes all");
    }
    key
}

/// Whether `key` is valid behind a topic and a slash, but for its length.
#[inline]
fn is_path(key: &[u8]) -> bool {
    let (mut slashes, mut last, mut is_flawed, mut is_ascii) = (0, b'/', false, true);
    for &byte in key {
        slashes += usize::from(byte == b'/');
        is_flawed |=
            (byte < b' ') | (byte == 0x7f) | (byte == b'*') | ((byte == b'/') & (last == b'/'));
        is_ascii &= byte.is_ascii();
        last = byte;
    }
    !is_flawed
        && last != b'/'
        && slashes < LEVELS
        && (is_ascii || str::from_utf8(key).is_ok_and(|text| !text.contains(char::is_control)))
}

/// Appends the form of a `key` that is no path. Slashes make levels as far as they can.
fn put_form(key: &[u8], out: &mut Vec<u8>) {
    if key.is_empty() {
        return out.extend_from_slice(EMPTY);
    }
    let escape = |bytes: &[u8], out: &mut Vec<u8>| {
        let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
        bytes.iter().for_each(|byte| out.extend([b'%', digit(byte >> 4), digit(byte & 15)]));
    };
    let (mut levels, mut level_start, mut left) = (1, out.len(), key.len());
    for chunk in key.utf8_chunks() {
        for symbol in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let bytes = symbol.encode_utf8(&mut buffer).as_bytes();
            left -= bytes.len();
            if symbol == '/' && out.len() > level_start && left > 0 && levels < LEVELS {
                out.push(b'/');
                (levels, level_start) = (levels + 1, out.len());
            } else if matches!(symbol, '/' | '%' | '*') || symbol.is_control() {
                escape(bytes, out);
            } else {
                out.extend_from_slice(bytes);
            }
        }
        left -= chunk.invalid().len();
        escape(chunk.invalid(), out);
    }
}

/// No form ends in `%`, so those at the end of a path can be counted.
fn without_marks(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte != b'%').map_or(0, |last| last + 1)]
}

/// The key that `path` is the form of, if it is one.
fn meaning<'a>(path: &[u8], scratch: &'a mut Vec<u8>) -> Option<Option<&'a [u8]>> {
    if path == EMPTY {
        return Some(Some(&[]));
    }
    if let Some(number) = path.strip_prefix(NULL) {
        return (!number.is_empty() && number.iter().all(u8::is_ascii_digit)).then_some(None);
    }
    scratch.clear();
    let mut bytes = path.iter().copied();
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        scratch.push(if byte == b'%' { (digit()? << 4 | digit()?) as u8 } else { byte });
    }
    let len = scratch.len();
    if is_path(scratch) {
        return None;
    }
    // Of the many ways to escape a key, only one is its form.
    let mut key = [0; limits::KEY_BYTES];
    key.get_mut(..len)?.copy_from_slice(scratch);
    put_form(&key[..len], scratch);
    (scratch[len..] == *path).then(|| Some(&scratch[..len]))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};
    use strandlog_model::check_key;

    use super::*;

    fn native(key: &[u8]) -> Vec<u8> {
        let mut native = b"t/".to_vec();
        put_native(key, &mut native, &mut Vec::new());
        native
    }

    fn kafka(native: &[u8]) -> Option<Vec<u8>> {
        to_kafka(native, 1, &mut Vec::new()).map(<[u8]>::to_vec)
    }

    #[test]
    fn only_what_a_key_may_not_hold_is_changed() {
        let deep = ["a"; 32].join("/");
        let cases: [(&[u8], &str); 17] = [
            (b"bid/42", "bid/42"),
            ("büro/注文 1".as_bytes(), "büro/注文 1"),
            (b"50%", "50%"),
            (b"%", "%"),
            (b"a%20b", "a%20b"),
            (b"a%2Fb", "a%2Fb"),
            (b"a%2a", "a%2a"),
            (b"", "%empty"),
            (b"a*", "a%2A"),
            (b"/a//b/", "%2Fa/%2Fb%2F"),
            (b"\0\xff%", "%00%FF%25"),
            ("\u{85}".as_bytes(), "%C2%85"),
            (deep.as_bytes(), &format!("{}%2Fa", &deep[..61])),
            (b"a%2A", "a%2A%"),
            (b"a%2A%", "a%2A%%"),
            (b"%empty", "%empty%"),
            (b"%null.3", "%null.3%"),
        ];
        for (key, path) in cases {
            assert_eq!(String::from_utf8(native(key)).unwrap(), format!("t/{path}"));
            assert_eq!(kafka(&native(key)).as_deref(), Some(key));
        }
    }

    #[test]
    fn a_keyless_record_has_a_key_on_every_shard() {
        for picked in (0..64).map(ShardId) {
            let key = keyless("t", |hash| hash.shard(64), picked);
            assert_eq!((KeyHash::of(&key).shard(64), check_key(&key)), (picked, Ok(())));
            assert_eq!(kafka(&key), None);
        }
        assert_eq!(keyless("t", |_| ShardId(5), ShardId(5)), b"t");
    }

    /// Joins up to eight of `pieces`, so that forms and near misses are common.
    fn joined(pieces: &'static [&'static [u8]]) -> impl Strategy<Value = Vec<u8>> {
        vec(select(pieces), 0..8).prop_map(|pieces| pieces.concat())
    }

    const FIT: &[&[u8]] = &[
        b"%",
        b"%25",
        b"%2F",
        b"%2A",
        b"%00",
        b"%FF",
        b"%C2",
        b"%85",
        b"%2f",
        b"2",
        b"5",
        b"a/a",
        b"%empty",
        b"%null.",
        b"\xc3\xa9",
        b"a/a/a/a/a/a/a/a/a/a/a/a/a/a/a/a",
    ];
    const UNFIT: &[&[u8]] = &[b"/", b"*", b"\0", b"\xff", b"\xc2", b"\x85", b"a", b"%"];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn every_kafka_key_has_a_native_one_and_comes_back(
            parts in vec(prop_oneof![joined(FIT), joined(UNFIT), vec(any::<u8>(), 0..4)], 0..3),
        ) {
            let key = parts.concat();
            prop_assert_eq!(check_key(&native(&key)), Ok(()));
            prop_assert_eq!(kafka(&native(&key)), Some(key));
        }

        #[test]
        fn every_native_key_is_produced_again_as_itself(path in joined(FIT)) {
            let key = [b"t/", &path[..]].concat();
            prop_assert_eq!(is_path(&path), check_key(&key).is_ok());
            match kafka(&key).filter(|_| is_path(&path)) {
                Some(kafka) => prop_assert_eq!(native(&kafka), key),
                None => prop_assert!(path.starts_with(NULL) || !is_path(&path)),
            }
        }
    }
}
